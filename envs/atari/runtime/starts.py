"""Boot a ROM, and build the pool of episode starts that autoreset copies from.

A real reset takes 68 to 561 frames. In a large batch some env ends on nearly every step, and all would wait for it.
"""

import weakref
from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor

from envs.atari.games.roms import Rom
from envs.atari.games.script import PROBE_FRAMES
from envs.atari.games.setup import Settings, Setup
from envs.atari.kernel.layout import STATE_FIELDS, Fault, Variable
from envs.atari.kernel.sources import Program
from envs.atari.runtime import kernels
from envs.atari.runtime.consoles import Consoles

_MAX_RESETS, _MAX_ROWS = 16, 512
_LINE_CYCLES = 76
# Starts are played side by side where this many consoles can run at once, in at most this many rounds.
_LEAST_LANES, _MOST_ROUNDS = 4, 3

ENDLESS_START = "The start of {} does not end: an `until` in its rules never comes true. Check `select` and the mode."


@dataclass(frozen=True, eq=False)
class Pool:
    """Episode starts. Row `r * per_reset + n` is ALE's start number `2 + r`, after `n + 1` no-ops if those are on."""

    states: Tensor
    screens: Tensor
    per_reset: int

    @property
    def buffers(self) -> dict[str, Tensor]:
        """What a launch of COPY_START reads."""
        return {"pool_states": self.states, "pool_screens": self.screens}

    def to(self, device: torch.device) -> "Pool":
        if device == self.states.device:
            return self
        return Pool(self.states.to(device), self.screens.to(device), self.per_reset)

    def is_over(self) -> bool:
        """Whether the first start is already terminal."""
        return bool(self.states[0, STATE_FIELDS["episode.rules"]].view(torch.int32)[Variable.TERMINAL])


_pools: list[tuple[object, weakref.ref[Pool]]] = []
_latest: deque[Pool] = deque(maxlen=1)  # Keeps the last pool alive for the next env.


def build_pool(setup: Setup, device: torch.device, width: int, program: Program | None, *, first_only: bool) -> Pool:
    """Return a read-only pool. Envs with the same starts, such as those of training and evaluation, share one."""
    per_reset = max(setup.settings.max_noop_steps, 1)
    resets = 1 if first_only else max(min(_MAX_RESETS, _MAX_ROWS // per_reset), 1)
    kernel = None if device.type == "meta" else kernels.kernel_for(device)
    commands = [bytes(command) for command in setup.script.commands]
    key = (kernel, program, setup.rom.image, setup.game, commands, setup.script.terms, setup.painted, resets)
    _pools[:] = [(known, reference) for known, reference in _pools if reference()]
    pool = next((reference() for known, reference in _pools if known == key), None)
    if pool is None:
        pool = _with_noops(_play_starts(setup, device, width, program, resets), per_reset)
        _pools.append((key, weakref.ref(pool)))
    _latest.append(pool)
    return pool


def _play_starts(setup: Setup, device: torch.device, width: int, program: Program | None, resets: int) -> Consoles:
    console, starts = (Consoles(setup, count, device, width, program, observed=False) for count in (1, resets))
    console.run_script(setup.script.load)
    has_lanes = device.type == "cuda" or (device.type == "cpu" and width >= _LEAST_LANES)
    known = _play_side_by_side(console, starts) if has_lanes and resets >= _LEAST_LANES else 0
    if known:
        console.states[0], console.screens[0] = starts.states[known - 1], starts.screens[known - 1]
    for row in range(known, resets):
        console.run_script(setup.script.start)
        if Fault.ENDLESS_START in console.take_faults():
            raise ValueError(ENDLESS_START.format(setup.rom.name))
        starts.states[row], starts.screens[row] = console.states[0], console.screens[0]
    return starts


def _play_side_by_side(loaded: Consoles, starts: Consoles) -> int:
    """Play all starts at once, each from a guess at what the one before it leaves. Returns how many are right.

    A start depends on the last one's generators, which can be worked out, and on its RAM, which most games clear. So
    the first round gives the right guesses, and the second shows that it has. A start counts only if it began from
    exactly what the one before it left.
    """
    script, twisters = loaded.setup.script, []
    states, screens = (torch.cat([each] * starts.count) for each in (loaded.states, loaded.screens))
    for _ in range(starts.count):
        twisters.append(loaded.field("twister").clone())
        loaded.run_script(script.power)
    loaded.states.copy_(states[:1])
    loaded.screens.copy_(screens[:1])
    draws = states[:, STATE_FIELDS["rng"]].view(torch.int64)[:, 1]
    for _ in range(_MOST_ROUNDS):
        states[:, STATE_FIELDS["twister"]] = torch.cat(twisters)
        starts.states.copy_(states)
        starts.screens.copy_(screens)
        starts.run_script(script.start)
        if starts.take_faults():
            return 0
        same_states = (starts.states[:-1] == states[1:]).all(dim=1)
        same_screens = (starts.screens[:-1] == screens[1:]).flatten(1).all(dim=1)
        known = 1 + int((same_states & same_screens).cumprod(dim=0).sum())
        if known == starts.count:
            break
        drawn = starts.field("rng", torch.int64)[:, 1] - draws
        states[1:], screens[1:] = starts.states[:-1], starts.screens[:-1]
        draws[1:] = draws[0] + drawn.cumsum(dim=0)[:-1]
    return known


def _with_noops(starts: Consoles, per_reset: int) -> Pool:
    script, noops, resets = starts.setup.script, starts.setup.settings.max_noop_steps, starts.count
    starts.run_script(script.fire)
    states, screens = (each.new_empty(resets, per_reset, *each.shape[1:]) for each in (starts.states, starts.screens))
    for column in range(per_reset):
        if noops:
            starts.run_script(script.noop)
        states[:, column], screens[:, column] = starts.states, starts.screens
    return Pool(states.flatten(0, 1), screens.flatten(0, 1), per_reset)


def probes_as_pal(rom: Rom, device: torch.device) -> bool:
    """Whether ALE would take a ROM for PAL: at least 15 of frames 31 to 60 have more than 285 lines."""
    if device.type == "meta":
        return False
    console = Consoles(Setup(rom, Settings(color_mode="ram")), 1, device, 1, None, observed=False)
    console.run_script(console.setup.script.plug_in)
    lines = []
    for _ in range(PROBE_FRAMES):
        console.run_script(console.setup.script.probe_frame)
        lines.append(int(console.field("console.frame.cycle", torch.int32)) // _LINE_CYCLES)
    return sum(count > 285 for count in lines[30:]) >= 15
