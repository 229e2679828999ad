"""Measure a device's free memory, and control when freed host memory returns to the system."""

import ctypes
import gc
import platform

import torch

from envs.device.machine import free_host_memory
from rl.errors import NoMemoryError


def require_memory(needed: int, device: torch.device, *, what: str, remedy: str) -> None:
    """Refuse an allocation that cannot fit. On the CPU it would otherwise end in a kill with no message."""
    if device.type != "meta" and needed > (free := free_memory(device)):
        raise NoMemoryError(
            f"{what} needs {needed / 1e9:,.2f} GB, but {device} has {free / 1e9:,.2f} GB free. {remedy}"
        )


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return free_host_memory()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def release_memory() -> None:
    """Release the memory that a finished run held."""
    gc.collect()
    return_freed_host_memory()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def reuse_freed_host_memory() -> None:
    """Stop glibc from returning each batch's memory to the system, only to fault it in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**30)


def return_freed_host_memory() -> None:
    """Return glibc's free pages to the system, wherever in its heap they lie, so that fragments do not add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
