"""The arguments of `reset`, checked."""

import secrets
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from envs._reset_mask import envs_to_reset, other_options
from envs.atari.games.setup import check_count


def seeds_of(seed: Any, count: int) -> list[int]:
    """Return a seed for each env. None gives random ones."""
    if isinstance(seed, Tensor | np.ndarray):
        seed = seed.tolist()
    if seed is None or isinstance(seed, Integral):
        first = secrets.randbits(63) if seed is None else check_count("seed", seed, 0, 2**64 - 1)
        return [(first + i) % 2**64 for i in range(count)]
    if not isinstance(seed, Sequence) or len(seed) != count:
        raise ValueError(f"seed must be an integer or a list of {count}, one for each env, not {seed!r}.")
    return [check_count("seed", each, 0, 2**64 - 1) for each in seed]


def mask_of(options: Mapping[str, Any] | None, count: int, device: torch.device | str) -> Tensor:
    """Return which envs are to be reset, bool [N]."""
    if unknown := list(other_options(options)):
        raise ValueError(f"reset takes no options but 'reset_mask', and got {unknown}.")
    return envs_to_reset(options, count, device)
