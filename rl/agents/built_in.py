"""The base class of the built-in agents."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch

from rl.agents.base import Agent
from rl.agents.context import Context
from rl.config.types import Probability
from rl.networks.rewards import RewardScale
from rl.storage.transition import Transition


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
    settings: Any

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.build_networks()
        self.policy.reward_scale = RewardScale(self._fixed_reward_scale())
        if self.policy.reward_scale.fixed is None:
            self.reward_sums = torch.zeros(context.num_envs, device=context.device)
        self.updater = context.make_updater(self.policy)
        self._outputs = context.accelerate(self.policy.body)
        self._actor = context.make_actor(self.policy.body)

    @abstractmethod
    def build_networks(self) -> None:
        """Set `policy`. Override this to change it or add modules before the updater and any target are made."""

    def _fixed_reward_scale(self) -> float | None:
        return self.context.reward_scale

    def _measure_rewards(self, step: Transition) -> None:
        if (scale := self.policy.reward_scale).fixed is None:
            discount, gather = self.settings.discount, self.context.ranks.concatenate
            scale.measure(self.reward_sums, step.reward, step.terminal, discount=discount, gather=gather)
