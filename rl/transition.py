"""One step of N envs, as a learner sees it."""

from typing import NamedTuple

import torch
from torch import Tensor


class Transition(NamedTuple):
    action: Tensor  # int64 [N].
    reward: Tensor  # float32 [N], clipped and scaled as the agent asks.
    terminal: Tensor  # bool [N]. Nothing is bootstrapped past this step. With a lost life, the episode may go on.
    reset: Tensor  # bool [N]. `next_obs` begins a new episode. Without `terminal`, that is a truncation.
    next_obs: Tensor  # [N, ...].
    final_obs: Tensor  # [N, ...]. After a truncation, the observation to bootstrap from.


def require_device(device: torch.device, **fields: Tensor) -> None:
    """Refuse a field that storage on `device` could only take by a hidden transfer."""
    for name, value in fields.items():
        place = value.device if isinstance(value, Tensor) else f"the host (as {type(value).__name__})"
        if place != device:
            raise ValueError(f"{name} is on {place}, but the storage is on {device}. Make the env return it there.")
