"""Archives of installed packages, built once and shared by every process that uses the folder.

    environments/IDENTITY/    an archive, and `about.json`. Its mtime is when it was last used.
    builds/LOCK-RANDOM/       a build's scratch space, with uv's and npm's downloads.
    locks/LOCK                held for as long as a build lasts.
    locks/LOCK.failure        why the last build failed, for those who were waiting for it.

IDENTITY is a hash of the requirements, the platform and the index settings. LOCK is its first few
digits, so that the locks are bounded in number and never need to be removed.

An environment arrives and leaves by one rename, so readers take no lock. The system releases the
lock of a host that dies, and a build whose lock is free is removed by whoever comes next.
"""

import asyncio
import hashlib
import json
import os
import re
import secrets
import shutil
import stat
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from remote_runtime.packages.archive import pack
from remote_runtime.packages.build import Build, Deadline, InterruptionError, size_of
from remote_runtime.packages.failures import PackageError
from remote_runtime.packages.npm import NpmPackages
from remote_runtime.packages.requirements import Requirements
from remote_runtime.packages.target import Target
from remote_runtime.packages.wheels import Wheels
from remote_runtime.system.privacy import anyone_can_write, is_ours
from remote_runtime.system.sharing import when_not_in_use

_LAYOUT_VERSION = 1
_LOCK_DIGITS = 3
_POLL_SECONDS = 0.05
# On Windows, an environment that is being read cannot be moved, so it waits for the next eviction.
_IN_USE = (PermissionError,) if sys.platform == "win32" else ()


class Built(NamedTuple):
    key: str
    """Hexadecimal, and different for each build, even of the same requirements."""
    archive: BinaryIO
    """An uncompressed tar, which the caller closes. It stays readable if it is evicted."""
    size_bytes: int
    versions: dict[str, str]
    """By name, with `npm:` before npm's."""


