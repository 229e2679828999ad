"""Derive independent seeds from a run's seed, and share the process's global random generators."""

import random
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar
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


def restore_host_states(states: tuple[Any, Any, Tensor]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])


def storable_host_states() -> tuple[Any, ...]:
    """Return the states of Python's, NumPy's and torch's CPU generators, in types that `weights_only` can load."""
    kind, words, *rest = np.random.get_state()
    return random.getstate(), (kind, np.asarray(words).tolist(), *rest), torch.get_rng_state()


class RngScope:
    """A private, seeded state of the global generators, so that trainers, evaluations and callbacks draw independently.

    The generators hold the state of the active scope. Every other scope keeps its state until it is activated again.
    """

    _active: ClassVar[Callable[[], "RngScope | None"]] = lambda: None  # A weak reference.

    def __init__(self, device: torch.device, seed: int = 0) -> None:
        self._device, self._seed = device, seed
        self._host: tuple[Any, Any, Tensor] | None = None
        # A CUDA graph keeps the state object that it was captured with, so that object is swapped, and not its values.
        self._cuda = torch.Generator(device) if device.type == "cuda" else None

    def activate(self) -> None:
        """Take over the global generators, until another scope does."""
        if (other := RngScope._active()) is self:
            return
        if other:
            other._save()
        if self._cuda:
            default_generator(self._device).graphsafe_set_state(self._cuda)
        if self._host:
            restore_host_states(self._host)
        else:
            seed_generators(self._seed, self._device)
        RngScope._active = weakref.ref(self)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Activate it for a block. Afterwards the global generators are as they were, whoever had them."""
        previous, outside = RngScope._active, RngScope(self._device)
        outside._save()
        self.activate()
        try:
            yield
        finally:
            outside.activate()
            RngScope._active = previous

    def _save(self) -> None:
        self._host = random.getstate(), np.random.get_state(), torch.get_rng_state()
        if self._cuda:  # A failed capture replaces the state object.
            self._cuda = default_generator(self._device).graphsafe_get_state()


def generators_seeded(seed: int, device: torch.device) -> AbstractContextManager[None]:
    """Run a block in a new `RngScope`."""
    return RngScope(device, seed).in_use()


def default_generator(device: torch.device) -> torch.Generator:
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
