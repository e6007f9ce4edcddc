"""A mount namespace for one run: its folder is `/tmp`, and everything else is read-only."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from runner_source import kernel_files, linux
from runner_source.linux import AT_FDCWD

TEMPORARY = "/tmp"
OWN_FOLDERS = (TEMPORARY, "/dev/shm")
"""Where a run sees its own folder."""
PACKAGES = f"{TEMPORARY}/.packages"

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR = 442  # the same on every machine
_AT_RECURSIVE = 0x8000
_READ_ONLY = 1


class Substitute(NamedTuple):
    """A file of ours that a run sees in the place of one of the system's."""

    path: str
    source: str
    status: os.stat_result
    """That of `source`, which a run's mounts hide."""

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self.path), self.status)
        except OSError:
            return False


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def covered(paths: Iterable[str]) -> list[str]:
    return sorted(path for path in paths if any(is_within(path, own) for own in OWN_FOLDERS))


def become_own_user() -> None:
    """Enter a new user namespace, in which this process may make the others."""
    user, group = os.geteuid(), os.getegid()
    linux.call("unshare", _CLONE_NEWUSER)
    kernel_files.write("/proc/self/setgroups", b"deny")
    kernel_files.write("/proc/self/uid_map", b"%d %d 1" % (user, user))
    kernel_files.write("/proc/self/gid_map", b"%d %d 1" % (group, group))


def are_allowed() -> bool:
    """Ubuntu lets a user namespace be made, and then refuses all that it is for."""

    def attempt() -> None:
        become_own_user()
        linux.call("unshare", _CLONE_NEWNS)
        _set_attributes("/", 0, add=_READ_ONLY)

    return linux.works_in_a_fork(attempt)


def enter(
    run_folder: str,
    kept_in_view: list[str],
    substitutes: Iterable[Substitute],
    packages: str | None,
) -> None:
    """Hide the folders of other runs, and all else under `OWN_FOLDERS` but `kept_in_view`."""
    linux.call("unshare", _CLONE_NEWNS)
    linux.call("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None)

    for substitute in substitutes:
        if not substitute.is_in_place():
            with suppress(OSError):  # A run is better off without it than without this wall.
                ours, theirs = os.fsencode(substitute.source), os.fsencode(substitute.path)
                linux.call("mount", ours, theirs, None, _MS_BIND, None)

    own = [path for path in OWN_FOLDERS if os.path.isdir(path)]
    kept = [(path, os.open(path, os.O_PATH)) for path in kept_in_view if os.path.exists(path)]
    if packages is not None:
        kept.append((PACKAGES, os.open(packages, os.O_PATH)))
    source = os.open(run_folder, os.O_PATH)
    for target in own:
        _bind(source, target)
    os.close(source)
    for path, source in kept:
        with suppress(NotADirectoryError), _mount_point(path, source) as point:
            _bind(source, f"/proc/self/fd/{point}")
        os.close(source)
    sandbox_folder = os.path.dirname(run_folder)
    if os.path.isdir(sandbox_folder):
        linux.call("mount", b"none", os.fsencode(sandbox_folder), b"tmpfs", 0, None)

    _set_attributes("/", _AT_RECURSIVE, add=_READ_ONLY)
    for target in own:
        _set_attributes(target, 0, remove=_READ_ONLY)


@contextmanager
def _mount_point(path: str, source: int) -> Iterator[int]:
    """Make it, and follow no link: a session's other interpreters can write here already."""
    own = next(folder for folder in OWN_FOLDERS if is_within(path, folder))
    parts = list(filter(None, path.removeprefix(own).split("/")))
    is_folder = True
    with ExitStack() as opened:
        opened.callback(os.close, here := os.open(own, os.O_PATH))
        for number, part in enumerate(parts, 1):
            is_folder = number < len(parts) or stat.S_ISDIR(os.fstat(source).st_mode)
            with suppress(FileExistsError):
                (os.mkdir if is_folder else os.mknod)(part, dir_fd=here)
            flags = os.O_PATH | os.O_NOFOLLOW | (os.O_DIRECTORY if is_folder else 0)
            opened.callback(os.close, here := os.open(part, flags, dir_fd=here))
        if stat.S_IFMT(os.fstat(here).st_mode) in (stat.S_IFLNK, stat.S_IFDIR) and not is_folder:
            raise NotADirectoryError
        yield here


def _bind(source: int, target: str) -> None:
    origin = b"/proc/self/fd/%d" % source
    linux.call("mount", origin, os.fsencode(target), None, _MS_BIND | _MS_REC, None)


def _set_attributes(path: str, flags: int, *, add: int = 0, remove: int = 0) -> None:
    change = struct.pack("QQQQ", add, remove, 0, 0)
    linux.call("syscall", _MOUNT_SETATTR, AT_FDCWD, os.fsencode(path), flags, change, len(change))
