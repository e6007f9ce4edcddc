"""Working inside a folder without following any link in it.

Linux and macOS name a file by its folder's descriptor, so nothing that happens meanwhile can lead
elsewhere. Windows has no such calls. There each name is checked just before it is used, which
stops a link that is already in place, but not one that another process makes at that very moment.
"""

import errno
import os
import shutil
import stat
import sys
from typing import BinaryIO, Self

if sys.platform == "win32":
    _READ = os.O_RDONLY | os.O_BINARY
    _CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_BINARY
else:
    _READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # A FIFO would wait for its other end.
    _CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

_NAME_SURROGATE_BIT = 0x20000000  # the bit of a reparse tag that links and junctions have


def status_of(path: str | os.PathLike[str], folder: int | None = None) -> os.stat_result:
    """As `os.lstat`, except that a Windows junction is a link, and not a folder."""
    status = os.lstat(path, dir_fd=folder)
    if sys.platform == "win32" and status.st_reparse_tag & _NAME_SURROGATE_BIT:
        times = ("st_atime", "st_mtime", "st_ctime", "st_atime_ns", "st_mtime_ns", "st_ctime_ns")
        fields = (stat.S_IFLNK | stat.S_IMODE(status.st_mode), *status[1:])
        return os.stat_result(fields, {name: getattr(status, name) for name in times})
    return status


def open_file(path: str | os.PathLike[str], folder: int | None = None) -> BinaryIO:
    """Open it for reading, unless it is a link."""
    if sys.platform == "win32":
        _refuse_link(path)
    return open(path, "rb", opener=lambda *_: os.open(path, _READ, dir_fd=folder))


class OpenFolder:
    """Each `leaf` is one name, with no separator in it."""

    def __init__(self, path: str, *, may_be_link: bool = False, inside: Self | None = None) -> None:
        self._descriptor: int | None = None
        self._path = ""  # It is needed only where there is no descriptor.
        if sys.platform == "win32":
            self._path = os.path.join(inside._path, path) if inside else path
            if not may_be_link:
                _refuse_link(self._path)
            if not stat.S_ISDIR(os.stat(self._path).st_mode):
                raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), self._path)
        else:
            flags = os.O_RDONLY | os.O_DIRECTORY | (0 if may_be_link else os.O_NOFOLLOW)
            self._descriptor = os.open(path, flags, dir_fd=inside._descriptor if inside else None)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def leaves(self) -> list[str]:
        return os.listdir(self._path if self._descriptor is None else self._descriptor)

    def status_of(self, leaf: str) -> os.stat_result:
        return status_of(self._at(leaf), self._descriptor)

    def target_of(self, leaf: str) -> str:
        """Where a link leads, spelled as in a sandbox: with slashes, and one first if absolute."""
        target = os.readlink(self._at(leaf), dir_fd=self._descriptor)
        if sys.platform == "win32":
            return "/" * bool(os.path.splitdrive(target)[0]) + target.replace("\\", "/")
        return target

    def open_file(self, leaf: str) -> BinaryIO:
        return open_file(self._at(leaf), self._descriptor)

    def create_file(self, leaf: str, mode: int) -> BinaryIO:
        return open(os.open(self._at(leaf), _CREATE, mode, dir_fd=self._descriptor), "wb")

    def make_link(self, leaf: str, target: str) -> None:
        os.symlink(target, self._at(leaf), dir_fd=self._descriptor)

    def make_folder(self, leaf: str) -> None:
        os.mkdir(self._at(leaf), dir_fd=self._descriptor)

    def rename(self, leaf: str, new_leaf: str) -> None:
        here = self._descriptor
        os.replace(self._at(leaf), self._at(new_leaf), src_dir_fd=here, dst_dir_fd=here)

    def remove_file(self, leaf: str) -> None:
        os.unlink(self._at(leaf), dir_fd=self._descriptor)

    def remove_empty_folder(self, leaf: str) -> None:
        if sys.platform == "win32":
            _refuse_link(self._at(leaf))  # It would remove a junction, whatever that leads to.
        os.rmdir(self._at(leaf), dir_fd=self._descriptor)

    def remove_tree(self, leaf: str) -> None:
        shutil.rmtree(self._at(leaf), dir_fd=self._descriptor)

    def _at(self, leaf: str) -> str:
        return os.path.join(self._path, leaf) if self._path else leaf


def _refuse_link(path: str | os.PathLike[str]) -> None:
    if stat.S_ISLNK(status_of(path).st_mode):
        raise OSError(errno.ELOOP, "it is a link", os.fspath(path))
