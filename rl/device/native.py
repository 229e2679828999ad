"""The learner's C++ kernels for the CPU. Each has a twin made of torch's operators, which serves where it cannot."""

import ctypes
import functools
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from envs.native import cpp
from envs.native.cache import BuildError, Source

# Apple's compiler has no OpenMP, so there the kernels have one thread.
_THREADS = "-fopenmp-simd" if sys.platform == "darwin" else "-fopenmp"
OPTIONS = (
    "-std=c++17",
    "-O3",
    _THREADS,
    "-fvisibility=hidden",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
)
# Waking a thread takes as long as about this many multiply-adds.
_WORK_PER_THREAD = 2**22


def source() -> Source:
    files = sorted(Path(__file__).with_name("kernel").iterdir())
    texts = {file.name: file.read_text(encoding="utf-8") for file in files if file.suffix in (".h", ".cpp")}
    return Source("the learner's kernels", texts, "learner.cpp")


def is_traced() -> bool:
    """Whether something records or transforms torch's operators. It would miss a kernel, or a branch in Python."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    )


def is_usable() -> bool:
    """Whether a kernel may run here. The first call compiles them."""
    return not is_traced() and _library() is not None


def is_bfloat16() -> bool:
    """Whether the CPU's layers are now under bfloat16 autocast, and so would convert a float32 input."""
    return torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16


def call(name: str, *arguments: Any) -> int:
    """Call a kernel, and return its result if it has one. A tensor or a structure is passed by its address."""
    function = getattr(_library(), name)
    function.restype = ctypes.c_int64
    return function(*map(_in_c, arguments))


def threads_for(work: int) -> int:
    """Return how many of torch's threads to use for about so many multiply-adds."""
    threads = min(torch.get_num_threads(), work // _WORK_PER_THREAD)
    return cpp.FORKS.allow(threads) if threads > 1 else 1


def _in_c(value: Any) -> Any:
    if isinstance(value, Tensor):
        return ctypes.c_void_p(value.data_ptr())
    return ctypes.byref(value) if isinstance(value, ctypes.Structure) else value


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        return cpp.load(cpp.library(source(), [*OPTIONS, *cpp.instruction_sets()[0]]))
    except BuildError as error:
        warnings.warn(f"The networks run on torch's kernels alone, which is slower. {error}", stacklevel=1)
        return None
