"""What a worker's tree holds that is neither in its resident memory nor in its folder.

A scan finds such things, but it can read the size only of those that have a descriptor. The
broker fills most of that gap, by telling us of each as it is made or mapped:

| thing                        | counts as | its size                                           |
|------------------------------|-----------|----------------------------------------------------|
| memory file                  | memory    | from a handle of our own                           |
| deleted file mapped to write | disk      | from a handle of our own                           |
| anonymous shared map         | memory    | its first length, up to all shared memory there is |
| anything else out of reach   | either    | by how much the machine's own use has grown        |

Our handle keeps a thing alive, so it is closed once the tree is seen to have let go. A worker
that has a cgroup needs all this only for disk.
"""

from __future__ import annotations

import asyncio
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from runner_source import machine, processes
from runner_source.confinement import mounts, seccomp
from runner_source.confinement.walls import Walls
from runner_source.processes import Process
from runner_source.supervisor.scan import Category, Key, Scan, category_of, path_behind

_MAX_HANDLES = 256  # all the sandbox's runs draw on the supervisor's descriptors
_MAX_MAPS = 4096
_REQUEST_SECONDS = 0.05  # how long after we allow a map it may take to appear
_ZERO_DEVICE = os.makedev(1, 5)


class _Use(NamedTuple):
    """The whole machine's, which is far quicker to read than one process's maps."""

    shared_memory_bytes: int
    disk_bytes: int


class _Request(NamedTuple):
    length_bytes: int
    time: float


