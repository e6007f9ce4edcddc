"""A session store in a folder, which the processes of one user can share."""

import errno
import hashlib
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from remote_runtime.store.backend import Backend, Listed, Versioned
from remote_runtime.system.privacy import anyone_can_write, close_to_group, others_can_write
from remote_runtime.system.sharing import when_not_in_use

_LOCK_FILES = 64  # Keys share them, since a lock's file can never safely be removed.
_LOCK_SECONDS = 30
_CREATE_ATTEMPTS = 20


class FolderBackend(Backend):
    """Nothing is made until the first write."""

    def __init__(self, path: str) -> None:
        self._root = Path(path)

    def read(self, key: str) -> Versioned | None:
        [data] = self.read_all([key])
        return None if data is None else Versioned(data, _version_of(data))

    def replace(self, key: str, data: bytes, version: str | None) -> str | None:
        with self._locked(key) as draft:
            current = self.read(key)
            if (current and current.version) != version:
                return None
            _write(draft, data)
            path = self._root / key
            when_not_in_use(lambda: _create(path, draft.replace))
            _flush_folder(path.parent)
        return _version_of(data)

    def delete(self, key: str) -> None:
        with self._locked(key):
            when_not_in_use(partial((self._root / key).unlink, missing_ok=True))
            _flush_folder((self._root / key).parent)
        self._remove_empty_folders([key])

    def read_all(self, keys: Sequence[str]) -> list[bytes | None]:
        self._check_is_private()
        found: list[bytes | None] = []
        for key in keys:
            try:
                found.append(when_not_in_use((self._root / key).read_bytes))
            except FileNotFoundError:
                found.append(None)
        return found

    def write_all(self, objects: Mapping[str, bytes]) -> None:
        self._check_is_private()
        paths = {self._root / key: data for key, data in objects.items()}
        for path, data in paths.items():
            _create(path, partial(_write, data=data))
        for folder in {path.parent for path in paths}:
            _flush_folder(folder)

    def delete_all(self, keys: Sequence[str]) -> None:
        for key in keys:
            when_not_in_use(partial((self._root / key).unlink, missing_ok=True))
        self._remove_empty_folders(keys)

    def list_all(self, prefix: str) -> Iterator[Listed]:
        def raise_unless_gone(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        self._check_is_private()
        for folder, _, names in os.walk(self._root / prefix, onerror=raise_unless_gone):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    yield Listed(path.relative_to(self._root).as_posix(), path.stat().st_mtime)

    def _remove_empty_folders(self, keys: Sequence[str]) -> None:
        for folder in {Path(key).parent for key in keys}:
            with suppress(OSError):  # It stops at the first that is not empty.
                for emptied in (folder, *folder.parents)[:-1]:
                    (self._root / emptied).rmdir()

    @contextmanager
    def _locked(self, key: str) -> Iterator[Path]:
        """Lock the key, and yield a path for a draft. Each lock has one, so crashes leave few."""
        self._check_is_private()
        path = self._root / "locks" / str(zlib.crc32(key.encode()) % _LOCK_FILES)
        _make_folder(path.parent)
        try:
            with FileLock(path, mode=0o600).acquire(_LOCK_SECONDS, poll_interval=0.002):
                yield path.with_suffix(".draft")
        except Timeout:
            raise TimeoutError(errno.ETIMEDOUT, f"another process holds {path}") from None

    def _check_is_private(self) -> None:
        """Whoever can write there can have their code run in any session."""
        with suppress(FileNotFoundError):
            status = self._root.stat()
            if anyone_can_write(status):
                problem = f"anyone can write to {self._root}; give a folder of its own inside it"
                raise PermissionError(errno.EACCES, problem)
            if others_can_write(status):
                with suppress(OSError):  # The volume may be mounted read-only.
                    close_to_group(self._root)


def _create(path: Path, write: Callable[[Path], object]) -> None:
    """It tries again, since another process can remove an empty folder as this one makes it."""
    for tries_left in reversed(range(_CREATE_ATTEMPTS)):
        try:
            _make_folder(path.parent)
            write(path)
            return
        except (FileNotFoundError, FileExistsError):
            if not tries_left:
                raise


def _version_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _make_folder(path: Path) -> None:
    if not path.is_dir() and path != path.parent:  # On Windows, even the drive may be missing.
        _make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        _flush_folder(path.parent)


def _write(path: Path, data: bytes) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _flush_folder(path: Path) -> None:
    """One that another process has emptied and removed needs no flush."""
    if os.name == "posix":
        with suppress(FileNotFoundError):
            folder = os.open(path, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
