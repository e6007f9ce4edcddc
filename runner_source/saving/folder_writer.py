"""Fills a folder from a saved state, which may be damaged, or may have been made to mislead.

Nothing that is there already is replaced, and no name or link can lead out of the folder.
"""

from __future__ import annotations

import errno
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO

from remote_runtime.protocol import archive
from remote_runtime.protocol.archive import Entry
from runner_source import walk
from runner_source.saving import DAMAGED
from runner_source.saving.folder_reader import ByteBudget, OpenEntry
from runner_source.supervisor import paths


class FolderWriter:
    """`alias` is the working folder's path as programs see it. `on_made` gets each new file."""

    def __init__(
        self,
        path: str,
        alias: str,
        only: Container[str] | None,
        budget: ByteBudget,
        on_made: Callable[[walk.Entry], object],
    ) -> None:
        self.failed: dict[str, str] = {}
        self._path = path
        self._alias = alias
        self._only = only
        self._budget = budget
        self._on_made = on_made
        self._unfinished: dict[str, Entry] = {}
        self._hard_links: list[Entry] = []
        self._missing_pieces: Counter[str] = Counter()
        self._waiting_by_digest: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        """By digest, the files that are waiting for a piece, with its offset in each."""

    def add_listing(self, listing: bytes) -> None:
        try:
            entries = archive.read_listing(listing)
        except ValueError as error:
            raise OSError(errno.EINVAL, str(error)) from None
        for entry in entries:
            self._budget.take(len(entry.data) + archive.CONTENT_BYTES * len(entry.contents[1:]))
            with self._recording_failure(entry):
                for file in self._create(entry):
                    file.write(entry.data)

    def add_content(self, digest: str, piece: bytes) -> None:
        for name, offset in self._waiting_by_digest.pop(digest, ()):
            entry = self._unfinished[name]
            with self._recording_failure(entry), self._find(name) as place:
                opened = os.open(place.name, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=place.folder)
                with open(opened, "wb") as file:
                    file.seek(offset)
                    file.write(piece[: archive.CONTENT_BYTES])
                    self._missing_pieces[name] -= 1
                    if not self._missing_pieces[name]:
                        self._complete(self._unfinished.pop(name), file, place)

    def copy(self, source: OpenEntry) -> None:
        """Add an entry straight from another folder in this sandbox."""
        size_bytes = source.status.st_size if source.status else 0
        self._budget.take(size_bytes)
        with self._recording_failure(source.entry):
            for file in self._create(source.entry):
                offset = 0
                while sent := os.sendfile(file.fileno(), source.file, offset, size_bytes - offset):
                    offset += sent

    def finish(self) -> None:
        """A file that lacks a piece is better missing than wrong."""
        for name in self._unfinished:
            self.failed.setdefault(name, DAMAGED)
            with suppress(OSError), self._find(name) as place:
                os.unlink(place.name, dir_fd=place.folder)
        for entry in self._hard_links:
            with (
                self._recording_failure(entry),
                self._find(entry.target) as old,
                self._find(entry.name) as new,
            ):
                folders = {"src_dir_fd": old.folder, "dst_dir_fd": new.folder}
                os.link(old.name, new.name, follow_symlinks=False, **folders)
                self._report_made(new)

    def _create(self, entry: Entry) -> Iterator[IO[bytes]]:
        """Make an entry. If it is a file whose bytes are at hand, yield it to be written."""
        if self._only is not None and entry.name not in self._only:
            return
        if entry.kind == "hard-link":
            self._hard_links.append(entry)
            return
        with self._find(entry.name) as place:
            if entry.kind == "folder":
                with suppress(FileExistsError):
                    os.mkdir(place.name, dir_fd=place.folder)
                    opened = os.open(place.name, walk.OPEN_FOLDER, dir_fd=place.folder)
                    os.fchmod(opened, entry.mode & 0o777 | stat.S_IRWXU)
                    os.close(opened)
            elif entry.kind != "file":
                prefix = self._alias if entry.kind == "inner-link" else ""
                os.symlink(prefix + entry.target, place.name, dir_fd=place.folder)
                self._report_made(place)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(place.name, flags, 0o600, dir_fd=place.folder), "wb") as file:
                    if entry.contents:
                        self._expect_contents(entry)
                    else:
                        yield file
                        self._complete(entry, file, place)

    def _expect_contents(self, entry: Entry) -> None:
        self._unfinished[entry.name] = entry._replace(contents=())
        self._missing_pieces[entry.name] = len(entry.contents)
        for number, digest in enumerate(entry.contents):
            self._waiting_by_digest[digest].append((entry.name, number * archive.CONTENT_BYTES))

    def _complete(self, entry: Entry, file: IO[bytes], place: paths.Place) -> None:
        file.flush()
        os.fchmod(file.fileno(), entry.mode & 0o777)
        os.utime(file.fileno(), ns=(entry.modified_ns, entry.modified_ns))
        self._report_made(place)

    def _report_made(self, place: paths.Place) -> None:
        status = os.stat(place.name, dir_fd=place.folder, follow_symlinks=False)
        self._on_made(walk.Entry(place.prefix, place.folder, place.name, status))

    def _find(self, name: str) -> AbstractContextManager[paths.Place]:
        return paths.find(self._path, (), name, follows_last=False, creates=True)

    @contextmanager
    def _recording_failure(self, entry: Entry) -> Iterator[None]:
        """An entry that exists already is left as it is. Only a full disk fails the whole."""
        try:
            yield
        except FileExistsError:
            pass
        except (OSError, ValueError, OverflowError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.failed[entry.name] = f"it could not be made: {getattr(error, 'strerror', error)}"
