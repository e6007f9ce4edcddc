"""The files that the command sent in, recorded before the run, since a result can lie."""

import filecmp
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from remote_runtime import Folder

_MOST_NAMES = 250_000  # more than a run can be given


class SentFiles:
    def __init__(self, paths: Mapping[str, Path], files: Mapping[str, Path | Folder]) -> None:
        self._originals: dict[str, tuple[str, os.stat_result]] = {}
        self._filtered: dict[str, Path] = {}
        for given, path in paths.items():
            name, source = str(PurePosixPath(given)), files[given]
            prefix = "" if name == "." else f"{name}/"
            if isinstance(source, Folder):
                self._filtered[prefix] = path
            with suppress(OSError):  # the runtime will say what cannot be read
                if not path.is_dir():
                    self._originals[name] = str(path), os.lstat(path)
                    continue
                folder = source if isinstance(source, Folder) else Folder(path)
                for inner in islice(folder.names(), _MOST_NAMES):
                    original = os.path.join(path, inner)
                    self._originals.setdefault(prefix + inner, (original, os.lstat(original)))

    def __contains__(self, name: str) -> bool:
        return name in self._originals

    def has_new_mode(self, name: str, mode: int) -> bool:
        """Whether the program changed the mode of its copy, which its owner could always edit."""
        if name not in self._originals:
            return False
        status = self._originals[name][1]
        return stat.S_ISREG(status.st_mode) and mode != status.st_mode & 0o777 | 0o600

    def is_same(self, name: str, path: str, status: os.stat_result) -> bool:
        """Whether what is at `path` is what was sent as `name`, or a copy of it."""
        if name not in self._originals:
            return False
        original, then = self._originals[name]
        if _version(status) == _version(then):
            return True
        with suppress(OSError):
            if _version(os.lstat(original)) != _version(then):
                return False
            if stat.S_ISLNK(then.st_mode):
                return os.readlink(original) == os.readlink(path)
            return stat.S_ISREG(status.st_mode) and filecmp.cmp(original, path, shallow=False)
        return False

    def was_left_out(self, name: str, status: os.stat_result) -> bool:
        """Whether this is a file that `--gitignore` or `--exclude` kept from the program."""
        for prefix, folder in self._filtered.items():
            if name.startswith(prefix) and name not in self._originals:
                with suppress(OSError):
                    if os.path.samestat(status, os.lstat(folder / name.removeprefix(prefix))):
                        return True
        return False


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
