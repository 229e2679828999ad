"""Independent seeds for each use, from the run's one seed, and the global generators that they go to."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from envs._seeding import seed_host_generators


def derive_seed(seed: int, purpose: str) -> int:
    """Return a 31-bit seed. Envs that add their index to it do not collide with those of a neighbouring `seed`."""
    return int(np.random.SeedSequence([seed, crc32(purpose.encode())]).generate_state(1)[0]) >> 1


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the global generators of Python, of NumPy, and of torch on the CPU and on `device`."""
    seed_host_generators(seed)
    torch.default_generator.manual_seed(seed)
    default_generator(device).manual_seed(seed)


def host_states() -> tuple[Any, Any, Tensor]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def restore_host_states(states: tuple[Any, Any, Tensor]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])


def storable_host_states() -> tuple[Any, ...]:
    """Return `host_states` as tensors and plain values."""
    python, (kind, words, *rest), own = host_states()
    return python, (kind, words.tolist(), *rest), own


@contextmanager
def generators_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Give a block random streams of its own."""
    before, own = host_states(), default_generator(device).get_state()
    seed_generators(seed, device)
    try:
        yield
    finally:
        restore_host_states(before)
        default_generator(device).set_state(own)


def default_generator(device: torch.device) -> torch.Generator:
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
