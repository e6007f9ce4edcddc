"""Files into and out of a run's working folder.

The supervisor does this, so it is the same for every language, and it works after a crash. It goes
by descriptors and follows no link, since a session's threads may still be running.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from remote_runtime.protocol.messages import MessageKind, encode_message
from remote_runtime.protocol.values import encode_value
from runner_source.supervisor.listing import KnownFiles, Listing
from runner_source.walk import OPEN_FOLDER, Entry

_SKIPPED_A_MESSAGE = 20  # so that the host can decode any one of them at once


class Exchange:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._known = KnownFiles()

    def store(self, name: str, data: bytes | None, executable: bool) -> None:
        """Write a file, or with no `data` make a folder. A link in its place is replaced."""
        if data is None:
            with self._opened(name.split("/"), create=True):
                return
        *parents, leaf = name.split("/")
        with self._opened(parents, create=True) as folder:
            with suppress(FileNotFoundError):
                os.unlink(leaf, dir_fd=folder)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(
                os.open(leaf, flags, 0o755 if executable else 0o644, dir_fd=folder), "wb"
            ) as f:
                f.write(data)
            status = os.stat(leaf, dir_fd=folder, follow_symlinks=False)
            self._known.add_new(Entry(name.removesuffix(leaf), folder, leaf, status))

    def is_untouched(self) -> bool:
        """A quick look that spares most runs the full one."""
        try:
            with os.scandir(self._folder) as names:
                return not self._known and next(names, None) is None
        except OSError:
            return False

    def begin_listing(self) -> Listing:
        return Listing(self._folder, self._known)

    def collect(self, listing: Listing, max_file_bytes: int, max_bytes: int) -> Iterator[bytes]:
        """Yield messages for what is new or changed. The smallest files get the room."""
        self._known, skipped = listing.known, listing.skipped
        for size, name in listing.smallest_changed():
            if size > max_file_bytes:
                skipped.add(name, f"its {size} bytes are over message_bytes")
            elif size > max_bytes:
                skipped.add(name, f"its {size} bytes do not fit in files_bytes")
            else:
                try:
                    body = encode_value({"name": name, "data": self._read(name, size)})
                except OSError as error:
                    skipped.add(name, f"it could not be read: {error.strerror}")
                else:
                    max_bytes -= size
                    yield encode_message(MessageKind.FILE, body)
        entries = list(skipped.as_dict().items())
        for start in range(0, len(entries), _SKIPPED_A_MESSAGE):
            batch = entries[start : start + _SKIPPED_A_MESSAGE]
            yield encode_message(MessageKind.SKIPPED, encode_value(batch))

    def _read(self, name: str, size: int) -> bytes:
        *parents, leaf = name.split("/")
        with self._opened(parents, create=False) as folder:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(leaf, flags, dir_fd=folder), "rb") as file:
                return file.read(size)

    @contextmanager
    def _opened(self, parts: list[str], *, create: bool) -> Iterator[int]:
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
