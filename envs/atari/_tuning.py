"""Choose how many consoles share a warp, by timing the candidates on the card."""

import time

import torch

from envs.atari._build import cached
from envs.atari._consoles import Consoles
from envs.atari._layout import Phase
from envs.atari._starts import Pool

CANDIDATES = (1, 2, 4, 8, 16, 32)
_SPREAD_FRAMES, _TIMED_FRAMES = 128, 8


def best_width(consoles: Consoles, pool: Pool, card: str) -> int:
    """Return the fastest width for this card, ROM and about this many envs. The consoles' state is lost."""
    key = [card, consoles.setup.rom.image.hex(), str((consoles.count - 1).bit_length()), str(consoles.setup.painted)]

    def measure() -> bytes:
        seconds = time_widths(consoles, pool)
        return str(min(seconds, key=seconds.__getitem__)).encode()

    return int(cached("width.txt", key, measure, doing=f"Timing the emulator's launch shapes on {card}").read_text())


def time_widths(consoles: Consoles, pool: Pool) -> dict[int, float]:
    """Return the seconds that each candidate takes for the same few steps."""
    setup, count = consoles.setup, consoles.count
    starts = {"pool_states": pool.states, "pool_screens": pool.screens}

    def play(frames: int) -> float:
        # Its own generator: a run must not depend on whether the result was cached.
        shape = (-(-frames // setup.settings.frameskip), count)
        plan = torch.randint(len(setup.actions), shape, generator=torch.Generator().manual_seed(0)).to(consoles.device)
        consoles.take_faults()  # Waits for the device.
        began = time.perf_counter()
        for actions in plan:
            consoles.run(Phase.PLAY | Phase.COPY_START, len(pool.states), actions=actions, **starts)
        consoles.take_faults()
        return time.perf_counter() - began

    # Consoles that have just started run in lockstep, which would flatter full warps.
    consoles.field("dice", torch.int64)[:, 0] = torch.arange(count, device=consoles.device)
    consoles.run(Phase.COPY_START, len(pool.states), **starts)
    play(_SPREAD_FRAMES)
    spread, seconds = consoles.states.clone(), {}
    for width in CANDIDATES:
        if width < 2 * count:
            consoles.width = width
            consoles.states.copy_(spread)
            seconds[width] = play(_TIMED_FRAMES)
    return seconds
