"""Files into and out of a run's working folder.

The supervisor does this, so it is the same for every language, and it works after a crash. It goes
by descriptors and follows no link, since a session's threads may still be running.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import accumulate, islice

from remote_runtime.protocol.messages import MessageKind, encode_message
from remote_runtime.protocol.names import MAX_GIVEN_FILES
from remote_runtime.protocol.values import encode_value
from runner_source.supervisor.listing import KnownFiles, Listing, backdate
from runner_source.walk import OPEN_FOLDER, Entry, walk
from runner_source.worker.contract import SCRIPT_NAME

_NAMES_A_MESSAGE = 20  # so that the host can decode any one of them at once


class FileTransfer:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._known = KnownFiles(spill_folder=os.path.dirname(os.path.dirname(folder)))
        self._removed: dict[str, set[str]] = {}
        """What the host has removed since the last listing, with what it then wrote there."""

    def store(self, name: str, data: bytes | None, mode: int, link: str | None = None) -> None:
        """Write a file or a link, or else make a folder. A link in its place is replaced."""
        if data is None and link is None:
            with self._opened(name.split("/"), create=True):
                return
        *parents, leaf = name.split("/")
        with self._opened(parents, create=True) as folder:
            with suppress(FileNotFoundError):
                os.unlink(leaf, dir_fd=folder)
            if link is not None:
                os.symlink(link, leaf, dir_fd=folder)
            else:
                self.write_new(folder, leaf, data or b"", mode)
            self.remember(self.backdate(name.removesuffix(leaf), folder, leaf))

    @staticmethod
    def write_new(folder: int, name: str, data: bytes, mode: int) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(name, flags, mode, dir_fd=folder), "wb") as file:
            if mode & 0o022:  # which the umask has taken away
                os.fchmod(file.fileno(), mode)
            file.write(data)

    @staticmethod
    def backdate(prefix: str, folder: int, name: str) -> Entry:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        return backdate(Entry(prefix, folder, name, status))

    def remember(self, entry: Entry) -> None:
        """The host has written this, so it need not be told of it."""
        self._known.add(entry)
        for written in self._removals_of(name := entry.prefix + entry.name):
            written.add(name)

    def forget(self, name: str) -> None:
        self._removed[name] = set()

    def remove_changed_files(self) -> int:
        """Leave only the files that are as the host knows them. Return how many those are."""
        kept = 0
        for entry in walk(self._folder):
            if entry in self._known:
                kept += 1
            elif not stat.S_ISDIR(entry.status.st_mode):
                with suppress(FileNotFoundError):
                    os.unlink(entry.name, dir_fd=entry.folder)
        return kept

    def remove_script(self) -> None:
        with (
            suppress(OSError),
            self._opened([], create=False) as folder,
            os.scandir(folder) as found,
        ):
            for entry in found:
                if SCRIPT_NAME.fullmatch(entry.name):
                    os.unlink(entry.name, dir_fd=folder)

    def close(self) -> None:
        self._known.close()

    def is_untouched(self) -> bool:
        """A quick look that spares most runs the full one."""
        try:
            with os.scandir(self._folder) as names:
                return not self._known and next(names, None) is None
        except OSError:
            return False

    def is_as_known(self, files: Mapping[str, os.stat_result]) -> bool:
        """Whether a listing would find nothing. `files` are by path, and may include others."""
        prefix = f"{self._folder}/"
        own = [path for path in files if path.startswith(prefix)]
        if self._removed or len(own) != len(self._known):
            return False
        return all(self._known.has(path.removeprefix(prefix), files[path]) for path in own)

    def begin_listing(self, patterns: list[str] | None) -> Listing:
        return Listing(self._folder, self._known, patterns)

    def end_listing(self, listing: Listing) -> None:
        self._known.close()
        self._known, self._removed = listing.known, {}

    def collect(self, listing: Listing, max_file_bytes: int, max_bytes: int) -> Iterator[bytes]:
        """Yield messages for what has changed. The smallest files get the room."""
        skipped = listing.skipped
        for size, name in listing.smallest_changed():
            if size > max_file_bytes:
                skipped.add(name, f"its {size} bytes are over message_bytes")
            elif size > max_bytes:
                skipped.add(name, f"its {size} bytes do not fit in files_bytes")
            else:
                try:
                    body = encode_value({"name": name, **self._read(name, size)})
                except OSError as error:
                    skipped.add(name, f"it could not be read: {error.strerror}")
                else:
                    max_bytes -= size
                    yield encode_message(MessageKind.FILE, body)
        for name, target in listing.links.items():
            yield encode_message(MessageKind.FILE, encode_value({"name": name, "link": target}))
        deleted = (name for name in listing.deleted() if not self._was_removed(name))
        yield from _in_batches(MessageKind.DELETED, islice(deleted, MAX_GIVEN_FILES + 1))
        yield from _in_batches(MessageKind.SKIPPED, skipped.as_dict().items())

    def _was_removed(self, name: str) -> bool:
        return any(name not in written for written in self._removals_of(name))

    def _removals_of(self, name: str) -> list[set[str]]:
        paths = accumulate(name.split("/"), lambda folder, part: f"{folder}/{part}")
        return [self._removed[path] for path in paths if path in self._removed]

    def _read(self, name: str, size: int) -> dict[str, object]:
        *parents, leaf = name.split("/")
        with self._opened(parents, create=False) as folder:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(leaf, flags, dir_fd=folder), "rb") as file:
                return {"data": file.read(size), "mode": os.fstat(file.fileno()).st_mode & 0o777}

    @contextmanager
    def _opened(self, parts: list[str], *, create: bool) -> Iterator[int]:
        """Unlike `paths.find`, this refuses even a link that stays inside the working folder."""
        here = os.open(self._folder, OPEN_FOLDER)
        try:
            for part in parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=here)
                outer, here = here, os.open(part, OPEN_FOLDER, dir_fd=here)
                os.close(outer)
            yield here
        finally:
            os.close(here)


def _in_batches(kind: MessageKind, items: Iterable[object]) -> Iterator[bytes]:
    rest = iter(items)
    while batch := list(islice(rest, _NAMES_A_MESSAGE)):
        yield encode_message(kind, encode_value(batch))
