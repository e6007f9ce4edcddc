"""A memory cgroup for one worker, inside the one that the provider made for this sandbox.

The kernel then counts all that the worker's tree holds, and stops it at its limit. Both versions
of cgroups are served. The other walls are what keep a program from leaving or changing it.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from typing import NamedTuple

from runner_source.kernel_files import number_after, read, write


class _Names(NamedTuple):
    limit: str
    usage: str
    events: str
    held: tuple[bytes, ...]
    """The lines of `memory.stat` that cannot be reclaimed, as the cache of files can."""
    settings: dict[str, int]
    """They keep the tree from passing its limit into swap."""


_VERSION_1 = _Names(
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "memory.oom_control",
    (b"rss ", b"shmem "),
    {"memory.swappiness": 0},
)
_VERSION_2 = _Names(
    "memory.max", "memory.current", "memory.events", (b"anon ", b"shmem "), {"memory.swap.max": 0}
)


class Cgroup:
    def __init__(self, sandbox_cgroup: str, worker_number: int) -> None:
        self.limit_bytes: int | None = None
        self._path = f"{sandbox_cgroup}/worker-{worker_number}"
        is_version_2 = os.path.exists(f"{sandbox_cgroup}/cgroup.controllers")
        self._names = _VERSION_2 if is_version_2 else _VERSION_1

    def enter(self) -> None:
        """Make it, and move this process into it."""
        os.mkdir(self._path)
        os.stat(f"{self._path}/{self._names.limit}")  # it has the memory controller
        for name, value in self._names.settings.items():
            with suppress(FileNotFoundError):  # a kernel without swap
                self._write(name, value)
        self._write("cgroup.procs", 0)

    def set_limit(self, limit_bytes: int) -> bool:
        """Return false if it already holds more."""
        try:
            if limit_bytes != self.limit_bytes:
                self._write(self._names.limit, limit_bytes)
                self.limit_bytes = limit_bytes
        except OSError as error:  # after any other, sampling still holds it to its limit
            return error.errno != errno.EBUSY
        return True

    def usage_bytes(self) -> int:
        """This is quick to read, but includes the cache of files."""
        return int(self._read(self._names.usage) or 0)

    def held_bytes(self) -> int:
        details = self._read("memory.stat")
        return sum(number_after(details, label) or 0 for label in self._names.held)

    def has_run_out(self) -> bool:
        """Whether the kernel has killed a process for this limit, and not for one further out."""
        events = self._read(self._names.events)
        if not number_after(events, b"oom_kill "):
            return False
        if self._names is _VERSION_2:
            return bool(number_after(events, b"oom "))
        # Version 1 has no such count, and its peak can stop a few pages short of the limit.
        peak_bytes = int(self._read("memory.max_usage_in_bytes") or 0)
        return self.limit_bytes is not None and peak_bytes > self.limit_bytes - 2**21

    def remove(self) -> None:
        with suppress(OSError):
            os.rmdir(self._path)

    def _read(self, name: str) -> bytes:
        return read(f"{self._path}/{name}")

    def _write(self, name: str, value: int) -> None:
        write(f"{self._path}/{name}", b"%d" % value)


def remove_all(sandbox_cgroup: str | None) -> None:
    """Remove the sandbox's cgroup, once every worker has gone."""
    for path, _, _ in os.walk(sandbox_cgroup, topdown=False) if sandbox_cgroup else ():
        with suppress(OSError):  # inside bubblewrap the top one is a mount, and goes later
            os.rmdir(path)
