"""The emulator as a torch operator, so that dispatch modes see it and the meta device can run it."""

from typing import Protocol

import torch
from torch import Tensor

from envs.atari.kernel.layout import BUFFERS, Batch
from envs.atari.kernel.programs import PROGRAMS, Program
from envs.atari.runtime.cuda_backend import cuda_kernel
from envs.atari.runtime.host_backend import host_kernel

_STATES = BUFFERS.index("states")


class Kernel(Protocol):
    def is_built(self, program: Program) -> bool: ...

    def load(self, program: Program) -> None: ...

    def launch(self, batch: Batch, program: Program | None) -> None: ...


def kernel_for(device: torch.device) -> Kernel:
    return cuda_kernel(device.index) if device.type == "cuda" else host_kernel()


def _launch(buffers: list[Tensor], phases: int, argument: int, width: int, program: str) -> None:
    """Run `phases` on `buffers`, which are contiguous and in the order of `BUFFERS`. An empty one is a null pointer.

    `program` is the name of one, or empty for the interpreter.
    """
    states = buffers[_STATES]
    device = states.device
    if elsewhere := [name for name, buffer in zip(BUFFERS, buffers, strict=True) if buffer.device != device]:
        raise ValueError(f"The emulator's state is on {device}, but not its {' and '.join(elsewhere)}.")
    if not states.is_meta:
        batch = Batch(*map(Tensor.data_ptr, buffers), states.shape[0], phases, argument, width)
        kernel_for(device).launch(batch, PROGRAMS[program] if program else None)


_library = torch.library.Library("resident_rl", "FRAGMENT")
_library.define("atari(Tensor(a!)[] buffers, int phases, int argument, int width, str program) -> ()")
_library.impl("atari", _launch, "CompositeExplicitAutograd")

launch = torch.ops.resident_rl.atari.default
