"""Files into and out of a run's working folder.

The supervisor does this, so it is the same for every language, and it works after a crash. It goes
by descriptors and follows no link, since a session's threads may still be running.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from remote_runtime.protocol.messages import MessageKind, encode_message
from remote_runtime.protocol.names import MAX_FILES, is_file_name
from remote_runtime.protocol.values import encode_value
from runner_source import folders

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_RECENT_NANOSECONDS = 2 * 10**9
_MAX_DEPTH = 512  # no name that is short enough to be sent goes deeper

_Signature = tuple[int, int, int]


class Exchange:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._known: dict[str, _Signature] = {}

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
            self._known[name] = _signature(folder, leaf, os.stat(leaf, dir_fd=folder))

    def is_untouched(self) -> bool:
        """A quick look that spares most runs the full one."""
        try:
            with os.scandir(self._folder) as names:
                return not self._known and next(names, None) is None
        except OSError:
            return False

    def collect(self, max_file_bytes: int, max_bytes: int) -> list[bytes]:
        """Return messages for what is new or changed. The smallest files get the room."""
        changed, skipped = self._survey()
        messages: list[bytes] = []
        for size, name in sorted(changed):
            if size > max_file_bytes:
                skipped[name] = f"its {size} bytes are over message_bytes"
            elif size > max_bytes:
                skipped[name] = f"its {size} bytes do not fit in files_bytes"
            elif len(messages) == MAX_FILES:
                skipped[name] = f"a run returns at most {MAX_FILES} files"
            else:
                try:
                    body = encode_value({"name": name, "data": self._read(name, size)})
                except OSError as error:
                    skipped[name] = f"it could not be read: {error.strerror}"
                else:
                    messages.append(encode_message(MessageKind.FILE, body))
                    max_bytes -= size
        if skipped:
            named = [[name[:1024], why] for name, why in list(skipped.items())[:MAX_FILES]]
            if len(skipped) > MAX_FILES:
                named[-1] = ["...", f"and {len(skipped) - MAX_FILES + 1} more"]
            messages.append(encode_message(MessageKind.SKIPPED, encode_value(named)))
        return messages

    def _survey(self) -> tuple[list[tuple[int, str]], dict[str, str]]:
        before, self._known = self._known, {}
        changed, skipped = [], {}
        with suppress(OSError):  # the program removed the folder itself
            for parents, folder, leaf, status in folders.walk(self._folder):
                if stat.S_ISDIR(status.st_mode):
                    continue
                name = "/".join([*parents[:_MAX_DEPTH], leaf])
                is_same = before.get(name) == (status.st_ino, status.st_size, status.st_mtime_ns)
                self._known[name] = before[name] if is_same else _signature(folder, leaf, status)
                if is_same:
                    continue
                if not stat.S_ISREG(status.st_mode):
                    skipped[name] = "it is a link or a special file"
                elif not is_file_name(name):
                    skipped[name] = "its name is too long, or is not UTF-8"
                else:
                    changed.append((status.st_size, name))
        return changed, skipped

    def _read(self, name: str, size: int) -> bytes:
        *parents, leaf = name.split("/")
        with self._opened(parents, create=False) as folder:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(leaf, flags, dir_fd=folder), "rb") as file:
                return file.read(size)

    @contextmanager
    def _opened(self, parts: list[str], *, create: bool) -> Iterator[int]:
        here = os.open(self._folder, _OPEN_FOLDER)
        try:
            for part in parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=here)
                outer, here = here, os.open(part, _OPEN_FOLDER, dir_fd=here)
                os.close(outer)
            yield here
        finally:
            os.close(here)


def _signature(folder: int, leaf: str, status: os.stat_result) -> _Signature:
    """File times tick more slowly than runs go by. Set back a shade, any rewrite will show."""
    if stat.S_ISREG(status.st_mode) and time.time_ns() - status.st_mtime_ns < _RECENT_NANOSECONDS:
        with suppress(OSError):
            times = (status.st_atime_ns, status.st_mtime_ns - 1)
            os.utime(leaf, ns=times, dir_fd=folder, follow_symlinks=False)
            status = os.stat(leaf, dir_fd=folder, follow_symlinks=False)
    return status.st_ino, status.st_size, status.st_mtime_ns
