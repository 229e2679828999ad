"""The text that is compiled: the kernel's files, and programs, which run the 6507 in place of the interpreter."""

import hashlib
from pathlib import Path
from typing import Any

from envs.atari.kernel.layout import checks_header
from envs.native.cache import Source

# A torch operator takes only a program's name, and looks it up here.
PROGRAMS: dict[str, "Program"] = {}


class Program:
    """C++ source that defines `run_program`; see `program.h`. `title` is for messages."""

    def __init__(self, title: str, source: str) -> None:
        self.title, self.source = title, source
        self.name = hashlib.sha256(source.encode()).hexdigest()[:24]
        PROGRAMS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling registers the program in the new process."""
        return Program, (self.title, self.source)


PROFILER = Program("the profiler", '#include "profiler.h"\n')


def kernel_files() -> dict[str, str]:
    """Return each C++ file's text by its name."""
    files = sorted(Path(__file__).parent.iterdir())
    texts = {file.name: file.read_text(encoding="utf-8") for file in files if file.suffix in (".h", ".cpp", ".cu")}
    return texts | {"layout_checks.h": checks_header()}


def kernel_source(program: Program | None, *, cuda: bool) -> Source:
    """Return the source of `program`, or for None that of the emulator with its interpreter."""
    if program is None:
        return Source("the Atari emulator", kernel_files(), "device.cu" if cuda else "host.cpp")
    files = kernel_files() | {"chosen_program.h": program.source}
    return Source(program.title, files, "warp.cu" if cuda else "library.cpp")
