"""Gymnasium's `reset_mask` option, which resets some envs of a batch and leaves the others as they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

RESET_MASK = "reset_mask"
FIRST_RESET = f"The first reset must be of every env. Leave {RESET_MASK} out."


def envs_to_reset(options: Mapping[str, Any] | None, count: int, device: torch.device | str) -> Tensor:
    """Return bool [N]. Call it before passing `options` on: Gymnasium's vector envs take the mask out of them."""
    if not options or RESET_MASK not in options:
        return torch.ones(count, dtype=torch.bool, device=device)
    mask = options[RESET_MASK]
    if isinstance(mask, np.ndarray | list | tuple) and np.asarray(mask).dtype == bool:
        mask = torch.from_numpy(np.array(mask))
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != (count,):
        raise ValueError(f"{RESET_MASK} must be {count} bools, one for each env, not {mask!r}.")
    return mask.to(device).contiguous()


def other_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (options or {}).items() if name != RESET_MASK}
