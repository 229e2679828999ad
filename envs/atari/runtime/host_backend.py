"""Compile the emulator for this machine's CPU, and run it."""

import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch

from envs.atari.kernel.layout import Batch
from envs.atari.kernel.programs import Program
from envs.native.cache import BuildError, cache_path, cached, is_intact, sources

_INSTALL = (
    "Install g++ (Debian or Ubuntu: `sudo apt install g++`; Fedora: `sudo dnf install gcc-c++`; "
    "macOS: `xcode-select --install`; conda: `conda install -c conda-forge cxx-compiler`), "
    "or set CXX to a C++17 compiler with OpenMP."
)
# Apple's compiler has no OpenMP. There the kernel starts threads of its own.
_THREADS = "-pthread" if sys.platform == "darwin" else "-fopenmp"
OPTIONS = (
    *("-std=c++17", "-O2", _THREADS, "-shared", "-fPIC", "-fvisibility=hidden"),
    "-ffp-contract=off",  # Resizing equals OpenCV's only without fused multiply-adds.
    "-fno-strict-aliasing",  # Screens are accessed as bytes and as words.
    "-fno-tree-slp-vectorize",  # It would pack the 6507's registers into a vector, and unpack them on every opcode.
)
# Instruction sets are named, so that a build is found without a compiler, and serves all of a cluster's like nodes.
_AVX2 = ("-march=haswell", "-mtune=native")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vbmi")


def _targets() -> list[tuple[str, ...]]:
    """Return the options for each instruction set that this CPU has, the fastest first."""
    capability, details = torch.backends.cpu.get_cpu_capability(), Path("/proc/cpuinfo")
    has_vbmi = capability == "AVX512" and details.exists() and "avx512vbmi" in details.read_text()
    return [_AVX512] * has_vbmi + [_AVX2] * (capability in ("AVX2", "AVX512")) + [()]


NATIVE = _targets()[0]

# At -O2, g++ takes twice as long over a translated ROM, which then runs 2% faster.
_PROGRAM_OPTIONS = ("-O1",)


class HostKernel:
    """The emulator as a shared library, and each program as another. `options` go to the compiler."""

    def __init__(self, options: Sequence[str] = NATIVE) -> None:
        self._options = [*OPTIONS, *options]
        self._launch = _load(build("host.cpp", self._options)).launch
        self._programs: dict[str, int | None] = {}

    def is_built(self, program: Program) -> bool:
        """Whether `load` would compile nothing."""
        key = _key([*self._options, *_PROGRAM_OPTIONS], program.files)
        return program.name in self._programs or is_intact(cache_path("library.so", key))

    def load(self, program: Program) -> None:
        if program.name not in self._programs:
            path = build("library.cpp", [*self._options, *_PROGRAM_OPTIONS], program.files, what=program.title)
            self._programs[program.name] = ctypes.cast(_load(path).run_program, ctypes.c_void_p).value

    def launch(self, batch: Batch, program: Program | None) -> None:
        if program:
            self.load(program)
            batch.program = self._programs[program.name]
        if batch.width > 1:
            batch.width = _forks.allow(batch.width)
        if self._launch(ctypes.byref(batch)):
            raise IndexError("An action is out of range.")


@functools.cache
def host_kernel() -> HostKernel:
    try:
        return HostKernel()
    except BuildError:
        # A node with no compiler can use what an older one has built.
        for target in _targets():
            if is_intact(cache_path("host.so", _key([*OPTIONS, *target], None))):
                return HostKernel(target)
        raise


class _Forks:
    """OpenMP's threads do not survive a fork, and a child that asks for them waits for ever."""

    def __init__(self) -> None:
        self._had_threads = self._lost_threads = False
        os.register_at_fork(after_in_child=self._after_fork)

    def allow(self, threads: int) -> int:
        if self._lost_threads:
            warnings.warn(
                "After a fork the emulator has one thread. For more, start processes with spawn.", stacklevel=2
            )
            return 1
        self._had_threads = True
        return threads

    def _after_fork(self) -> None:
        if self._had_threads or torch.get_num_threads() > 1:
            self._lost_threads = True
        if self._had_threads:
            torch.set_num_threads(1)  # They are torch's threads too.


_forks = _Forks()


def build(
    main: str, options: Sequence[str], extra_sources: dict[str, str] | None = None, *, what: str = "the Atari emulator"
) -> Path:
    """Compile the file `main` of the kernel's sources or `extra_sources`, unless it is cached."""

    def compile_() -> bytes:
        command = [*_compiler(), *options]
        with tempfile.TemporaryDirectory() as folder:
            for name, text in {**sources(), **(extra_sources or {})}.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            _run([*command, f"{folder}/{main}", "-o", f"{folder}/output"])
            return Path(folder, "output").read_bytes()

    key = _key(options, extra_sources)
    return cached(f"{Path(main).stem}.so", key, compile_, doing=f"Compiling {what} for the CPU")


def _key(options: Sequence[str], extra_sources: dict[str, str] | None) -> list[str]:
    system = [sys.platform, platform.machine(), *platform.libc_ver()]
    return [os.environ.get("CXX", ""), *options, *system, repr(extra_sources)]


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
