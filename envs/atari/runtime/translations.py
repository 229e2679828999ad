"""Get a ROM's translation, from the cache or by building it."""

import sys
import time
import warnings
from pathlib import Path

import torch

from envs.atari import translator
from envs.atari.games.roms import Rom
from envs.atari.kernel.sources import Program, kernel_files
from envs.atari.runtime import kernels
from envs.atari.runtime.profiling import profile
from envs.native.cache import CacheEntry

# The Python that decides what a translation says.
_TRANSLATOR_FILES = ("translator/*.py", "games/cartridges.py", "runtime/profiling.py")
# What each build of this process gave: None if it failed.
_built: dict[tuple[bytes, str, kernels.Kernel], Program | None] = {}


class Translation:
    """One ROM's translation for one device. `threads` play the profile on a CPU."""

    def __init__(self, rom: Rom, device: torch.device, threads: int = 1) -> None:
        self._rom, self._device, self._threads = rom, device, threads
        self._kernel = kernels.kernel_for(device)
        self._key = (rom.image, rom.entry["cartridge"], self._kernel)

    def was_tried(self) -> bool:
        """Whether this process has built it, or has failed to."""
        return self._key in _built

    def find(self) -> Program | None:
        """Return it if it is ready to run. This builds nothing."""
        is_ready = self.was_tried() or (self._source().is_built() and self._kernel.is_built(self.translate()))
        return self.build() if is_ready else None

    def build(self) -> Program | None:
        """Return it, ready to run. If it cannot be built, warn the first time and return None."""
        if not self.was_tried():
            try:
                _built[self._key] = self._compile()
            except Exception as error:
                _built[self._key] = None
                warnings.warn(
                    f"{self._rom.name} could not be translated, so the interpreter plays it: with the same results, "
                    f"but more slowly. translate=False skips the attempt. The cause: {error}",
                    stacklevel=2,
                )
        return _built[self._key]

    def translate(self) -> Program:
        """Return it as C++, which is the same for every device."""
        return Program(self._rom.name, self._source().get().read_text(encoding="utf-8"))

    def _compile(self) -> Program:
        began, program = time.perf_counter(), self.translate()
        was_built = self._kernel.is_built(program)
        self._kernel.load(program)
        if not was_built:
            print(f"Translated {self._rom.name} in {time.perf_counter() - began:.0f} s", file=sys.stderr, flush=True)
        return program

    def _source(self) -> CacheEntry:
        image, cartridge, _ = self._key

        def make() -> bytes:
            return translator.translate(image, cartridge, *profile(self._rom, self._device, self._threads)).encode()

        files = [file for pattern in _TRANSLATOR_FILES for file in sorted(Path(__file__).parents[1].glob(pattern))]
        key = (image, cartridge, kernel_files(), [file.read_bytes() for file in files])
        return CacheEntry("program.h", key, make, doing=f"Translating {self._rom.name}")