class PackageCache:
    def __init__(self, folder: str, max_bytes: int) -> None:
        self._folder = Path(os.path.abspath(folder))
        self._max_bytes = max_bytes

    async def get(self, requirements: Requirements, target: Target, seconds: float) -> Built:
        """Raises `PackageError`. If it is cancelled, its processes have ended when it returns."""
        deadline = Deadline(seconds)
        try:
            return await _on_a_thread(lambda: self._get(requirements, target, deadline), deadline)
        except InterruptionError:
            raise PackageError(
                f"the packages were not installed within {seconds:g} seconds; check that the"
                " index answers, ask for fewer, or allow more time"
            ) from None
        except OSError as error:
            problem = os.strerror(error.errno) if error.errno else type(error).__name__
            raise PackageError(
                f"the packages could not be installed on the host: {problem}; check the package"
                " cache's folder and disk"
            ) from None

    def _get(self, requirements: Requirements, target: Target, deadline: Deadline) -> Built:
        asked_at_ns = time.time_ns()
        parts: list[Wheels | NpmPackages] = []
        if requirements.python:
            parts.append(Wheels(requirements.python, target))
        if requirements.npm:
            parts.append(NpmPackages(requirements.npm, target))
        identity = _hash([_LAYOUT_VERSION, *(part.identity() for part in parts)])
        self._make_folders()
        self._remove_abandoned_builds()
        lock = self._lock(identity)
        while (built := self._find(identity)) is None:
            if not _try_to_take(lock):
                deadline.pause(_POLL_SECONDS)
                continue
            try:
                return self._find(identity) or self._build_unless_just_failed(
                    identity, parts, deadline, asked_at_ns
                )
            finally:
                lock.release()
        return built

    def _make_folders(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        status = self._folder.stat()
        if not is_ours(status) or anyone_can_write(status):
            raise PackageError(
                "another user could change what is in the package cache; the host must give it a"
                " folder of its own"
            )
        if stat.S_IMODE(status.st_mode) != 0o700:
            self._folder.chmod(0o700)
        for name in ("environments", "builds", "locks"):
            (self._folder / name).mkdir(0o700, exist_ok=True)

    def _lock(self, name: str) -> FileLock:
        return FileLock(self._folder / "locks" / name[:_LOCK_DIGITS], mode=0o600)

    def _remove_abandoned_builds(self) -> None:
        for folder in (self._folder / "builds").iterdir():
            if re.fullmatch(r"[0-9a-f]+-[0-9a-f]{16}", folder.name):
                lock = self._lock(folder.name)
                if _try_to_take(lock):
                    shutil.rmtree(folder, ignore_errors=True)
                    lock.release()

    def _find(self, identity: str) -> Built | None:
        return _open(self._folder / "environments" / identity)

    def _build_unless_just_failed(
        self,
        identity: str,
        parts: Sequence[Wheels | NpmPackages],
        deadline: Deadline,
        asked_at_ns: int,
    ) -> Built:
        """If the same build failed while this caller waited, raise its error and do not retry."""
        record = self._folder / "locks" / f"{identity[:_LOCK_DIGITS]}.failure"
        attempt = [identity, self._max_bytes]
        with suppress(OSError, ValueError):
            failed, failed_at_ns, reason = json.loads(record.read_bytes())
            if failed == attempt and asked_at_ns < failed_at_ns <= time.time_ns():
                raise PackageError(reason)
        deadline.check()
        name = f"{identity[:_LOCK_DIGITS]}-{secrets.token_hex(8)}"
        scratch = self._folder.resolve() / "builds" / name
        try:
            return self._build(identity, parts, Build(scratch, deadline, self._max_bytes))
        except PackageError as error:
            with suppress(OSError):
                record.write_text(json.dumps([attempt, time.time_ns(), str(error)]))
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _build(self, identity: str, parts: Sequence[Wheels | NpmPackages], build: Build) -> Built:
        versions: dict[str, str] = {}
        for part in parts:
            versions |= part.install(build)
        key, draft = secrets.token_hex(16), build.folder / "environment"
        draft.mkdir()
        pack(build, draft / f"{key}.tar")
        size_bytes = (draft / f"{key}.tar").stat().st_size
        (draft / "about.json").write_text(json.dumps([key, size_bytes, versions]))
        built = _open(draft)
        if built is None:
            raise PackageError("the package cache was emptied during the installation; try again")
        try:
            place = self._folder / "environments" / identity
            with suppress(FileNotFoundError):
                place.rename(build.folder / "damaged")
            if sys.platform == "win32":  # It will not move a folder in which a file is open.
                built.archive.close()
                when_not_in_use(lambda: draft.rename(place))
                built = built._replace(archive=(place / f"{key}.tar").open("rb"))
            else:
                draft.rename(place)
            self._evict(keep=place, into=build.folder)
        except BaseException:
            built.archive.close()
            raise
        return built

    def _evict(self, keep: Path, into: Path) -> None:
        """Moves the least recently used into a build's folder, to be removed along with it."""
        others = []
        for folder in keep.parent.iterdir():
            if folder != keep and re.fullmatch(r"[0-9a-f]{64}", folder.name):
                with suppress(FileNotFoundError):
                    others.append((folder.stat().st_mtime_ns, folder))
        total_bytes = size_of(keep)
        for _, folder in sorted(others, reverse=True):
            total_bytes += size_of(folder)
            if total_bytes > self._max_bytes:
                with suppress(FileNotFoundError, *_IN_USE):
                    folder.rename(into / folder.name)


def _hash(identity: object) -> str:
    """An index's password is left out, since some change every few hours."""
    text = re.sub(r'://[^\s/"]*@', "://", json.dumps(identity, default=str))
    return hashlib.sha256(text.encode()).hexdigest()


def _try_to_take(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True


def _open(environment: Path) -> Built | None:
    """Marks it as used. Gives `None` if it is not there, or was cut short by a crash."""
    try:
        key, size_bytes, versions = json.loads((environment / "about.json").read_bytes())
        path = environment / f"{key}.tar"
        if path.stat().st_size != size_bytes:
            return None
        os.utime(environment, ns=(time.time_ns(),) * 2)
        return Built(key, path.open("rb"), size_bytes, versions)
    except (FileNotFoundError, ValueError, TypeError):
        return None


async def _on_a_thread(get: Callable[[], Built], deadline: Deadline) -> Built:
    """Run `get` on a new thread, since a build could hold one of the executor's for minutes."""
    outcome: Future[Built] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(get())
        except BaseException as error:
            outcome.set_exception(error)

    def discard(_: object) -> None:
        if outcome.exception() is None:
            outcome.result().archive.close()

    threading.Thread(target=work, name="remote-runtime-packages", daemon=True).start()
    waiting = asyncio.wrap_future(outcome)
    try:
        await asyncio.wait([waiting])
    except asyncio.CancelledError:
        deadline.cancel()
        outcome.add_done_callback(discard)
        with suppress(Exception):
            await waiting  # until its processes have ended
        raise
    return waiting.result()
