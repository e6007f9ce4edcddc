"""Finds the files in a working folder that are new, changed or deleted, in bounded memory."""

from __future__ import annotations

import json
import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO

from remote_runtime.protocol.names import MAX_FILES, is_file_name, is_inner_link, is_wanted
from remote_runtime.protocol.skipped import SkippedFiles
from runner_source.walk import Entry, walk

_RECENT_NANOSECONDS = 2 * 10**9
_LOG_BYTES = 64 * 1024


class _Hashes:
    """A set that takes eight bytes for each member. A `set` would take ten times that."""

    def __init__(self) -> None:
        self._by_first_byte: defaultdict[int, bytearray] = defaultdict(bytearray)

    def __contains__(self, member: object) -> bool:
        digest = hash(member).to_bytes(8, "little", signed=True)
        return digest in self._by_first_byte.get(digest[0], b"")

    def add(self, member: object) -> None:
        digest = hash(member).to_bytes(8, "little", signed=True)
        self._by_first_byte[digest[0]] += digest


class KnownFiles:
    """What the host has been told of. A session keeps one from step to step.

    In memory, a file is only two hashes. Its name is needed if it is deleted, and is kept in a
    temporary file in `spill_folder` once there are many.
    """

    def __init__(self, spill_folder: str) -> None:
        self.spill_folder = spill_folder
        self._versions, self._names = _Hashes(), _Hashes()
        self._log: IO[bytes] | None = None
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, entry: Entry) -> bool:
        return self.has(entry.prefix + entry.name, entry.status)

    def has(self, name: str, status: os.stat_result) -> bool:
        return _version(name, status) in self._versions

    def add(self, entry: Entry) -> None:
        self._versions.add(_version(name := entry.prefix + entry.name, entry.status))
        if name not in self._names:
            self._names.add(name)
            self._count += 1
            self._log = self._log or SpooledTemporaryFile(_LOG_BYTES, dir=self.spill_folder)  # noqa: SIM115
            with suppress(OSError):  # On a full disk, its deletion will go unreported.
                self._log.write(json.dumps(name).encode() + b"\n")

    def names_missing_from(self, later: KnownFiles) -> Iterator[str]:
        with suppress(OSError, ValueError):
            if self._log is not None:
                self._log.seek(0)
                yield from (name for name in map(json.loads, self._log) if name not in later._names)

    def close(self) -> None:
        with suppress(OSError):
            if self._log is not None:
                self._log.close()


def backdate(entry: Entry) -> Entry:
    """Set a new file's time back a little, so that a rewrite in the same clock tick will show."""
    status = entry.status
    is_recent = time.time_ns() - status.st_mtime_ns < _RECENT_NANOSECONDS
    if is_recent and stat.S_ISREG(status.st_mode):
        with suppress(OSError):
            times = (status.st_atime_ns, status.st_mtime_ns - 1)
            os.utime(entry.name, ns=times, dir_fd=entry.folder, follow_symlinks=False)
            status = os.stat(entry.name, dir_fd=entry.folder, follow_symlinks=False)
    return entry._replace(status=status)


class Listing:
    """One look at a folder. It is made by going through `steps`, which may be left unfinished."""

    def __init__(self, folder: str, before: KnownFiles, patterns: list[str] | None) -> None:
        self.known = KnownFiles(before.spill_folder)
        self.links: dict[str, str] = {}
        self._patterns = patterns
        self._is_whole = self._has_gaps = False
        self.skipped = SkippedFiles()
        self._folder = folder
        self._before = before
        self._changed: list[tuple[int, str]] = []

    def smallest_changed(self) -> list[tuple[int, str]]:
        """Return the sizes and names of as many as may be sent, and skip the rest."""
        self._changed.sort()
        for _, name in self._changed[MAX_FILES:]:
            self.skipped.add(name, f"a run returns at most {MAX_FILES} files")
        del self._changed[MAX_FILES:]
        return self._changed

    def deleted(self) -> Iterator[str]:
        """None are named unless the whole folder was seen."""
        if self._is_whole and not self._has_gaps:
            yield from filter(is_file_name, self._before.names_missing_from(self.known))

    def steps(self) -> Iterator[None]:
        try:
            for entry in walk(self._folder, self._note_error):
                if stat.S_ISDIR(entry.status.st_mode):
                    pass
                elif entry in self._before:
                    self.known.add(entry)
                else:
                    self.known.add(backdate(entry))
                    self._consider(entry)
                yield
        except (FileNotFoundError, NotADirectoryError):
            pass  # the program removed the folder itself
        except OSError as error:
            self._note_error("", error)
        self._is_whole = True

    def _consider(self, entry: Entry) -> None:
        name, status = entry.prefix + entry.name, entry.status
        if not is_wanted(name, self._patterns):
            return
        if stat.S_ISLNK(status.st_mode) and len(self.links) < MAX_FILES:
            with suppress(OSError):
                target = os.readlink(entry.name, dir_fd=entry.folder)
                if is_file_name(name) and is_inner_link(name, target):
                    self.links[name] = target
        if not stat.S_ISREG(status.st_mode):
            self.skipped.add(name, "it is a link or a special file")
        elif not is_file_name(name):
            self.skipped.add(name, "its name is too long, or is not UTF-8")
        else:
            self._changed.append((status.st_size, name))
            if len(self._changed) > MAX_FILES + MAX_FILES // 4:
                self.smallest_changed()

    def _note_error(self, name: str, error: OSError) -> None:
        self._has_gaps = True
        if name:
            self.skipped.add(name, f"it could not be read: {error.strerror}")
        else:
            self.skipped.summarize(f"the working folder could not be listed: {error.strerror}")


def _version(name: str, status: os.stat_result) -> object:
    return name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode
