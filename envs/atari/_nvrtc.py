"""Compile the emulator for a GPU with NVRTC, which needs neither a GPU nor the CUDA toolkit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from envs.atari._build import BuildError, cached, sources

# Resizing equals OpenCV's only without fused multiply-adds.
_OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--fmad=false")


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str
    log: str


def version() -> tuple[int, int]:
    major, minor = _checked(_nvrtc().nvrtcVersion())
    return major, minor


def cubin_for(architecture: int) -> bytes:
    """Return machine code for compute capability `architecture`, such as 86, from the cache if it is there."""
    key = [*_OPTIONS, f"NVRTC {version()}"]
    doing = f"Compiling the Atari emulator for sm_{architecture}"
    return cached(f"sm_{architecture}.cubin", key, lambda: compile_for(architecture).cubin, doing=doing).read_bytes()


def compile_for(architecture: int, options: Sequence[str] = ()) -> Compiled:
    nvrtc = _nvrtc()
    (supported,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    if architecture not in supported:
        age = "an older" if architecture < min(supported) else "a newer"
        raise BuildError(
            f"NVRTC {'.'.join(map(str, version()))} cannot compile for this GPU (sm_{architecture}). "
            f"Install a build of torch for {age} CUDA version, which brings its own NVRTC, or use device=cpu."
        )
    files = {name.encode(): text.encode() for name, text in sources().items()}
    main = files.pop(b"device.cu")
    (program,) = _checked(nvrtc.nvrtcCreateProgram(main, b"device.cu", len(files), list(files.values()), list(files)))

    def fetch(what: str) -> bytes:
        (size,) = _checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program))
        content = bytearray(size)
        _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, content))
        return bytes(content)

    try:
        flags = [flag.encode() for flag in (*_OPTIONS, f"--gpu-architecture=sm_{architecture}", *options)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise BuildError(f"NVRTC could not compile the Atari emulator ({status.name}). Please report this:\n{log}")
        return Compiled(fetch("CUBIN"), fetch("PTX").rstrip(b"\0").decode(), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # The library itself is loaded by the first call.
    except (ImportError, RuntimeError, OSError) as error:
        raise BuildError(
            f"NVRTC, which compiles the emulator for the GPU, cannot be loaded ({error}). PyPI's torch brings it. "
            "With another build, run `pip install cuda-bindings nvidia-cuda-nvrtc` for CUDA 13, or "
            "`pip install 'cuda-bindings<13' nvidia-cuda-nvrtc-cu12` for CUDA 12."
        ) from None
    return nvrtc


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise BuildError(f"NVRTC failed with {result[0].name}. Please report this.")
    return result[1:]
