"""Choose the kernel's shape on a GPU, by timing the candidates."""

import time

import torch

from envs.atari.games.setup import Setup
from envs.atari.kernel.layout import Phase
from envs.atari.kernel.sources import Program, kernel_files
from envs.atari.runtime.consoles import Consoles
from envs.atari.runtime.starts import Pool
from envs.native.cache import CacheEntry

# A shape is how many consoles the interpreter gives a warp, or TRANSLATED.
TRANSLATED, WIDTHS = 0, (1, 2, 4, 8, 16, 32)
_SPREAD_FRAMES, _TIMED_FRAMES = 128, 8


def best_shape(setup: Setup, count: int, pool: Pool, program: Program | None, gpu: str) -> int:
    """Return the fastest shape for this model of GPU, this ROM and about this many envs. It is timed once."""

    def measure() -> bytes:
        seconds = time_shapes(setup, count, pool, program)
        return str(min(seconds, key=seconds.__getitem__)).encode()

    key = (kernel_files(), gpu, setup.rom.image, (count - 1).bit_length(), setup.painted, program and program.name)
    return int(CacheEntry("shape.txt", key, measure, doing=f"Timing the launch shapes on {gpu}").get().read_text())


def time_shapes(setup: Setup, count: int, pool: Pool, program: Program | None) -> dict[int, float]:
    """Return the seconds that each candidate takes for a frame of `count` consoles, on the device of `pool`."""
    if pool.states.is_cuda:
        torch.cuda.synchronize(pool.states.device)  # Work on other streams would spoil the timings.
    consoles = Consoles(setup, count, pool.states.device, WIDTHS[-1], None, observed=False)

    def play(frames: int) -> float:
        # Its own generator: a run must not depend on whether the result was cached.
        size = (-(-frames // setup.settings.frameskip), count)
        plan = torch.randint(len(setup.actions), size, generator=torch.Generator().manual_seed(0)).to(consoles.device)
        consoles.take_faults()  # Waits for the device.
        began = time.perf_counter()
        for actions in plan:
            consoles.run(Phase.PLAY | Phase.COPY_START, len(pool.states), actions=actions, **pool.buffers)
        consoles.take_faults()
        return (time.perf_counter() - began) / (len(plan) * setup.settings.frameskip)

    # Consoles that have just started run in lockstep, which would flatter full warps.
    consoles.field("rng", torch.int64)[:, 0] = torch.arange(count, device=consoles.device)
    consoles.run(Phase.COPY_START, len(pool.states), **pool.buffers)
    play(_SPREAD_FRAMES)
    spread, seconds = consoles.states.clone(), {}
    widths = [width for width in WIDTHS if width < 2 * count]
    for shape in [TRANSLATED, *widths] if program else widths:
        consoles.width, consoles.program = (1, program) if shape == TRANSLATED else (shape, None)
        play(1)  # The driver loads a kernel at its first launch.
        consoles.states.copy_(spread)
        seconds[shape] = play(_TIMED_FRAMES)
    return seconds