class HiddenUse:
    """It lasts as long as its worker, so a step is charged for what earlier steps still hold."""

    def __init__(self, walls: Walls, folder: str) -> None:
        self.memory_bytes = 0
        self.deleted_bytes = 0
        self.estimated_disk_bytes = 0
        """The folder and the deleted files together, while one of those cannot be measured."""
        self._folder = folder
        own_folders = mounts.OWN_FOLDERS if walls.private_mounts else (folder, "/dev/shm")
        self._own_folders = tuple(f"{path}/" for path in own_folders)
        self._counts_memory = not walls.has_cgroups
        self._may_use_system_v = not walls.seccomp
        self._knows_all_memory = False
        """We have a handle on each memory file, and the length of each anonymous map."""
        self._handles: dict[Key, int] = {}
        self._map_lengths: dict[Key, int] = {}
        self._doubtful_maps: set[Key] = set()
        self._requests: list[_Request] = []
        self._segments: set[int] = set()
        self._missed: set[Key] = set()
        self._unwritten_bytes = 0
        """Disk that the tree may have taken without a write."""
        self._lowest_use = self._use_at_scan = _Use(0, 0)
        self._has_begun = self._is_closed = False
        self._turn = asyncio.Lock()

    def begin(self) -> None:
        """A program is about to run."""
        if not self._has_begun:
            self._has_begun = True
            self._lowest_use = self._use_at_scan = self._read_use()

    def close(self) -> None:
        self._is_closed = True
        while self._handles:
            os.close(self._handles.popitem()[1])

    # What the broker tells us.

    def note_broker(self) -> None:
        self._knows_all_memory = seccomp.can_note()

    def note_memory_file(self, descriptor: int | None) -> None:
        """`None` stands for one that the broker could not get hold of."""
        if descriptor is None or not self._hold(f"/proc/self/fd/{descriptor}"):
            self._knows_all_memory = False

    def note_shared_map(self, link: str | None, length_bytes: int) -> None:
        """`link` leads to the file that is about to be mapped, unless the map is anonymous."""
        with suppress(OSError):
            if link is not None and os.stat(link).st_rdev != _ZERO_DEVICE:
                if self._hold(link) is not None:
                    self._unwritten_bytes += length_bytes
                return
        self._requests.append(_Request(length_bytes, time.monotonic()))
        if len(self._requests) > 2 * _MAX_MAPS:
            self._requests = sorted(self._requests)[-_MAX_MAPS:]
            self._knows_all_memory = False

    def note_allocation(self, length_bytes: int) -> None:
        self._unwritten_bytes += length_bytes

    def _hold(self, link: str) -> bool | None:
        """Return whether we have a handle on the file, or `None` if it is not the program's."""
        try:
            status = os.stat(link)
            category = category_of(path_behind(link, self._own_folders), self._own_folders)
            if category is None or not stat.S_ISREG(status.st_mode):
                return None
            if category is not Category.FILE and not self._counts_memory:
                return None
            key = Key(category, status.st_ino)
            self._missed.discard(key)
            if key not in self._handles and len(self._handles) < _MAX_HANDLES:
                self._handles[key] = os.open(link, os.O_PATH)
        except OSError:
            return False
        return key in self._handles

    # Looking.

    @property
    def is_empty(self) -> bool:
        sizes = (self.memory_bytes, self.deleted_bytes, self.estimated_disk_bytes)
        return not (self._handles or self._map_lengths or self._requests or any(sizes))

    async def look_if_changed(self, tree: list[Process], slack_bytes: float) -> None:
        """Most programs hold nothing, and none can come to hold much unless the machine does."""
        if self.is_empty:
            changes = (abs(now - then) for now, then in zip(self._read_use(), self._use_at_scan))
            if max(changes) < slack_bytes:
                return
        await self.look(tree)

    async def look(self, tree: list[Process]) -> None:
        tree = [process for process in tree if process.alive]
        async with self._turn:
            began, use = time.monotonic(), self._read_use()
            scan = Scan(self._own_folders)
            await scan.take(tree)
            if self._is_closed:
                return
            self._use_at_scan = use
            self._match_requests(scan, began)
            sizes = {**self._sizes_by_handle(scan), **scan.open_bytes}
            self._let_go(scan)
            use = self._read_use()
            self._lowest_use = _Use(*map(min, use, self._lowest_use))
            if self._counts_memory:
                self._count_memory(scan, sizes, use, tree)
            self._count_disk(scan, sizes, use, tree)

    async def release_unused_handles(self, tree: list[Process]) -> None:
        """Between steps nobody looks, so our handles would keep what the session has dropped."""
        if self._missed or (self._handles and len(tree) > 1):
            await self.look(tree)
            await self.look(tree)

    def _read_use(self) -> _Use:
        return _Use(machine.shared_memory_bytes(), machine.used_disk_bytes(self._folder))

    def _match_requests(self, scan: Scan, scan_began: float) -> None:
        """Give each new anonymous map the length that it was made with.

        Unmapping a part of one frees none of it. Nothing says which request made which map, so the
        longest maps are taken to come from the longest requests. Their sum is then never too small,
        but unless each fits its request, any one of them may be.
        """
        anonymous = (key for key in scan.mapped_bytes if key.category is Category.ANONYMOUS_MAP)
        new = [key for key in anonymous if key not in self._map_lengths]
        del new[_MAX_MAPS - len(self._map_lengths) :]  # the rest are estimated
        requests = sorted(self._requests)
        if self._knows_all_memory and len(new) > len(requests):  # /dev/zero, mapped only to read
            self._doubtful_maps.update(new)
        for key in sorted(new, key=scan.mapped_bytes.__getitem__, reverse=True):
            asked_bytes = requests.pop().length_bytes if requests else 0
            self._map_lengths[key] = max(asked_bytes, scan.mapped_bytes[key])
        if len(new) > 1 and any(self._map_lengths[key] > scan.mapped_bytes[key] for key in new):
            self._doubtful_maps.update(new)
        if scan.is_complete:
            requests = [each for each in requests if each.time > scan_began - _REQUEST_SECONDS]
        self._requests = requests

    def _sizes_by_handle(self, scan: Scan) -> dict[Key, int]:
        sizes = {}
        for key, handle in self._handles.items():
            if scan.has_seen(key) or not scan.is_complete:
                status = os.fstat(handle)
                sizes[key] = 0 if status.st_nlink else status.st_blocks * 512
        return sizes

    def _let_go(self, scan: Scan) -> None:
        """One scan can miss a thing as it passes between processes, so it takes two."""
        known = [*self._handles, *self._map_lengths] if scan.is_complete else []
        missed = {key for key in known if not scan.has_seen(key)}
        for key in missed & self._missed:
            self._map_lengths.pop(key, None)
            self._doubtful_maps.discard(key)
            if key in self._handles:
                os.close(self._handles.pop(key))
        self._missed = missed - self._missed

    def _count_memory(
        self, scan: Scan, sizes: dict[Key, int], use: _Use, tree: list[Process]
    ) -> None:
        exact_bytes = _total(sizes, Category.MEMORY_FILE) + self._segment_bytes(scan, tree)
        unmeasured = _unmeasured(scan, sizes, Category.MEMORY_FILE)
        unmeasured += _unmeasured(scan, self._map_lengths, Category.ANONYMOUS_MAP)
        lengths = self._map_lengths.items()
        most_bytes = exact_bytes + sum(unmeasured)
        most_bytes += sum(n for key, n in lengths if scan.has_seen(key) or not scan.is_complete)
        if not scan.is_complete:
            most_bytes += sum(request.length_bytes for request in self._requests)
        is_unsure = bool(unmeasured) or any(map(scan.has_seen, self._doubtful_maps))
        is_unsure |= not (scan.is_complete or self._knows_all_memory)
        if is_unsure:
            grown_bytes = use.shared_memory_bytes - self._lowest_use.shared_memory_bytes
            most_bytes = max(most_bytes, grown_bytes)
        if most_bytes > exact_bytes:
            # A page of a map is free until it is touched, and this is all that can show it.
            most_bytes = min(most_bytes, machine.most_shared_memory_bytes())
        self.memory_bytes = max(exact_bytes, most_bytes)
        if not is_unsure:  # any other growth so far was somebody else's
            others_bytes = use.shared_memory_bytes - self.memory_bytes
            self._lowest_use = self._lowest_use._replace(shared_memory_bytes=others_bytes)

    def _count_disk(
        self, scan: Scan, sizes: dict[Key, int], use: _Use, tree: list[Process]
    ) -> None:
        unmeasured = _unmeasured(scan, sizes, Category.FILE)
        self.deleted_bytes = _total(sizes, Category.FILE) + sum(unmeasured)
        self.estimated_disk_bytes = 0
        if unmeasured or not scan.is_complete:
            # The tree holds no more than it has written, nor than the file system has gained.
            grown_bytes = use.disk_bytes - self._lowest_use.disk_bytes
            written_bytes = sum(map(processes.written_bytes, tree)) + self._unwritten_bytes
            self.estimated_disk_bytes = int(min(grown_bytes, written_bytes))

    def _segment_bytes(self, scan: Scan, tree: Iterable[Process]) -> int:
        """A System V segment holds its memory whether or not anything has it mapped."""
        if not self._may_use_system_v:
            return 0
        pids = {process.pid for process in tree}
        segments = [
            segment
            for segment in machine.system_v_segments()
            if segment.creator in pids
            or segment.id in self._segments
            or scan.has_seen(Key(Category.SYSTEM_V_SEGMENT, segment.id))
        ]
        self._segments = {segment.id for segment in segments}
        return sum(segment.used_bytes for segment in segments)


def _total(sizes: dict[Key, int], category: Category) -> int:
    return sum(size_bytes for key, size_bytes in sizes.items() if key.category is category)


def _unmeasured(scan: Scan, sizes: dict[Key, int], category: Category) -> list[int]:
    """Return the mapped length of each thing that we know by its maps alone."""
    mapped = scan.mapped_bytes.items()
    return [length for key, length in mapped if key.category is category and key not in sizes]
