"""The files that a run is given, copied from the caller's bytes and paths."""

import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from remote_runtime.limits import Limits
from remote_runtime.protocol.messages import MessageKind, message_pieces
from remote_runtime.protocol.names import MAX_GIVEN_FILES, is_file_name
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.skipped import SkippedFiles
from remote_runtime.protocol.values import encode_pieces

Files = Mapping[str, bytes | bytearray | memoryview | str | os.PathLike[str]]


class OverLimitError(Exception):
    """What a run was given is too large."""


class _OpenFolder(NamedTuple):
    prefix: str
    descriptor: int
    entries: Iterator[str]


class InputFiles:
    """Raises `TypeError` or `ValueError` for misuse, and `OverLimitError` for too much."""

    def __init__(self, files: Files | None, limits: Limits) -> None:
        self.messages: list[list[Piece]] = []
        self.skipped = SkippedFiles()
        self._limits = limits
        self._total_bytes = 0
        self._is_folder: dict[str, bool] = {}
        for name, source in (files or {}).items():
            self._add(name, source)

    def _add(self, given: str, source: object) -> None:
        name = str(PurePosixPath(given)) if isinstance(given, str) and given else given
        if name != "." and not is_file_name(name):
            raise ValueError(
                f"files: {given!r:.200} must be a relative name that stays inside the working "
                "folder, such as 'data/rows.csv'"
            )
        if isinstance(source, bytes | bytearray | memoryview):
            self._claim(name, memoryview(source).nbytes)
            self._queue(name, bytes(source))
        elif isinstance(source, str | os.PathLike):
            try:
                if not self._copy_tree(name, os.path.normpath(source)):
                    raise ValueError(
                        "it is a link or a special file, and those are never followed; "
                        "for a link, pass the resolved path"
                    )
            except (OSError, ValueError) as error:
                hint = ". A str is a path; encode text to bytes" * isinstance(source, str)
                cause = error.strerror if isinstance(error, OSError) else error
                raise ValueError(f"files[{given!r}]: {source!r:.200}: {cause}{hint}") from None
        else:
            raise TypeError(
                f"files[{given!r}] must be bytes or a path, not {type(source).__name__}"
            )

    def _copy_tree(self, name: str, path: str) -> bool:
        """Copy a file or a folder. Return false for anything else."""
        trail: list[_OpenFolder] = []  # not recursion, which a deep folder would exhaust
        try:
            is_copied = self._copy(name, path, None, trail)
            while trail:
                prefix, folder, entries = trail[-1]
                if (entry := next(entries, None)) is None:
                    os.close(trail.pop().descriptor)
                elif not is_file_name(inner := prefix + entry):
                    self.skipped.add(inner, "not sent: its name is too long, or is not UTF-8")
                elif not self._copy(inner, entry, folder, trail):
                    self.skipped.add(inner, "not sent: it is a link or a special file")
            return is_copied
        finally:
            for unfinished in trail:
                os.close(unfinished.descriptor)

    def _copy(self, name: str, path: str, folder: int | None, trail: list[_OpenFolder]) -> bool:
        """Copy a file, or add a folder to `trail`. Return false for anything else."""
        status = os.stat(path, dir_fd=folder, follow_symlinks=False)
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return False
        opened = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            if stat.S_ISREG(status.st_mode):
                self._claim(name, status.st_size)
                with open(opened, "rb", closefd=False) as file:
                    data = file.read(status.st_size)
                self._queue(name, data, mode=0o755 if status.st_mode & stat.S_IXUSR else 0o644)
                return True
            if name != ".":
                self._claim(name, None)
                self._queue(name, None)
            entries = iter(sorted(os.listdir(opened)))
            trail.append(_OpenFolder("" if name == "." else f"{name}/", os.dup(opened), entries))
            return True
        finally:
            os.close(opened)

    def _claim(self, name: str, size: int | None) -> None:
        """Check the name and the size, before anything is read. A folder has no size."""
        parents = [name.rpartition("/")[0]]
        while parents[-1] and parents[-1] not in self._is_folder:  # whose own parents are known
            parents.append(parents[-1].rpartition("/")[0])
        for path, is_folder in [*((parent, True) for parent in parents), (name, size is None)]:
            if path == "." and not is_folder:
                raise ValueError("files: only a folder can be given the name '.'")
            if path in self._is_folder and not (is_folder and self._is_folder[path]):
                raise ValueError(f"files: the name {path!r} is used twice")
            self._is_folder[path] = is_folder
        self._total_bytes += size or 0
        for problem, used, limit, remedy in (
            (f"the file {name!r} is", size or 0, self._limits.message_bytes, "message_bytes"),
            ("the files are", self._total_bytes, self._limits.disk_bytes, "disk_bytes"),
        ):
            if used > limit:
                raise OverLimitError(too_large(problem, remedy, limit))
        if len(self.messages) >= MAX_GIVEN_FILES:
            raise OverLimitError(
                f"there are over {MAX_GIVEN_FILES} files; send them as one archive"
            )

    def _queue(self, name: str, data: bytes | None, *, mode: int = 0o644) -> None:
        body = encode_pieces({"name": name, "data": data, "mode": mode})
        self.messages.append(message_pieces(MessageKind.FILE, body))


def too_large(subject: str, name: str, limit: int) -> str:
    return f"{subject} over the limit of {limit} bytes; send less, or raise {name}"
