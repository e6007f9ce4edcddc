"""Finds the files in a working folder that are new or changed, in bounded memory."""

from __future__ import annotations

import heapq
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from remote_runtime.protocol.names import MAX_FILES, is_file_name
from remote_runtime.protocol.skipped import SkippedFiles
from runner_source.walk import Entry, walk

_REMEMBERED_FILES = 3 * MAX_FILES
_RECENT_NANOSECONDS = 2 * 10**9


class KnownFiles:
    """What the host has been told of. A session keeps one from step to step.

    Each file is remembered by a hash. Past `_REMEMBERED_FILES`, the rest count as known if they
    have not been touched since the last listing began.
    """

    def __init__(self) -> None:
        self._hashes: set[int] = set()
        self._others_known_before_ns = 0

    def __bool__(self) -> bool:
        return bool(self._hashes)

    def __contains__(self, entry: Entry) -> bool:
        return (
            _hash(entry) in self._hashes or entry.status.st_ctime_ns < self._others_known_before_ns
        )

    def add(self, entry: Entry, listed_at_ns: int = 0) -> None:
        if len(self._hashes) < _REMEMBERED_FILES:
            self._hashes.add(_hash(entry))
        else:
            self._others_known_before_ns = max(self._others_known_before_ns, listed_at_ns)

    def add_new(self, entry: Entry, listed_at_ns: int = 0) -> None:
        """File times tick more slowly than runs go by. Set back a shade, any rewrite will show."""
        status, has_room = entry.status, len(self._hashes) < _REMEMBERED_FILES
        is_recent = time.time_ns() - status.st_mtime_ns < _RECENT_NANOSECONDS
        if has_room and is_recent and stat.S_ISREG(status.st_mode):
            with suppress(OSError):
                times = (status.st_atime_ns, status.st_mtime_ns - 1)
                os.utime(entry.name, ns=times, dir_fd=entry.folder, follow_symlinks=False)
                status = os.stat(entry.name, dir_fd=entry.folder, follow_symlinks=False)
        self.add(entry._replace(status=status), listed_at_ns)


class Listing:
    """One look at a folder. It is made by going through `steps`, which may be left unfinished."""

    def __init__(self, folder: str, before: KnownFiles) -> None:
        self.known = KnownFiles()
        self.skipped = SkippedFiles()
        self._folder = folder
        self._before = before
        self._smallest: list[tuple[int, str]] = []  # a heap, with sizes negated

    @property
    def changed(self) -> list[tuple[int, str]]:
        """Sizes and names, smallest first."""
        return sorted((-negated_size, name) for negated_size, name in self._smallest)

    def steps(self) -> Iterator[None]:
        try:
            # Touching the folder above reads the file system's clock, which is coarser than ours.
            os.utime(above := os.path.dirname(self._folder))
            began_ns = os.stat(above).st_ctime_ns
            for entry in walk(self._folder, self._note_error):
                if stat.S_ISDIR(entry.status.st_mode):
                    pass
                elif entry in self._before:
                    self.known.add(entry, began_ns)
                else:
                    self.known.add_new(entry, began_ns)
                    self._consider(entry.prefix + entry.name, entry.status)
                yield
        except (FileNotFoundError, NotADirectoryError):
            pass  # the program removed the folder itself
        except OSError as error:
            self._note_error("", error)

    def _consider(self, name: str, status: os.stat_result) -> None:
        if not stat.S_ISREG(status.st_mode):
            self.skipped.add(name, "it is a link or a special file")
        elif not is_file_name(name):
            self.skipped.add(name, "its name is too long, or is not UTF-8")
        else:
            heapq.heappush(self._smallest, (-status.st_size, name))
            if len(self._smallest) > MAX_FILES:
                largest = heapq.heappop(self._smallest)[1]
                self.skipped.add(largest, f"a run returns at most {MAX_FILES} files")

    def _note_error(self, name: str, error: OSError) -> None:
        if name:
            self.skipped.add(name, f"it could not be read: {error.strerror}")
        else:
            self.skipped.summarize(f"the working folder could not be listed: {error.strerror}")


def _hash(entry: Entry) -> int:
    status = entry.status
    return hash((entry.prefix, entry.name, status.st_ino, status.st_size, status.st_mtime_ns))
