"""The processors, memory and disk of the machine, or of the cgroup that this sandbox is in."""

from __future__ import annotations

import os
import sys
from functools import cache
from typing import NamedTuple

from runner_source.kernel_files import number_after, read, read_often
from runner_source.processes import PAGE_BYTES

_CGROUPS = "/sys/fs/cgroup"
_HELD_IN_VERSION_1 = (b"total_rss ", b"total_shmem ")
_HELD_IN_VERSION_2 = (
    *(b"anon ", b"shmem "),
    *(b"kernel_stack ", b"pagetables ", b"slab_unreclaimable ", b"sock "),
)


class HeldMemory(NamedTuple):
    """Memory that the kernel cannot take back, as it can the cache of files."""

    total_bytes: int
    shared_bytes: int
    """The part of it that is in shared maps, memory files or a tmpfs."""


class Segment(NamedTuple):
    id: int
    creator: int
    used_bytes: int


def processors() -> float:
    """How many this process can keep busy: those that it may run on, or else a cgroup's quota."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")  # The first holds both figures.
    texts = (b" ".join(read(f"{cgroup}/{name}") for name in names) for cgroup in _cgroups("cpu"))
    pairs = [words for words in map(bytes.split, texts) if len(words) == 2 and words[0].isdigit()]
    return min([count, *(int(quota) / int(period) for quota, period in pairs)])


def shared_memory_bytes() -> int:
    """All that is in shared maps, memory files and any tmpfs."""
    return (number_after(read_often("/proc/meminfo"), b"Shmem:") or 0) * 1024


def most_shared_memory_bytes() -> int:
    """The most shared memory that this sandbox can be holding, since any swap may be some."""
    machine, cgroup = read("/proc/meminfo"), read(_own_file("memory.stat"))
    if (machine_kib := number_after(machine, b"Shmem:")) is None:
        return memory_ceiling_bytes()
    all_swap_kib = number_after(machine, b"SwapTotal:") or 0
    swap_kib = all_swap_kib - (number_after(machine, b"SwapFree:") or 0)
    own = (number_after(cgroup, label) for label in (b"total_shmem ", b"shmem "))
    own_bytes = next((size for size in own if size is not None), machine_kib * 1024)
    return min(machine_kib * 1024, own_bytes) + swap_kib * 1024


def used_disk_bytes(path: str) -> int:
    """All that is in use on the file system that holds `path`."""
    try:
        status = os.statvfs(path)
    except OSError:
        return 0
    return (status.f_blocks - status.f_bfree) * status.f_frsize


def system_v_segments() -> list[Segment]:
    rows = (line.split() for line in read("/proc/sysvipc/shm").splitlines()[1:])
    return [Segment(int(row[1]), int(row[4]), sum(map(int, row[14:16]))) for row in rows]


def memory_ceiling_bytes() -> int:
    """All that this sandbox has: the machine's memory, or a cgroup's ceiling if that is lower."""
    names = ("memory.max", "memory.limit_in_bytes")
    texts = [read(f"{cgroup}/{name}") for cgroup in _cgroups("memory") for name in names]
    ceilings = [int(text) for text in texts if text.strip().isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * PAGE_BYTES, *ceilings])


def held_memory(ceiling_bytes: int) -> HeldMemory | None:
    """What a sandbox that has this ceiling to itself holds, if that can be seen from inside."""
    # A cgroup that may hold more is not the sandbox's own, and others' memory is in its figures.
    limit = read(_own_file("memory.max", "memory.limit_in_bytes")).strip()
    is_own = limit.isdigit() and int(limit) <= ceiling_bytes
    cgroup = read(_own_file("memory.stat")) if is_own else b""
    for labels in (_HELD_IN_VERSION_1, _HELD_IN_VERSION_2):
        sizes = [number_after(cgroup, label) for label in labels]
        if sizes[0] is not None:
            return HeldMemory(sum(filter(None, sizes)), sizes[1] or 0)
    # gVisor has no such file, but shows the sandbox as a machine. A larger one is the host.
    machine = read("/proc/meminfo")
    total, active, inactive, shared = (
        (number_after(machine, label) or 0) * 1024
        for label in (b"MemTotal:", b"Active(anon):", b"Inactive(anon):", b"Shmem:")
    )
    return HeldMemory(active + inactive, shared) if 0 < total <= ceiling_bytes else None


def out_of_memory_kills() -> int:
    """How many processes of our cgroup the kernel has killed for want of memory."""
    events = read_often(_own_file("memory.events", "memory.oom_control"))
    return number_after(events, b"oom_kill ") or 0


@cache
def _own_file(*names: str) -> str:
    """The path of the first of these in the innermost cgroup that has one, or else nothing."""
    paths = (f"{cgroup}/{name}" for cgroup in _cgroups("memory") for name in names)
    return next(filter(os.path.exists, paths), "")


def _cgroups(controller: str) -> list[str]:
    """The folders of our cgroup and of those above it, innermost first, for cgroups v1 and v2.

    A container sees its own cgroup at the top, so the others need not exist.
    """
    found = []
    for line in os.fsdecode(read("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = f"{_CGROUPS}/{controller}" if controllers else _CGROUPS
            parts = path.rstrip("/").split("/")
            found += [top + "/".join(parts[:end]) for end in range(len(parts), 0, -1)]
    return found
