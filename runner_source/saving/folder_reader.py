"""Reads a folder for saving, in order of name. It goes by descriptors, and follows no link."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Container, Generator, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from remote_runtime.protocol import archive
from remote_runtime.protocol.archive import Entry, Record
from remote_runtime.protocol.names import MAX_GIVEN_FILES
from remote_runtime.protocol.skipped import SkippedFiles
from runner_source import folders
from runner_source.walk import OPEN_FOLDER

_MAX_DEPTH = 200
_MAX_SKIPPED = 200
_RECENT_NANOSECONDS = 20 * 10**6  # File times tick slowly, so a write this soon might not show.
_OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

Digests = dict[tuple[int, ...], Sequence[str]]
"""The digests of large files' pieces, by a version that changes whenever the file does."""


class ByteBudget:
    """The bytes that a folder may hold. Saving counts as restoring does, so a save will fit."""

    def __init__(self, size_bytes: int, limit_name: str) -> None:
        self._left_bytes = size_bytes
        self._limit_name = limit_name

    def take(self, entry_bytes: int) -> None:
        self._left_bytes -= max(entry_bytes, folders.ENTRY_BYTES)
        if self._left_bytes < 0:
            advice = "delete large variables or files, or raise that limit"
            raise OSError(errno.EFBIG, f"it does not fit in {self._limit_name}; {advice}")


class OpenEntry(NamedTuple):
    """An entry of the folder that is being read, with its file open if it has one."""

    entry: Entry
    """It has no data or contents yet."""
    file: int = -1
    """A file's descriptor, which stays open until the next entry is asked for."""
    status: os.stat_result | None = None


class FolderReader:
    """`aliases` are the absolute paths by which programs know the working folder."""

    def __init__(self, aliases: Sequence[str], budget: ByteBudget, *, keeps_times: bool) -> None:
        self.skipped = SkippedFiles(most=_MAX_SKIPPED)
        self._aliases = aliases
        self._budget = budget
        self._keeps_times = keeps_times
        self._entries = 0
        self._first_names: dict[int, str] = {}  # by inode

    def entries(self, folder: int, prefix: str = "") -> Generator[OpenEntry, None, None]:
        with os.scandir(folder) as listed:
            names = sorted(entry.name for entry in islice(listed, MAX_GIVEN_FILES + 1))
        if (entries := self._entries + len(names)) > MAX_GIVEN_FILES:
            raise OSError(errno.EFBIG, f"the folder has over {MAX_GIVEN_FILES} entries")
        self._entries = entries
        for name in names:
            try:
                yield from self._read(folder, name, prefix + name)
            except (FileNotFoundError, NotADirectoryError):
                pass  # A background job has just removed it.
            except PermissionError as error:
                self.skipped.add(prefix + name, f"it could not be read: {error.strerror}")

    def _read(self, folder: int, name: str, path: str) -> Iterator[OpenEntry]:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        mode = status.st_mode & 0o777
        first_name = self._first_names.get(status.st_ino)
        self._budget.take(status.st_size if stat.S_ISREG(status.st_mode) and not first_name else 0)
        if first_name is not None:
            yield OpenEntry(Entry(path, "hard-link", target=first_name))
        elif stat.S_ISLNK(status.st_mode):
            yield OpenEntry(self._link(path, os.readlink(name, dir_fd=folder)))
        elif not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
            self.skipped.add(path, "it is a pipe, a socket or a device")
        elif path.count("/") >= _MAX_DEPTH:
            self.skipped.add(path, f"it is over {_MAX_DEPTH} folders deep")
        else:
            flags = OPEN_FOLDER if stat.S_ISDIR(status.st_mode) else _OPEN_FILE
            opened = _open(name, folder, flags)
            try:
                if stat.S_ISDIR((status := os.fstat(opened)).st_mode):
                    yield OpenEntry(Entry(path, "folder", mode))
                    yield from self.entries(opened, f"{path}/")
                elif stat.S_ISREG(status.st_mode):
                    if status.st_nlink > 1:
                        self._first_names[status.st_ino] = path
                    modified_ns = status.st_mtime_ns if self._keeps_times else 0
                    yield OpenEntry(Entry(path, "file", mode, modified_ns), opened, status)
            finally:
                os.close(opened)

    def _link(self, path: str, target: str) -> Entry:
        """The working folder has another path wherever it is restored."""
        for alias in self._aliases:
            if f"{target}/".startswith(f"{alias}/"):
                return Entry(path, "inner-link", target=target[len(alias) :])
        return Entry(path, "link", target=target)


class Packer:
    """Turns entries into records, which hold only the pieces that the host lacks.

    A large file is not read if `earlier` has its version. A write through a memory map may leave
    the version as it was, so a file whose inode is in `mapped` is always read.
    """

    def __init__(self, known: set[str], earlier: Digests, mapped: Container[int]) -> None:
        self.digests: Digests = {}
        self._known = known
        self._earlier = earlier
        self._mapped = mapped

    def records(self, entries: Iterator[OpenEntry]) -> Iterator[bytes]:
        listings = archive.ListingWriter()
        for entry, file, status in entries:
            if status is not None and status.st_size <= archive.SMALL_FILE_BYTES:
                entry = entry._replace(data=os.read(file, status.st_size))
            elif status is not None:
                entry = entry._replace(contents=(yield from self._contents(file, status)))
            for listing in listings.add(entry):
                yield self._record(Record.LISTING, archive.digest_of(listing), listing)
        for listing in listings.finish():
            yield self._record(Record.LISTING, archive.digest_of(listing), listing)

    def _contents(self, file: int, status: os.stat_result) -> Generator[bytes, None, list[str]]:
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        is_old_enough = time.time_ns() - status.st_ctime_ns > _RECENT_NANOSECONDS
        is_trusted = is_old_enough and status.st_ino not in self._mapped
        digests = list(self._earlier.get(version, ()))
        if is_trusted and digests and self._known.issuperset(digests):
            yield b"".join(archive.encode_piece(Record.CONTENT, digest) for digest in digests)
        else:
            digests = []
            for offset in range(0, status.st_size, archive.CONTENT_BYTES):
                if piece := os.pread(file, archive.CONTENT_BYTES, offset):
                    digests.append(archive.digest_of(piece))
                    yield self._record(Record.CONTENT, digests[-1], piece)
        if is_trusted:
            self.digests[version] = digests
        return digests

    def _record(self, record: Record, digest: str, piece: bytes) -> bytes:
        is_known = digest in self._known
        self._known.add(digest)
        return archive.encode_piece(record, digest, b"" if is_known else piece)


def _open(name: str, folder: int, flags: int) -> int:
    """A file that its owner may not read is made readable for just long enough to open it."""
    with suppress(PermissionError):
        return os.open(name, flags, dir_fd=folder)
    if not hasattr(os, "O_PATH"):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        path, mode = f"/proc/self/fd/{handle}", os.fstat(handle).st_mode
        if not stat.S_ISREG(mode):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        os.chmod(path, stat.S_IRUSR)
        try:
            return os.open(path, os.O_RDONLY)
        finally:
            os.chmod(path, stat.S_IMODE(mode))
    finally:
        os.close(handle)
