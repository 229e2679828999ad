"""Get a ROM's translation, from the cache or by building it."""

import functools
import sys
import time
import warnings
from pathlib import Path

import torch

from envs.atari import translator
from envs.atari.games.setup import Setup
from envs.atari.kernel.programs import Program
from envs.atari.runtime import launch
from envs.atari.runtime.profiling import profile
from envs.native.cache import cache_path, cached, is_intact

# What each build of this process gave: None if it failed.
_built: dict[tuple[bytes, str, launch.Kernel], Program | None] = {}


def was_tried(setup: Setup, device: torch.device) -> bool:
    """Whether `build` would return at once."""
    return _built_key(setup, device) in _built


def find(setup: Setup, device: torch.device) -> Program | None:
    """Return the translation if it is ready to run on `device`. This builds nothing."""
    if not was_tried(setup, device):
        source = cache_path("program.h", _source_key(setup))
        if not is_intact(source) or not launch.kernel_for(device).is_built(_read(setup, source)):
            return None
    return build(setup, device, threads=1)


def build(setup: Setup, device: torch.device, *, threads: int) -> Program | None:
    """Return the translation, ready to run on `device`. If it cannot be built, warn the first time and return None."""
    key = _built_key(setup, device)
    if key not in _built:
        try:
            _built[key] = _build(setup, device, threads)
        except Exception as error:
            _built[key] = None
            warnings.warn(
                f"{setup.rom.name} could not be translated, so the interpreter plays it: with the same results, but "
                f"more slowly. translate=False skips the attempt. The cause: {error}",
                stacklevel=2,
            )
    return _built[key]


def translate(setup: Setup, device: torch.device, *, threads: int) -> Program:
    """Return the ROM's source, which serves every device. If it is not cached, the profile is played on `device`."""
    rom = setup.rom

    def make() -> bytes:
        return translator.translate(rom.image, setup.game.cartridge, *profile(rom, device, threads)).encode()

    return _read(setup, cached("program.h", _source_key(setup), make, doing=f"Translating {rom.name}"))


def _build(setup: Setup, device: torch.device, threads: int) -> Program:
    kernel, began = launch.kernel_for(device), time.perf_counter()
    program = translate(setup, device, threads=threads)
    was_built = kernel.is_built(program)
    kernel.load(program)
    if not was_built:
        print(f"Translated {setup.rom.name} in {time.perf_counter() - began:.0f} s", file=sys.stderr, flush=True)
    return program


def _built_key(setup: Setup, device: torch.device) -> tuple[bytes, str, launch.Kernel]:
    return setup.rom.image, setup.game.cartridge, launch.kernel_for(device)


def _read(setup: Setup, source: Path) -> Program:
    return Program(setup.rom.name, source.read_text(encoding="utf-8"))


def _source_key(setup: Setup) -> list[str]:
    return [setup.rom.image.hex(), setup.game.cartridge, *_translator_sources()]


@functools.cache
def _translator_sources() -> list[str]:
    here = Path(__file__).parents[1]
    files = [*sorted(here.glob("translator/*.py")), here / "games/cartridges.py", here / "runtime/profiling.py"]
    return [file.read_text(encoding="utf-8") for file in files]
