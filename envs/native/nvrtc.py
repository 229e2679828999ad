"""Compile CUDA with NVRTC, which needs neither a GPU nor the CUDA toolkit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from envs.native.cache import BuildError, CacheEntry, Source


class Compiled(NamedTuple):
    cubin: bytes  # Empty for a GPU that is newer than NVRTC.
    ptx: str
    log: str


def version() -> tuple[int, int]:
    return _checked(_bindings().nvrtcVersion())


def module(source: Source, architecture: int, options: Sequence[str]) -> CacheEntry:
    """Return the cache's entry for what the driver loads: machine code, or else PTX that the driver compiles."""

    def make() -> bytes:
        cubin, ptx, _ = compile_source(source, architecture, options)
        return cubin or ptx.encode() + b"\0"

    key = (source.files, source.main, *options, version())
    return CacheEntry(f"sm_{architecture}.cubin", key, make, doing=f"Compiling {source.title} for sm_{architecture}")


def compile_source(source: Source, architecture: int, options: Sequence[str]) -> Compiled:
    """Compile for the compute capability `architecture`, such as 86, without the cache."""
    nvrtc = _bindings()
    (supported,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    if architecture < min(supported):
        raise BuildError(
            f"NVRTC {'.'.join(map(str, version()))} cannot compile for this GPU (sm_{architecture}). "
            "Install a build of torch for an older CUDA version, which brings its own NVRTC, or use device=cpu."
        )
    is_known = architecture in supported
    target = f"sm_{architecture}" if is_known else f"compute_{max(each for each in supported if each < architecture)}"
    main, files = source.main.encode(), {name.encode(): text.encode() for name, text in source.files.items()}
    (unit,) = _checked(nvrtc.nvrtcCreateProgram(files.pop(main), main, len(files), list(files.values()), list(files)))

    def fetch(what: str) -> bytes:
        (size,) = _checked(getattr(nvrtc, f"nvrtcGet{what}Size")(unit))
        content = bytearray(size)
        _checked(getattr(nvrtc, f"nvrtcGet{what}")(unit, content))
        return bytes(content)

    try:
        flags = [flag.encode() for flag in (f"--gpu-architecture={target}", *options)]
        (status,) = nvrtc.nvrtcCompileProgram(unit, len(flags), flags)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise BuildError(f"NVRTC could not compile {source.title} ({status.name}). Please report this:\n{log}")
        return Compiled(fetch("CUBIN") if is_known else b"", fetch("PTX").rstrip(b"\0").decode(), log)
    finally:
        nvrtc.nvrtcDestroyProgram(unit)


def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # The library itself is loaded by the first call.
    except (ImportError, RuntimeError, OSError) as error:
        raise BuildError(
            f"NVRTC, which compiles our kernels for the GPU, cannot be loaded ({error}). PyPI's torch brings it. "
            "With another build, run `pip install cuda-bindings nvidia-cuda-nvrtc` for CUDA 13, or "
            "`pip install 'cuda-bindings<13' nvidia-cuda-nvrtc-cu12` for CUDA 12."
        ) from None
    return nvrtc


def _checked(result: Any) -> Any:
    if result[0]:
        raise BuildError(f"NVRTC failed with {result[0].name}. Please report this.")
    return result[1:]
