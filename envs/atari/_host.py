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

from envs.atari._build import BuildError, cached, sources
from envs.atari._layout import Batch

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


class HostKernel:
    """The emulator as a shared library. `options` go to the compiler."""

    def __init__(self, options: Sequence[str] = (_NATIVE,)) -> None:
        path = build("host.cpp", [*OPTIONS, *options])
        try:
            self._launch = ctypes.CDLL(str(path)).launch
        except OSError as error:
            raise BuildError(
                f"Cannot load the emulator: {error}. Delete that file, or set RESIDENT_RL_CACHE."
            ) from None

    def launch(self, batch: Batch) -> None:
        if self._launch(ctypes.byref(batch)):
            raise IndexError("An action is out of range.")


@functools.cache
def host_kernel() -> HostKernel:
    return HostKernel()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def build(main: str, options: Sequence[str], extra_sources: dict[str, str] | None = None) -> Path:
    """Compile the file `main` of the kernel's sources or `extra_sources`, unless it is cached."""
    command = [*_compiler(), *options]
    # The predefined macros name the compiler's version and the instruction sets that it will use.
    macros = _run([*command, "-dM", "-E", "-x", "c++", os.devnull])

    def compile_() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            for name, text in {**sources(), **(extra_sources or {})}.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            _run([*command, f"{folder}/{main}", "-o", f"{folder}/output"])
            return Path(folder, "output").read_bytes()

    key = [*command, *sorted(macros.splitlines()), *platform.libc_ver(), repr(extra_sources)]
    return cached(f"{Path(main).stem}.so", key, compile_, doing="Compiling the Atari emulator for the CPU")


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
