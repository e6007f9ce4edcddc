"""Measuring and removing folders that a program may have made as awkward as it could.

The walk holds one descriptor and does not recurse, so no depth defeats it. It follows no link.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

ENTRY_BYTES = 4096
"""The least that an entry counts for, which also bounds the number of entries."""

_FEW_BYTES = 32 * ENTRY_BYTES
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def measure_if_small(path: str) -> int | None:
    """Return the bytes under `path`, if they take less time to deal with than to hand to a thread.

    `None` means that there is more, or something awkward. This goes by names, so a program that is
    still running could mislead it.
    """
    folders, size_bytes = [path], 0
    try:
        for folder in folders:
            if not _is_open_folder(os.lstat(folder).st_mode):
                return None
            with os.scandir(folder) as entries:
                for entry in entries:
                    size_bytes += ENTRY_BYTES
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif (status := entry.stat(follow_symlinks=False)).st_nlink == 1:
                        size_bytes += _extra_bytes(status)
                    else:
                        return None
                    if size_bytes > _FEW_BYTES:
                        return None
    except OSError:
        return None
    return size_bytes


def measure(path: str) -> int:
    """Return the bytes under `path`."""
    sizes: dict[tuple[int, int], int] = {}
    entries = 0
    with suppress(OSError):  # it is changing under us; the next look will see the rest
        for _, _, _, status in walk(path):
            entries += 1
            sizes[status.st_dev, status.st_ino] = _extra_bytes(status)
    return entries * ENTRY_BYTES + sum(sizes.values())


def remove(path: str, kept_folder: str | None = None) -> int:
    """Remove what can be removed of `path`, and return the bytes that it held.

    If `path` holds a folder with the name `kept_folder`, that one stays, with its contents.
    """
    total = 0
    with suppress(OSError):
        for parents, folder, name, status in walk(path):
            is_folder = stat.S_ISDIR(status.st_mode)
            if (parents[0] if parents else is_folder and name) == kept_folder:
                continue
            # Of several links to one file, the last is charged for the contents.
            total += ENTRY_BYTES + (_extra_bytes(status) if status.st_nlink <= 1 else 0)
            with suppress(OSError):
                (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)
        os.rmdir(path)
    return total


def _is_open_folder(mode: int) -> bool:
    return stat.S_ISDIR(mode) and mode & stat.S_IRWXU == stat.S_IRWXU


def _extra_bytes(status: os.stat_result) -> int:
    return max(0, status.st_blocks * 512 - ENTRY_BYTES) if stat.S_ISREG(status.st_mode) else 0


def walk(path: str) -> Iterator[tuple[list[str], int, str, os.stat_result]]:
    """Yield the names above each entry, its open folder, its name and its status.

    A folder comes after its contents.
    """
    parents: list[str] = []
    here = _enter(path, None)
    try:
        trail = [(os.listdir(here), os.fstat(here))]
        while True:
            names, folder_status = trail[-1]
            if names:
                name = names.pop()
                try:
                    status = os.stat(name, dir_fd=here, follow_symlinks=False)
                    inner = _enter(name, here) if stat.S_ISDIR(status.st_mode) else None
                except OSError:
                    continue
                if inner is None:
                    yield parents, here, name, status
                else:
                    os.close(here)
                    here = inner
                    trail.append((os.listdir(here), os.fstat(here)))
                    parents.append(name)
            elif len(trail) == 1:
                return
            else:
                trail.pop()
                inner, here = here, os.open("..", _OPEN_FOLDER, dir_fd=here)
                os.close(inner)
                if not os.path.samestat(os.fstat(here), trail[-1][1]):
                    return  # the folder was moved, so ".." led somewhere else
                name = parents.pop()
                yield parents, here, name, folder_status
    finally:
        os.close(here)


def _enter(name: str, folder: int | None) -> int:
    """Open a folder, giving its owner back any access that was taken away."""
    try:
        opened = os.open(name, _OPEN_FOLDER, dir_fd=folder)
    except PermissionError:
        if hasattr(os, "O_PATH"):
            handle = os.open(name, os.O_PATH | _OPEN_FOLDER, dir_fd=folder)
            try:
                os.chmod(f"/proc/self/fd/{handle}", stat.S_IRWXU)
            finally:
                os.close(handle)
        else:
            os.chmod(name, stat.S_IRWXU, dir_fd=folder, follow_symlinks=False)
        opened = os.open(name, _OPEN_FOLDER, dir_fd=folder)
    with suppress(OSError):
        mode = stat.S_IMODE(os.fstat(opened).st_mode)
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(opened, mode | stat.S_IRWXU)
    return opened
