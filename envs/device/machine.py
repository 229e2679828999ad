"""The cores and memory that this process may use, within the limits of its container or Slurm job."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


class HostMemoryError(ValueError):
    """The settings need more memory than the host has free."""


def usable_cores(*, processes: int = 1, root: Path = _ROOT) -> int:
    """Return the share of the cores for one of so many processes, as far as OMP_NUM_THREADS allows."""
    cores = max(1, allotted_cores(root) // processes)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def allotted_cores(root: Path = _ROOT) -> int:
    """Return the cores that the process's affinity and its cgroups' quotas allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_cpu_quotas(root)])


def free_host_memory(root: Path = _ROOT) -> int:
    """Return the bytes that this process can take. Without `/proc`, as on macOS, that is all of the memory."""
    if not (root / "proc/meminfo").exists():
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = _counters(root / "proc/meminfo")["MemAvailable:"] * 1024
    return min([available, *_memory_headroom(root)])


def _cpu_quotas(root: Path) -> Iterator[int]:
    for group, version in _cgroups(root, "cpu"):
        files = [group / name for name in (["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"])]
        if files[0].exists():
            quota, period = " ".join(file.read_text() for file in files).split()
            if quota not in ("max", "-1"):
                yield math.ceil(int(quota) / int(period))


def _memory_headroom(root: Path) -> Iterator[int]:
    names = {1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"), 2: ("memory.max", "memory.current", "")}
    for group, version in _cgroups(root, "memory"):
        limit, usage, prefix = names[version]
        if (group / limit).exists() and (ceiling := (group / limit).read_text().strip()) != "max":
            stats = _counters(group / "memory.stat") if (group / "memory.stat").exists() else {}
            file_cache = stats.get(f"{prefix}inactive_file", 0) + stats.get(f"{prefix}active_file", 0)
            yield int(ceiling) - int((group / usage).read_text()) + file_cache


def _cgroups(root: Path, controller: str) -> Iterator[tuple[Path, int]]:
    """Yield each folder that may hold a limit of `controller`, with its version of cgroups."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount, version = (controller, 1) if controllers else ("", 2)
        # Any ancestor may set a limit, and a container sees its own group at the top of the mount.
        own = Path(path.lstrip("/"))
        for part in (own, *own.parents):
            yield root / "sys/fs/cgroup" / mount / part, version


def _counters(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
