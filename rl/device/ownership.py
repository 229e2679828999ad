"""Let several trainers share the generators, which are global to a process."""

import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from rl.device.seeds import default_generator, host_states, restore_host_states


class RngScope:
    """Whoever has last called `activate` draws from the global generators. The others' states are put aside."""

    _active: ClassVar[Callable[[], "RngScope | None"]] = lambda: None

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._host_states: Any = None
        # A CUDA graph keeps the state object that it was captured with, so it cannot share one and swap its values.
        self._cuda = torch.Generator(device) if device.type == "cuda" else None

    @classmethod
    def active(cls) -> "RngScope | None":
        return cls._active()

    def activate(self) -> None:
        if (other := RngScope.active()) is self:
            return
        if other:
            other._put_aside()
        if self._host_states:
            restore_host_states(self._host_states)
        if self._cuda:
            default_generator(self._device).graphsafe_set_state(self._cuda)
        RngScope._active = weakref.ref(self)

    def _put_aside(self) -> None:
        self._host_states = host_states()
        if self._cuda:  # A failed capture replaces the state object.
            self._cuda = default_generator(self._device).graphsafe_get_state()
