"""What the trainer needs of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from envs.observations import Obs
from rl.agents.context import Context
from rl.networks.acting import Policy
from rl.storage.transition import Transition


class Agent(ABC):
    """Chooses actions and learns. Its constructor's keyword arguments are its settings. See docs/own-agents.md.

    The trainer owns the loop. An iteration is `act`, a step of the envs and `store`, `vector_steps` times over, and
    then `learn`, `updates_per_iteration` times.

    A CUDA graph replays the iteration without running its Python. So these methods must not read from the device,
    upload to it or branch on anything that changes, and whatever they change must be a tensor that is changed in place.

    The modules, optimizers, storage and tensors among its attributes are saved and restored for it.
    """

    policy: Policy  # What evaluation and `load_policy` use.
    vector_steps: int = 1
    updates_per_iteration: int = 1
    warmup_steps: int = 0  # Steps, over all envs, to collect before the first `learn`. A replay adds its own need.
    defaults: ClassVar[str | None] = None  # The built-in agent whose settings it starts from.
    can_be_recurrent: ClassVar[bool] = False  # Whether it passes each `RecurrentState` on.

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def act(self, obs: Obs) -> Tensor:
        """Return int64 actions [N]. Gradients are off. The next step overwrites `obs`, so copy what you keep."""

    @abstractmethod
    def store(self, transition: Transition) -> None:
        """Take note of what came of the last actions."""

    @abstractmethod
    def learn(self) -> Mapping[str, Tensor]:
        """Update, and return tensors whose means are to be logged. The names must be the same on every call."""

    def begin(self, obs: Obs) -> None:  # noqa: B027
        """Forget what is carried for each env: all start anew. Replays and rollouts are told by the trainer."""

    def diagnostics(self) -> dict[str, str]:
        """Return warnings about how learning goes, by topic. It is called with the logs, and may wait."""
        return {}
