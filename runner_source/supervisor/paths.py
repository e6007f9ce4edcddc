"""Finds a path in a working folder, in such a way that nothing can lead out of that folder.

The kernel never follows a link for us. Each folder is opened from the descriptor of the one above,
and each link is read and followed here, so a program that swaps a name meanwhile gains nothing.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from runner_source.walk import OPEN_FOLDER

_MAX_LINKS = 40
_MAX_DEPTH = 512


class Place(NamedTuple):
    folder: int
    name: str
    """An entry of `folder`, which need not exist. It is `.` for the working folder itself."""
    prefix: str
    """The path of `folder` from the working folder, with a closing slash."""


@contextmanager
def find(
    work: str, aliases: Sequence[str], path: str, *, follows_last: bool, creates: bool = False
) -> Iterator[Place]:
    """`aliases` are absolute paths by which programs know `work`. `creates` makes folders."""
    opened = [os.open(work, OPEN_FOLDER)]
    names: list[str] = []
    try:
        parts, links = _parts(path, aliases), 0
        while parts:
            part = parts.pop()
            if part in ("/", ".."):
                if part == ".." and not names:
                    raise _outside()
                for _ in range(len(names) if part == "/" else 1):
                    os.close(opened.pop())
                    names.pop()
            elif (parts or follows_last) and (target := _link_at(part, opened[-1])) is not None:
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                parts += _parts(target, aliases)
            elif not parts:
                yield Place(opened[-1], part, "".join(f"{name}/" for name in names))
                return
            elif len(names) >= _MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
            else:
                with suppress(FileExistsError):
                    if creates:
                        os.mkdir(part, dir_fd=opened[-1])
                opened.append(os.open(part, OPEN_FOLDER, dir_fd=opened[-1]))
                names.append(part)
        yield Place(opened[-1], ".", "".join(f"{name}/" for name in names))
    finally:
        for descriptor in opened:
            os.close(descriptor)


def _parts(path: str, aliases: Sequence[str]) -> list[str]:
    """Last first. `/` stands for a return to the working folder."""
    start = []
    if path.startswith("/"):
        alias = next((each for each in aliases if f"{path}/".startswith(f"{each}/")), None)
        if alias is None:
            raise _outside()
        start, path = ["/"], path[len(alias) :]
    return [*start, *(part for part in path.split("/") if part not in ("", "."))][::-1]


def _link_at(name: str, folder: int) -> str | None:
    with suppress(FileNotFoundError):
        if stat.S_ISLNK(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
            return os.readlink(name, dir_fd=folder)
    return None


def _outside() -> OSError:
    return PermissionError(errno.EACCES, "it leads out of the working folder")
