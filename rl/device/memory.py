"""How much memory a device can still give, and how the host hands it out."""

import ctypes
import platform
from collections.abc import Iterator
from pathlib import Path

import torch

from rl.errors import UserError


def require_memory(needed: int, device: torch.device, *, what: str, remedy: str) -> None:
    """Refuse an allocation that cannot fit. On the CPU it would otherwise end in a kill with no message."""
    if device.type == "meta":
        return
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    else:
        free = free_host_memory()
    if needed > free:
        raise UserError(f"{what} needs {needed / 1e9:,.2f} GB, but {device} has {free / 1e9:,.2f} GB free. {remedy}")


def reuse_freed_host_memory() -> None:
    """Stop glibc from returning each batch's memory to the system, only to fault it in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**25)
        libc.mallopt(trim_threshold, 2**28)


def return_freed_host_memory() -> None:
    """Give glibc's free pages back, wherever in its heap they lie. The holes of large blocks would add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def free_host_memory(root: Path = Path("/")) -> int:
    """Return the bytes that this process can take, within the limits of its container or Slurm job."""
    available = _counters(root / "proc/meminfo")["MemAvailable:"] * 1024
    return min([available, *_cgroup_headroom(root)])


def _cgroup_headroom(root: Path) -> Iterator[int]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroup v2
            mount, limit, usage, prefix = "", "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            mount, limit, usage, prefix = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
        else:
            continue
        # Any ancestor may set a limit, and a container sees its own group at the top of the mount.
        own = Path(path.lstrip("/"))
        for group in (root / "sys/fs/cgroup" / mount / part for part in (own, *own.parents)):
            if (group / limit).exists() and (ceiling := (group / limit).read_text().strip()) != "max":
                stats = _counters(group / "memory.stat") if (group / "memory.stat").exists() else {}
                file_cache = stats.get(f"{prefix}inactive_file", 0) + stats.get(f"{prefix}active_file", 0)
                yield int(ceiling) - int((group / usage).read_text()) + file_cache


def _counters(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
