"""One pass over the maps and descriptors of a process tree, for what has no name in any folder.

A program decides how many of them there are. So the pass gives way to other runs as it goes, and
gives up at a fixed amount of work.
"""

from __future__ import annotations

import asyncio
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from runner_source import kernel_files, processes
from runner_source.processes import Process

_MAX_STEPS = 20_000
"""A step is one descriptor, one map that has to be parsed, or about ten that do not."""
_STEPS_PER_READ = 5
_SLICE_SECONDS = 0.002
_IN_FLIGHT = re.compile(rb"scm_fds:\s*[1-9]")


class Category(Enum):
    FILE = auto()
    MEMORY_FILE = auto()
    ANONYMOUS_MAP = auto()
    SYSTEM_V_SEGMENT = auto()


class Key(NamedTuple):
    """It has no device, since on some file systems `maps` and `stat` disagree about that."""

    category: Category
    inode: int


_CATEGORIES_BY_PREFIX = {
    "/memfd:": Category.MEMORY_FILE,
    "/dev/zero": Category.ANONYMOUS_MAP,
    "[anon_shmem:": Category.ANONYMOUS_MAP,
    "/SYSV": Category.SYSTEM_V_SEGMENT,
}


def category_of(path: str, own_folders: tuple[str, ...]) -> Category | None:
    """Say what a path under /proc stands for, if it is something that a program can have made."""
    if path.startswith(own_folders):
        return Category.FILE
    return next(
        (category for name, category in _CATEGORIES_BY_PREFIX.items() if path.startswith(name)),
        None,
    )


def path_behind(link: str, own_folders: tuple[str, ...]) -> str:
    """A path that is too long to be read is one that the program built, in its own folder."""
    try:
        return os.readlink(link)
    except FileNotFoundError:
        raise
    except OSError:
        return own_folders[0]


class Scan:
    """`own_folders` are the run's folder as its processes name it, each ending in a slash."""

    def __init__(self, own_folders: tuple[str, ...]) -> None:
        self.open_bytes: dict[Key, int] = {}
        """The true size of each thing that is held by a descriptor."""
        self.mapped_bytes: dict[Key, int] = {}
        """How far into each thing the maps reach. It may hold less than that, or more."""
        self.is_complete = True
        """False if a descriptor is in flight, a process is closed to us, or there was too much."""
        self._own_folders = own_folders

    def has_seen(self, key: Key) -> bool:
        return key in self.open_bytes or key in self.mapped_bytes

    async def take(self, tree: Iterable[Process]) -> None:
        slice_began, steps = time.monotonic(), 0
        for process in tree:
            try:
                for cost in self._read_process(f"/proc/{process.live_task}"):
                    steps += cost
                    if steps > _MAX_STEPS:
                        self.is_complete = False
                        return
                    if time.monotonic() - slice_began > _SLICE_SECONDS:
                        await asyncio.sleep(0)
                        slice_began = time.monotonic()
            except OSError:
                # A process that is exiting is closed to us as well, but it holds nothing.
                if processes.has_memory(process):
                    self.is_complete = False

    def _read_process(self, folder: str) -> Iterator[int]:
        # Descriptors come first, because a file is mapped before it is closed.
        with os.scandir(f"{folder}/fd") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # it has just been closed
                    self._read_descriptor(folder, entry.name)
                yield 1
        with open(f"{folder}/maps", "rb", buffering=0) as maps:
            rest = b""
            while data := maps.read(4096):
                lines, _, rest = (rest + data).rpartition(b"\n")
                if _is_nameless(lines):
                    for line in filter(_is_nameless, lines.split(b"\n")):
                        self._read_map(line)
                        yield 1
                yield _STEPS_PER_READ

    def _read_descriptor(self, folder: str, number: str) -> None:
        link = f"{folder}/fd/{number}"
        status = os.stat(link)
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
            category = category_of(path_behind(link, self._own_folders), self._own_folders)
            self.open_bytes[Key(category or Category.FILE, status.st_ino)] = status.st_blocks * 512
        elif stat.S_ISSOCK(status.st_mode):
            details = kernel_files.read(f"{folder}/fdinfo/{number}")
            if _IN_FLIGHT.search(details):
                self.is_complete = False

    def _read_map(self, line: bytes) -> None:
        addresses, _, offset, _, inode, path = line.split(None, 5)
        if category := category_of(os.fsdecode(path), self._own_folders):
            start, _, end = addresses.partition(b"-")
            key, reach = Key(category, int(inode)), int(offset, 16) + int(end, 16) - int(start, 16)
            self.mapped_bytes[key] = max(reach, self.mapped_bytes.get(key, 0))


def _is_nameless(maps: bytes) -> bool:
    """Whether any of these lines maps something that no folder holds."""
    return b" (deleted)\n" in maps or maps.endswith(b" (deleted)") or b" [anon_shmem:" in maps
