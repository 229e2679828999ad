"""Booting a ROM, and the pool of episode starts that autoreset copies from.

A real reset takes 68 to 561 frames. In a large batch some env ends on nearly every step, and all would wait for it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from envs.atari import _operator
from envs.atari._consoles import Consoles
from envs.atari._layout import STATE_FIELDS, Fault, Variable
from envs.atari._programs import Program
from envs.atari._roms import Rom
from envs.atari._script import PROBE_FRAMES
from envs.atari._setup import Settings, Setup

_MAX_RESETS, _MAX_ROWS = 16, 512
_LINE_CYCLES = 76

ENDLESS_START = "The start of {} does not end: an `until` in its rules never comes true. Check `select` and the mode."


class Pool(NamedTuple):
    """Row `r * per_reset + n` is ALE's start number `2 + r`, followed by `n + 1` no-op frames if no-ops are on."""

    states: Tensor
    screens: Tensor
    per_reset: int

    def to(self, device: torch.device) -> "Pool":
        return Pool(self.states.to(device), self.screens.to(device), self.per_reset)

    def is_over(self) -> bool:
        """Whether the first start is already terminal."""
        return bool(self.states[0, STATE_FIELDS["episode.rules"]].view(torch.int32)[Variable.TERMINAL])


_latest: list[tuple[object, Pool]] = []


def build_pool(setup: Setup, device: torch.device, width: int, program: Program | None, *, first_only: bool) -> Pool:
    """Return a pool that is not to be written to. Envs made in a row, as for training and evaluation, share one."""
    per_reset = max(setup.settings.max_noop_steps, 1)
    resets = 1 if first_only else max(min(_MAX_RESETS, _MAX_ROWS // per_reset), 1)
    kernel = None if device.type == "meta" else _operator.kernel_for(device)
    commands = [bytes(command) for command in setup.script.commands]
    key = (kernel, program, setup.rom.image, setup.game, commands, setup.script.terms, setup.painted, resets)
    if not _latest or _latest[0][0] != key:
        _latest[:] = [(key, _play_starts(setup, device, width, program, resets, per_reset))]
    return _latest[0][1]


def _play_starts(
    setup: Setup, device: torch.device, width: int, program: Program | None, resets: int, per_reset: int
) -> Pool:
    script, noops = setup.script, setup.settings.max_noop_steps
    # Starts differ by the timer's draw and by the RAM that the last one left, so one console plays them in turn.
    console = Consoles(setup, 1, device, width, observed=False)
    starts = Consoles(setup, resets, device, width, observed=False)
    console.program = starts.program = program
    console.run_script(script.load)
    for row in range(resets):
        console.run_script(script.start)
        if Fault.ENDLESS_START in console.take_faults():
            raise ValueError(ENDLESS_START.format(setup.rom.name))
        starts.states[row], starts.screens[row] = console.states[0], console.screens[0]

    starts.run_script(script.fire)
    states, screens = (each.new_empty(resets, per_reset, *each.shape[1:]) for each in (starts.states, starts.screens))
    for column in range(per_reset):
        if noops:
            starts.run_script(script.noop)
        states[:, column], screens[:, column] = starts.states, starts.screens
    return Pool(states.flatten(0, 1), screens.flatten(0, 1), per_reset)


def probes_as_pal(rom: Rom, device: torch.device) -> bool:
    """Apply ALE's test: at least 15 of the second 30 frames after power-on have more than 285 lines."""
    if device.type == "meta":
        return False
    console = Consoles(Setup(rom, Settings(color_mode="ram")), 1, device, 1, observed=False)
    console.run_script(console.setup.script.plug_in)
    lines = []
    for _ in range(PROBE_FRAMES):
        console.run_script(console.setup.script.probe_frame)
        lines.append(int(console.field("console.frame.cycle", torch.int32)) // _LINE_CYCLES)
    return sum(count > 285 for count in lines[30:]) >= 15
