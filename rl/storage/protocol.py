"""What the trainer needs of anything that stores experience."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from envs.observations import Obs
from rl.storage.transition import Transition


class Storage(ABC):
    """Stores an agent's experience. The trainer finds it among the agent's attributes, starts it and saves it.

    A subclass implements the four abstract methods. How to read from it is between it and its agent.
    """

    # A replay keeps old experience: `replay.min_size` and `checkpoint.replay` apply to it, and `filled_rows` is saved.
    is_replay: ClassVar[bool] = False
    warmup_vector_steps = 0  # How many calls of `add` it needs before the first update.
    steps_per_batch = 1  # The agent's `vector_steps` must be a multiple of this.

    @abstractmethod
    def begin(self, obs: Obs) -> None:
        """Start a new episode in every env, at `obs`. The trainer calls this."""

    @abstractmethod
    def add(self, step: Transition) -> None:
        """Store one step of every env. The agent calls this from `store`."""

    @abstractmethod
    def state_dict(self) -> Any:
        """Return what a checkpoint must hold, apart from `filled_rows`. None means nothing."""

    @abstractmethod
    def load_state_dict(self, state: Any) -> None:
        """Restore what `state_dict` returned, in place."""

    def recent_obs(self, count: int) -> Obs | None:
        """Return about `count` of its observations, without a random draw. The input's scale is checked on them."""
        return None

    def filled_rows(self) -> dict[str, Tensor]:
        """Return views of a replay's large tensors, each [rows, ...], which are saved in parts to bound memory.

        A resume calls `load_state_dict`, writes into these views, and then calls `rebuild`.
        """
        return {}

    def rebuild(self) -> None:  # noqa: B027
        """Recompute whatever is derived from `filled_rows`."""

    def rewind(self) -> None:  # noqa: B027
        """Drop the steps of an iteration that an error cut short."""

    def raise_if_faulted(self) -> None:  # noqa: B027
        """Raise an error that was noted on the device. It is called with the logs, and may wait for the device."""
