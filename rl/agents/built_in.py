"""The base class of the built-in agents."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from rl.agents.base import Agent
from rl.agents.context import Context
from rl.config.types import Probability


@dataclass(frozen=True, kw_only=True)
class Settings:
    """An agent's settings. Its file in conf/agent gives their defaults and meanings."""

    discount: Probability

    def unused(self) -> dict[str, str]:
        """Return the keys and sections that these values leave without effect, each with the reason."""
        return {}


class BuiltInAgent(Agent):
    """Trains a policy, and any other module among its attributes that has no optimizer, with one `updater`."""

    policy: Any

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.build_networks()
        self.updater = context.make_updater(self.policy)
        self._outputs = context.accelerate(self.policy.body)
        self._actor = context.make_actor(self.policy.body)

    @abstractmethod
    def build_networks(self) -> None:
        """Set `policy`. Override this to change it or add modules before the updater and any target are made."""
