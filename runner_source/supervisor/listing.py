"""Finds the files in a working folder that are new or changed, in bounded memory."""

from __future__ import annotations

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from remote_runtime.protocol.names import MAX_FILES, is_file_name
from remote_runtime.protocol.skipped import SkippedFiles
from runner_source.walk import Entry, walk

_RECENT_NANOSECONDS = 2 * 10**9


class KnownFiles:
    """What the host has been told of. A session keeps one from step to step.

    A file is remembered in eight bytes, as a hash, which is a 512th of the least disk that it is
    charged for. A `set` would take ten times that.
    """

    def __init__(self) -> None:
        self._hashes_by_first_byte: defaultdict[int, bytearray] = defaultdict(bytearray)

    def __bool__(self) -> bool:
        return bool(self._hashes_by_first_byte)

    def __contains__(self, entry: Entry) -> bool:
        digest = _hash(entry)
        return digest in self._hashes_by_first_byte.get(digest[0], b"")

    def add(self, entry: Entry) -> None:
        digest = _hash(entry)
        self._hashes_by_first_byte[digest[0]] += digest

    def add_new(self, entry: Entry) -> None:
        """File times tick more slowly than runs go by. Set back a shade, any rewrite will show."""
        status = entry.status
        is_recent = time.time_ns() - status.st_mtime_ns < _RECENT_NANOSECONDS
        if is_recent and stat.S_ISREG(status.st_mode):
            with suppress(OSError):
                times = (status.st_atime_ns, status.st_mtime_ns - 1)
                os.utime(entry.name, ns=times, dir_fd=entry.folder, follow_symlinks=False)
                status = os.stat(entry.name, dir_fd=entry.folder, follow_symlinks=False)
        self.add(entry._replace(status=status))


class Listing:
    """One look at a folder. It is made by going through `steps`, which may be left unfinished."""

    def __init__(self, folder: str, before: KnownFiles) -> None:
        self.known = KnownFiles()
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

    def steps(self) -> Iterator[None]:
        try:
            for entry in walk(self._folder, self._note_error):
                if stat.S_ISDIR(entry.status.st_mode):
                    pass
                elif entry in self._before:
                    self.known.add(entry)
                else:
                    self.known.add_new(entry)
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
            self._changed.append((status.st_size, name))
            if len(self._changed) > MAX_FILES + MAX_FILES // 4:
                self.smallest_changed()

    def _note_error(self, name: str, error: OSError) -> None:
        if name:
            self.skipped.add(name, f"it could not be read: {error.strerror}")
        else:
            self.skipped.summarize(f"the working folder could not be listed: {error.strerror}")


def _hash(entry: Entry) -> bytes:
    status = entry.status
    identity = (entry.prefix, entry.name, status.st_ino, status.st_size, status.st_mtime_ns)
    return hash(identity).to_bytes(8, "little", signed=True)
