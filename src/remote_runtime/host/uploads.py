"""The files that a run is given, copied from the caller's bytes and paths."""

import os
import stat
from collections.abc import Mapping
from pathlib import PurePosixPath

from remote_runtime.limits import Limits
from remote_runtime.protocol.messages import MessageKind, message_pieces
from remote_runtime.protocol.names import MAX_FILES, is_file_name
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.values import encode_pieces, well_formed

Files = Mapping[str, bytes | bytearray | memoryview | str | os.PathLike[str]]


class OverLimitError(Exception):
    """What a run was given is too large."""


class InputFiles:
    """Raises `TypeError` or `ValueError` for misuse, and `OverLimitError` for too much."""

    def __init__(self, files: Files | None, limits: Limits) -> None:
        self.messages: list[list[Piece]] = []
        self.skipped: dict[str, str] = {}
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
                if not self._copy(name, os.path.normpath(source), None):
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

    def _copy(self, name: str, path: str, folder: int | None) -> bool:
        """Copy a file or a folder. Return false for anything else."""
        status = os.stat(path, dir_fd=folder, follow_symlinks=False)
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return False
        opened = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            if stat.S_ISDIR(status.st_mode):
                self._copy_folder(name, opened)
            else:
                self._claim(name, status.st_size)
                with open(opened, "rb", closefd=False) as file:
                    data = file.read(status.st_size)
                self._queue(name, data, executable=bool(status.st_mode & stat.S_IXUSR))
        finally:
            os.close(opened)
        return True

    def _copy_folder(self, name: str, folder: int) -> None:
        if name != ".":
            self._claim(name, None)
            self._queue(name, None)
        for entry in sorted(os.listdir(folder)):
            inner = entry if name == "." else f"{name}/{entry}"
            if not is_file_name(inner):
                self.skipped[well_formed(inner)] = "not sent: its name is too long, or is not UTF-8"
            elif not self._copy(inner, entry, folder):
                self.skipped[inner] = "not sent: it is a link or a special file"

    def _claim(self, name: str, size: int | None) -> None:
        """Check the name and the size, before anything is read. A folder has no size."""
        parents = [str(parent) for parent in PurePosixPath(name).parents]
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
        if len(self.messages) >= MAX_FILES:
            raise OverLimitError(f"there are over {MAX_FILES} files; send them as one archive")

    def _queue(self, name: str, data: bytes | None, *, executable: bool = False) -> None:
        body = encode_pieces({"name": name, "data": data, "executable": executable})
        self.messages.append(message_pieces(MessageKind.FILE, body))


def too_large(subject: str, name: str, limit: int) -> str:
    return f"{subject} over the limit of {limit} bytes; send less, or raise {name}"
