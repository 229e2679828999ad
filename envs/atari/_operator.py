"""The emulator as a torch operator, so that dispatch modes see it and the meta device can run it."""

from typing import Protocol

import torch
from torch import Tensor

from envs.atari._cuda import cuda_kernel
from envs.atari._host import host_kernel
from envs.atari._layout import BUFFERS, Batch

_STATES = BUFFERS.index("states")


class Kernel(Protocol):
    def launch(self, batch: Batch) -> None: ...


def kernel_for(device: torch.device) -> Kernel:
    return cuda_kernel(device.index) if device.type == "cuda" else host_kernel()


def _launch(buffers: list[Tensor], phases: int, argument: int, width: int) -> None:
    """Run `phases` on `buffers`, which are contiguous and in the order of `BUFFERS`. An empty one is a null pointer."""
    states = buffers[_STATES]
    device = states.device
    if strangers := [name for name, buffer in zip(BUFFERS, buffers, strict=True) if buffer.device != device]:
        raise ValueError(f"The emulator's state is on {device}, but not its {' and '.join(strangers)}.")
    if not states.is_meta:
        kernel_for(device).launch(Batch(*map(Tensor.data_ptr, buffers), states.shape[0], phases, argument, width))


_library = torch.library.Library("resident_rl", "FRAGMENT")
_library.define("atari(Tensor(a!)[] buffers, int phases, int argument, int width) -> ()")
_library.impl("atari", _launch, "CompositeExplicitAutograd")

launch = torch.ops.resident_rl.atari.default
