"""Independent seeds for each use, from the run's one seed, and the global generators that they go to."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from envs.bridge.worker.seeding import seed_host_generators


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


class RandomStreams:
    """A seeded state of all the global generators, which can be put in their place for a while."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._device, self._host = device, host_states()
        # A CUDA graph keeps the state object that it was captured with, so that is swapped, and not its values.
        self._cuda = torch.Generator(device) if device.type == "cuda" else None
        with self.in_use():
            seed_generators(seed, device)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Let a block draw from these streams. Afterwards the global generators are as they were."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        ours, self._host = self._host, host_states()
        restore_host_states(ours)
        if self._cuda:
            generator = default_generator(self._device)
            state, self._cuda = self._cuda, generator.graphsafe_get_state()
            generator.graphsafe_set_state(state)


def generators_seeded(seed: int, device: torch.device) -> AbstractContextManager[None]:
    """Give a block random streams of its own."""
    return RandomStreams(seed, device).in_use()


def default_generator(device: torch.device) -> torch.Generator:
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
