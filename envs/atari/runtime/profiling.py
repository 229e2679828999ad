"""A short, seeded play of a ROM under the profiler. It gives the same profile on any device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from envs.atari.games.roms import Rom
from envs.atari.games.setup import Settings, Setup
from envs.atari.kernel.layout import SITES, Phase, Site
from envs.atari.kernel.sources import PROFILER
from envs.atari.runtime.consoles import Consoles

_CONSOLES, _FRAMESKIP = 4, 8


class Profile(NamedTuple):
    sites: np.ndarray  # A `Site` for each offset of the image.
    frames: int


def profile(rom: Rom, device: torch.device, threads: int, *, steps: int = 150) -> Profile:
    """Play from power-on with random actions. An env's own settings play no part, so all share one translation."""
    setup = Setup(rom, Settings(color_mode="ram", frameskip=_FRAMESKIP))
    consoles = Consoles(setup, _CONSOLES, device, threads, PROFILER, observed=False)
    notes = blank_notes(consoles)
    for entry in (setup.script.load, setup.script.start):
        consoles.run(Phase.RUN_SCRIPT, entry, profile=notes)
    plan = np.random.default_rng(0).integers(len(setup.actions), size=(steps, _CONSOLES))
    for actions in torch.from_numpy(plan).to(device):
        consoles.run(Phase.PLAY | Phase.RUN_SCRIPT, setup.script.restart, actions=actions, profile=notes)
    return Profile(merge(notes), _CONSOLES * steps * _FRAMESKIP)


def blank_notes(consoles: Consoles) -> Tensor:
    """Return the `profile` buffer of a launch."""
    return torch.zeros(consoles.count, SITES * np.dtype(Site).itemsize, dtype=torch.uint8, device=consoles.device)


def merge(notes: Tensor) -> np.ndarray:
    """Return what all the consoles saw, as one array of `Site`s."""
    each = notes.cpu().numpy().view(np.dtype(Site))
    merged: np.ndarray = np.zeros(SITES, each.dtype)
    for name, *_ in Site._fields_:
        merged[name] = each[name].sum(axis=0) if name == "count" else np.bitwise_or.reduce(each[name])
    return merged
