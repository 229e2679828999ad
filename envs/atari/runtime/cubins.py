"""Compile the emulator for a GPU with NVRTC, which needs neither a GPU nor the CUDA toolkit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from envs.atari.kernel.programs import Program
from envs.native.cache import BuildError, cache_path, cached, is_intact, sources

# Resizing equals OpenCV's only without fused multiply-adds.
_OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--fmad=false")


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str
    log: str

    @property
    def image(self) -> bytes:
        """What the driver loads."""
        return self.cubin or self.ptx.encode() + b"\0"


def version() -> tuple[int, int]:
    major, minor = _checked(_nvrtc().nvrtcVersion())
    return major, minor


def cubin_for(architecture: int, program: Program | None = None) -> bytes:
    """Return machine code for compute capability `architecture`, such as 86, from the cache if it is there.

    For a card that NVRTC does not know it is PTX, which the driver compiles as it loads it.
    """
    doing = f"Compiling {program.title if program else 'the Atari emulator'} for sm_{architecture}"
    name, key = _entry(architecture, program)
    return cached(name, key, lambda: compile_for(architecture, program).image, doing=doing).read_bytes()


def is_cached(architecture: int, program: Program) -> bool:
    return is_intact(cache_path(*_entry(architecture, program)))


def _entry(architecture: int, program: Program | None) -> tuple[str, list[str]]:
    return f"sm_{architecture}.cubin", [*_OPTIONS, f"NVRTC {version()}", program.name if program else ""]


def compile_for(architecture: int, program: Program | None = None, options: Sequence[str] = ()) -> Compiled:
    """Compile the emulator's own kernels, or the kernel of `program`."""
    nvrtc = _nvrtc()
    (supported,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    if architecture < min(supported):
        raise BuildError(
            f"NVRTC {'.'.join(map(str, version()))} cannot compile for this GPU (sm_{architecture}). "
            "Install a build of torch for an older CUDA version, which brings its own NVRTC, or use device=cpu."
        )
    is_known = architecture in supported
    target = f"sm_{architecture}" if is_known else f"compute_{max(each for each in supported if each < architecture)}"
    texts = sources() | (program.files if program else {})
    files = {name.encode(): text.encode() for name, text in texts.items()}
    main = b"warp.cu" if program else b"device.cu"
    (unit,) = _checked(nvrtc.nvrtcCreateProgram(files.pop(main), main, len(files), list(files.values()), list(files)))

    def fetch(what: str) -> bytes:
        (size,) = _checked(getattr(nvrtc, f"nvrtcGet{what}Size")(unit))
        content = bytearray(size)
        _checked(getattr(nvrtc, f"nvrtcGet{what}")(unit, content))
        return bytes(content)

    try:
        flags = [flag.encode() for flag in (*_OPTIONS, f"--gpu-architecture={target}", *options)]
        (status,) = nvrtc.nvrtcCompileProgram(unit, len(flags), flags)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise BuildError(f"NVRTC could not compile the Atari emulator ({status.name}). Please report this:\n{log}")
        return Compiled(fetch("CUBIN") if is_known else b"", fetch("PTX").rstrip(b"\0").decode(), log)
    finally:
        nvrtc.nvrtcDestroyProgram(unit)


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
