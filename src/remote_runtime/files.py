"""A session's working folder, as the host sees it."""

import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from remote_runtime.host.codec import in_slices
from remote_runtime.limits import max_decoded_bytes
from remote_runtime.protocol.large_values import LargeValue
from remote_runtime.protocol.values import MalformedValueError, TooLargeError

if TYPE_CHECKING:
    from remote_runtime.host.workspace import Workspace

FileName = str | os.PathLike[str]
Content = str | bytes | bytearray | memoryview

_MAX_PATH_CHARS = 4096


@dataclass(frozen=True, slots=True)
class FileEntry:
    """One thing in a folder. A link is described as itself, and not as what it leads to."""

    name: str
    kind: Literal["file", "folder", "link", "other"]
    size: int
    """A file's length in bytes, and otherwise 0."""


class SessionFiles:
    """`session.files`. Paths are relative to the working folder, and none can lead out of it.

    Each method raises the `OSError` that the same operation would raise on the host.
    """

    def __init__(self, workspace: Callable[[], "Workspace"]) -> None:
        self._workspace = workspace

    async def read(self, path: FileName) -> bytes:
        return await self._workspace().ask("read", _checked(path))

    async def write(self, path: FileName, data: Content) -> None:
        """Replace or create a file, and the folders above it. Text is written as UTF-8."""
        if not isinstance(data, Content):
            raise TypeError(f"data must be text or bytes, not {type(data).__name__}")
        workspace, name = self._workspace(), _checked(path)
        if name.endswith(("/", "/.")):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), name)
        content = data.encode() if isinstance(data, str) else bytes(data)
        if len(content) > (limit := workspace.limits.message_bytes):
            raise OSError(
                errno.EFBIG, f"it is over the limit of {limit} bytes (message_bytes)", name
            )
        await workspace.ask("write", name, content)

    async def list(self, path: FileName = ".") -> list[FileEntry]:
        """The entries of one folder, in order of name."""
        workspace, name = self._workspace(), _checked(path)
        reply = LargeValue(await workspace.ask("list", name))
        try:
            await in_slices(reply.measure(max_decoded_bytes(workspace.limits)))
            return [*map(_as_entry, await in_slices(reply.decode()))]
        except TooLargeError:
            raise OSError(errno.EFBIG, "it has too many entries (decoded_bytes)", name) from None
        except (MalformedValueError, TypeError):
            raise OSError(errno.EPROTO, "the sandbox's list is malformed", name) from None

    async def remove(self, path: FileName) -> None:
        """Remove a file, a link, or a folder with all that is in it."""
        if (name := _checked(path)).endswith("/."):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), name)
        await self._workspace().ask("remove", name)


def _checked(path: FileName) -> str:
    if isinstance(path, Path):  # On Windows it would be spelled with backslashes.
        path = path.as_posix()
    if not isinstance(name := os.fspath(path), str):
        raise TypeError("path must be a str or a Path, not bytes")
    if "\0" in name:
        raise ValueError("path must not hold a NUL")
    if len(name) > _MAX_PATH_CHARS:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), f"{name:.200}")
    return name


def _as_entry(fields: object) -> FileEntry:
    match fields:
        case [str(name), "file" | "folder" | "link" | "other" as kind, int(size)] if (
            "/" not in name and name not in ("", ".", "..")
        ):
            return FileEntry(name, kind, size)
    raise MalformedValueError
