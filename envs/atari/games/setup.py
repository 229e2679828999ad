"""An env's settings: checked, and packed with its game into the struct that the kernel reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from envs.atari.games.cartridges import pack_rom
from envs.atari.games.roms import Rom
from envs.atari.games.screen import area_taps, palette
from envs.atari.games.script import Script, input_bits
from envs.atari.games.table import ACTION_NAMES, Game, table
from envs.atari.kernel import layout
from envs.atari.kernel.layout import SMALL, WIDTH

_CHANNELS = {"gray": 1, "rgb": 3, "ram": 0}


def check_count(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be an integer from {least} to {most}, not {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `AtariEnv` that the kernel needs."""

    frameskip: int = 1
    frame_stack: int = 1
    repeat_prob: float = 0.0
    max_noop_steps: int = 0
    max_episode_frames: int | None = None
    color_mode: str = "gray"
    rescale: bool = False
    full_action_space: bool = False
    mode: int | None = None
    difficulty: int | None = None
    fire_reset: bool = False
    render_mode: str | None = None

    def __post_init__(self) -> None:
        check_count("frameskip", self.frameskip, 1, 1000)
        check_count("frame_stack", self.frame_stack, 1, 1000)
        check_count("max_noop_steps", self.max_noop_steps, 0, 1000)
        check_count("max_episode_frames", self.max_episode_frames or 0, 0)
        if not isinstance(self.repeat_prob, Real) or not 0 <= self.repeat_prob <= 1:
            raise ValueError(f"repeat_prob must be a number from 0 to 1, not {self.repeat_prob!r}.")
        check_choice("color_mode", self.color_mode, list(_CHANNELS))
        check_choice("render_mode", self.render_mode, [None, "rgb_array"])
        for name in ("rescale", "full_action_space", "fire_reset"):
            check_choice(name, getattr(self, name), [False, True])


class Setup:
    """A ROM with its rules and settings: all that the consoles of a batch have in common."""

    def __init__(self, rom: Rom, settings: Settings) -> None:
        self.rom, self.settings = rom, settings
        self.game = game = Game.from_entry(rom.entry)
        if settings.mode is not None:
            check_choice(f"mode for {rom.name}", settings.mode, sorted({*game.modes, *game.two_player_modes}))
        if settings.difficulty is not None:
            check_choice(f"difficulty for {rom.name}", settings.difficulty, game.difficulties)

        self.actions = list(range(len(ACTION_NAMES))) if settings.full_action_space else game.actions
        self.painted = settings.color_mode != "ram" or settings.render_mode is not None
        size = (SMALL, SMALL) if settings.rescale else (game.height, WIDTH)
        self.frame_shape = {"gray": size, "rgb": (*size, 3), "ram": (128,)}[settings.color_mode]
        self.fires = settings.fire_reset and ACTION_NAMES.index("FIRE") in game.actions
        self.mode = game.modes[0] if settings.mode is None else int(settings.mode)
        self.script = Script(
            game,
            mode=self.mode,
            difficulty=int(settings.difficulty or 0),
            max_noops=settings.max_noop_steps,
            fire=self.fires,
            frameskip=settings.frameskip,
        )

    @property
    def peak_bytes(self) -> int:
        """The memory that one env takes during a step: its state, three screens, its stack and two observations."""
        stack = self.settings.frame_stack * math.prod(self.frame_shape)
        return layout.STATE_BYTES + 3 * self.game.height * WIDTH + 3 * stack

    def require_second_player(self) -> None:
        """Refuse a mode that would ignore one. What a ROM does under rules of the user's own, only they know."""
        name, modes = self.rom.name, self.game.two_player_modes
        if name in table() and self.mode not in modes:
            remedy = f"Choose a mode from {modes}." if modes else "docs/atari.md lists the games that have one."
            raise ValueError(
                f"second_actions would be ignored: {name} has no second player in mode {self.mode}. {remedy}"
            )

    def pack(self) -> Tensor:
        """Return the kernel's `Game` as bytes on the CPU."""
        game, settings = self.game, self.settings
        packed = layout.Game(
            hardware=self._hardware(),
            frameskip=settings.frameskip,
            frame_stack=settings.frame_stack,
            max_frames=settings.max_episode_frames or 0,
            painted_frames=2 if self.painted else 0,
            channels=_CHANNELS[settings.color_mode],
            rescale=int(settings.rescale),
            frame_size=math.prod(self.frame_shape),
            action_count=len(self.actions),
            repeat_below=round(float(settings.repeat_prob) * 2**32),
        )
        _fill(packed.inputs, [input_bits(ACTION_NAMES[a]) if a in game.legal_actions else 0 for a in self.actions])
        colours = palette(pal=game.pal, gray=settings.color_mode != "rgb")
        np.ctypeslib.as_array(packed.palette)[: len(colours)] = colours
        for taps, source in ((packed.columns, WIDTH), (packed.rows, game.height)):
            _fill(taps, [(first, len(shares), tuple(shares)) for first, shares in area_taps(source, SMALL)])
        _fill(packed.script, self.script.commands)
        _fill(packed.terms, self.script.terms)
        return torch.frombuffer(bytearray(packed), dtype=torch.uint8).clone()

    def _hardware(self) -> layout.Hardware:
        game = self.game
        rom = pack_rom(self.rom.image, game.cartridge)
        # ALE probes every ROM as NTSC.
        formats = ((game.top, game.height, game.pal), (game.top, min(game.height, 210) if game.pal else game.height, 0))
        return layout.Hardware(formats, (game.paddle_ports, game.swapped, game.paddle_max), game.hmove_blank, rom)


def _fill(array: Any, values: Sequence[Any]) -> None:
    if len(values) > len(array):
        raise ValueError(f"The rules are too long: a table of theirs has {len(values)} entries, and {len(array)} fit.")
    array[: len(values)] = values
