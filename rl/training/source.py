"""The trainer's interface to its experience."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from envs.observations import Obs
from rl.agents.base import Agent
from rl.device.distributed import ALONE, Ranks
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState


class Report(NamedTuple):
    scalars: dict[str, float]  # Means since the last report, by TensorBoard tag.
    episodes: int  # How many ended in that time.


class Source(ABC):
    """Feeds an agent's storage. `Collector` does so from live envs, and another subclass can from a dataset."""

    obs: Obs  # [N, ...], the newest observations. Storage begins at them, and the warm-up measures their scale.
    capturable = False  # Whether `feed` can run inside a CUDA graph. If not, only the updates are captured.
    has_lives = False  # Whether it has met a `life_lost`.
    truncation_gap = 1
    action_mask: Tensor | None = None
    recall: RecurrentState | None = None

    def __init__(self, spaces: Spaces, num_envs: int, ranks: Ranks = ALONE) -> None:
        self.spaces, self.device, self.ranks = spaces, spaces.device, ranks
        self.num_envs, self.total_envs = num_envs, num_envs * ranks.size
        self.steps = torch.zeros((), dtype=torch.int64, device=self.device)  # Of all ranks. Schedules read it.

    @abstractmethod
    def feed(self, agent: Agent) -> None:
        """Pass one vector step to `agent.store`, unless the storage needs no more, and add `total_envs` to `steps`."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint must hold, `steps` included."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Restore that. Returns whether the episodes under way continue. If they do not, `restart` is called."""

    @abstractmethod
    def restart(self, *, seed: int) -> None:
        """Abandon the episodes under way and set `obs` to the start of new ones, as after a lost replay."""

    def abandon_iteration(self, *, steps: int) -> None:
        """Go back to the count `steps`, because an error has cut the iteration short."""
        self.steps.fill_(steps)

    def report(self) -> Report:
        """Return the statistics of the episodes that ended since the last call. This may wait for the device."""
        return Report({}, 0)

    def require_finite(self, *, has_diverged: bool = False) -> None:  # noqa: B027
        """Raise if a value that is not finite has reached the agent. This may wait for the device."""
