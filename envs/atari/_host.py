"""Compile the emulator for this machine's CPU, and run it."""

import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from envs.atari._build import BuildError, cache_path, cached, sources
from envs.atari._layout import Batch
from envs.atari._programs import Program

_INSTALL = (
    "Install g++ (Debian or Ubuntu: `sudo apt install g++`; Fedora: `sudo dnf install gcc-c++`; "
    "conda: `conda install -c conda-forge cxx-compiler`), or set CXX to a C++17 compiler with OpenMP."
)
OPTIONS = (
    *("-std=c++17", "-O2", "-fopenmp", "-shared", "-fPIC", "-fvisibility=hidden"),
    "-ffp-contract=off",  # Resizing equals OpenCV's only without fused multiply-adds.
    "-fno-strict-aliasing",  # Screens are accessed as bytes and as words.
    "-fno-tree-slp-vectorize",  # It would pack the 6507's registers into a vector, and unpack them on every opcode.
)
_NATIVE = "-mcpu=native" if platform.machine() in ("aarch64", "ppc64le") else "-march=native"


# At -O2, g++ takes twice as long over a translated ROM, which then runs 2% faster.
_PROGRAM_OPTIONS = ("-O1",)


class HostKernel:
    """The emulator as a shared library, and each program as another. `options` go to the compiler."""

    def __init__(self, options: Sequence[str] = (_NATIVE,)) -> None:
        self._options = [*OPTIONS, *options]
        self._launch = _load(build("host.cpp", self._options)).launch
        self._programs: dict[str, int | None] = {}

    def is_built(self, program: Program) -> bool:
        """Whether `load` would compile nothing."""
        key = _key([*_compiler(), *self._options, *_PROGRAM_OPTIONS], program.files)
        return program.name in self._programs or cache_path("library.so", key).exists()

    def load(self, program: Program) -> None:
        if program.name not in self._programs:
            path = build("library.cpp", [*self._options, *_PROGRAM_OPTIONS], program.files, what=program.title)
            self._programs[program.name] = ctypes.cast(_load(path).run_program, ctypes.c_void_p).value

    def launch(self, batch: Batch, program: Program | None) -> None:
        if program:
            self.load(program)
            batch.program = self._programs[program.name]
        if self._launch(ctypes.byref(batch)):
            raise IndexError("An action is out of range.")


@functools.cache
def host_kernel() -> HostKernel:
    return HostKernel()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def build(
    main: str, options: Sequence[str], extra_sources: dict[str, str] | None = None, *, what: str = "the Atari emulator"
) -> Path:
    """Compile the file `main` of the kernel's sources or `extra_sources`, unless it is cached."""
    command = [*_compiler(), *options]

    def compile_() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            for name, text in {**sources(), **(extra_sources or {})}.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            _run([*command, f"{folder}/{main}", "-o", f"{folder}/output"])
            return Path(folder, "output").read_bytes()

    key = _key(command, extra_sources)
    return cached(f"{Path(main).stem}.so", key, compile_, doing=f"Compiling {what} for the CPU")


def _key(command: list[str], extra_sources: dict[str, str] | None) -> list[str]:
    # The predefined macros name the compiler's version and the instruction sets that it will use.
    macros = _run([*command, "-dM", "-E", "-x", "c++", os.devnull])
    return [*command, *sorted(macros.splitlines()), *platform.libc_ver(), repr(extra_sources)]


def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(f"Cannot load the emulator: {error}. Delete that file, or set RESIDENT_RL_CACHE.") from None


def _compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(chosen[0]):
            raise BuildError(f"CXX names the C++ compiler {chosen[0]!r}, which was not found. {_INSTALL}")
        return chosen
    for name in ("g++", "c++", "clang++"):
        if shutil.which(name):
            return [name]
    raise BuildError(f"The Atari emulator needs a C++ compiler to run on the CPU, and none was found. {_INSTALL}")


def _run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if result.returncode:
        raise BuildError(f"{command[0]} could not compile the Atari emulator:\n{result.stderr[-3000:]}\n{_INSTALL}")
    return result.stdout
