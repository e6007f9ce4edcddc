"""How much memory and disk this machine has left."""

import math
import shutil
from contextlib import suppress

# A container's own ceiling, under each version of cgroups, and the cache that it could give back.
_CGROUPS = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_inactive_file",
    ),
)


def free_memory_bytes() -> float:
    """Infinite where it cannot be told."""
    free = math.inf
    with suppress(OSError, ValueError):
        free = _read_number("/proc/meminfo", "MemAvailable:") * 1024
    for *names, cache in _CGROUPS:
        limit, used, details = (f"/sys/fs/cgroup/{name}" for name in names)
        with suppress(OSError, ValueError):
            if (ceiling := _read_number(limit)) < 2**60:
                free = min(free, ceiling - _read_number(used) + _read_number(details, cache))
    return free


def free_disk_bytes(folder: str) -> float:
    try:
        return shutil.disk_usage(folder).free
    except OSError:  # making the sandbox will say what is wrong with it
        return math.inf


def _read_number(path: str, label: str | None = None) -> int:
    with open(path) as file:
        words = file.read().split()
    return int(words[0 if label is None else words.index(label) + 1])
