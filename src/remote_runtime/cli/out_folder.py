"""The `--out` folder, read and written by descriptors, so that no link in it is followed."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import NamedTuple

from remote_runtime.cli.permissions import copy_permissions

IN_THE_WAY = "a link or a special file is in the way"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class File(NamedTuple):
    data: bytes
    mode: int = 0o666
    """A new file gets it under the umask."""
    replaces: os.stat_result | None = None
    """The file whose owner it takes. It then gets its mode exactly."""


class Link(NamedTuple):
    target: str


class OutFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._found: dict[str, os.stat_result | None] = {}

    def find(self, name: str) -> os.stat_result | None:
        """What had this name when it was first asked for. Nothing is found beyond a link."""
        if name not in self._found:
            is_in_folder = True
            for each in paths_to(name):
                if each not in self._found:
                    self._found[each] = None
                    if is_in_folder:
                        with suppress(OSError):  # writing there will say what is wrong
                            self._found[each] = os.lstat(self.path_of(each))
                is_in_folder = is_folder(self._found[each])
        return self._found[name]

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def read(self, name: str) -> File | Link:
        with self._parent_of(name) as (folder, leaf):
            status = os.lstat(leaf, dir_fd=folder)
            if stat.S_ISLNK(status.st_mode):
                return Link(os.readlink(leaf, dir_fd=folder))
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(leaf, flags, dir_fd=folder), "rb") as file:
                return File(file.read(), status.st_mode & 0o777)

    def write(self, name: str, content: File | Link) -> None:
        """It is renamed into place, so a full disk or a hard link cannot spoil an existing file."""
        with self._parent_of(name, create=True) as (folder, leaf):
            draft = draft_name()
            try:
                if isinstance(content, Link):
                    os.symlink(content.target, draft, dir_fd=folder)
                else:
                    self._write_draft(name, content, folder, draft)
                os.replace(draft, leaf, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=folder)
                raise

    def make_folder(self, name: str) -> None:
        with self._parent_of(name, create=True) as (folder, leaf), suppress(FileExistsError):
            os.mkdir(leaf, dir_fd=folder)

    def rename(self, name: str, new_leaf: str) -> None:
        with self._parent_of(name) as (folder, leaf):
            os.replace(leaf, new_leaf, src_dir_fd=folder, dst_dir_fd=folder)

    def remove(self, name: str) -> None:
        with self._parent_of(name) as (folder, leaf):
            os.unlink(leaf, dir_fd=folder)

    def remove_if_empty(self, name: str) -> None:
        with suppress(OSError), self._parent_of(name) as (folder, leaf):
            os.rmdir(leaf, dir_fd=folder)

    def discard_draft(self, name: str) -> None:
        with suppress(OSError), self._parent_of(name) as (folder, leaf):
            if is_folder(os.lstat(leaf, dir_fd=folder)):
                shutil.rmtree(leaf, dir_fd=folder)
            else:
                os.unlink(leaf, dir_fd=folder)

    def _write_draft(self, name: str, content: File, folder: int, draft: str) -> None:
        # A replacement starts private, since whoever opened it early could go on reading it.
        mode = content.mode & 0o777 if content.replaces is None else 0o600
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, mode, dir_fd=folder), "wb") as file:
            file.write(content.data)
            if content.replaces is not None:
                copy_permissions(self.path_of(name), content.replaces, content.mode, file.fileno())

    @contextmanager
    def _parent_of(self, name: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        if not is_plain_name(name):
            raise OSError(errno.EINVAL, "its name leads out of the folder")
        *parents, leaf = name.split("/")
        folder = os.open(self.path, _FOLDER)
        try:
            for parent in parents:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(parent, dir_fd=folder)
                outer, folder = folder, os.open(parent, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                os.close(outer)
            yield folder, leaf
        finally:
            os.close(folder)


def draft_name() -> str:
    return f".remote-runtime-{secrets.token_hex(8)}"


def is_plain_name(name: str) -> bool:
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))


def is_folder(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


def paths_to(name: str) -> list[str]:
    """For `a/b/c`: `a`, `a/b` and `a/b/c`."""
    return list(accumulate(name.split("/"), lambda folder, part: f"{folder}/{part}"))
