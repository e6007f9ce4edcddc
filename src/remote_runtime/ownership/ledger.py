"""The record of every sandbox that may exist, shared by all of a user's processes.

A row is written before its sandbox is created, and goes only when its removal is confirmed. Its
owner holds a lock on a file of the same name, so a free lock proves that the owner has gone.
"""

import json
import os
import re
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from remote_runtime.paths import default_state_folder
from remote_runtime.system.locks import try_lock
from remote_runtime.system.privacy import close_to_group, is_ours, others_can_write
from remote_runtime.system.sharing import when_not_in_use

State = Literal["creating", "unconfirmed", "live", "removing"]

_VERSION = 1
_SCHEMA = """
CREATE TABLE sandboxes (
    name TEXT PRIMARY KEY,
    provider TEXT NOT NULL,
    options TEXT NOT NULL,
    state TEXT NOT NULL,
    owner_pid INTEGER NOT NULL,
    created_at REAL NOT NULL,
    may_appear_until REAL NOT NULL,
    problem TEXT
)
"""
_BUSY_SECONDS = 30
_LOOK_SECONDS = 0.05
_NAME = re.compile(r"remote-runtime-[a-z0-9-]+")


class LedgerError(Exception):
    """The ledger cannot be used. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Row:
    name: str
    provider: str
    options: Mapping[str, Any]
    state: State
    """`unconfirmed`: its create failed with no clear answer."""
    owner_pid: int
    """For people to read. It is never taken as proof, nor signalled."""
    created_at: float
    may_appear_until: float
    problem: str | None = None
    """Why the last removal failed."""


class Lock:
    """Held by whoever is answerable for a row."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        _open_locks.add(self)

    def try_to_take(self) -> bool:
        return self._descriptor is not None and try_lock(self._descriptor)

    def release(self) -> None:
        # Closing, not unlocking, so that a forked child lets go without unlocking its parent.
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
            if sys.platform == "win32":
                # Windows removes no file that is open. So this one could not go with its row, and
                # it cannot be taken now from another process that has it.
                with suppress(OSError):
                    self._path.unlink()


class Ledger:
    """Each method blocks, and raises only `LedgerError`."""

    def __init__(
        self, folder: str | os.PathLike[str] | None, busy_seconds: float = _BUSY_SECONDS
    ) -> None:
        """`busy_seconds`: how long to wait for another process that has the ledger locked."""
        self.busy_seconds = busy_seconds
        self.folder = Path(default_state_folder() if folder is None else folder).absolute()
        self._path = self.folder / "ledger.sqlite3"
        self._locks = self.folder / "locks"

    def add(self, row: Row) -> Lock:
        with self._translated():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._check_owner()
            if not self._path.exists():
                # Never opened by us once it exists: closing it would drop SQLite's own locks.
                with suppress(FileExistsError):
                    os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        lock = self.try_lock(row.name)
        if lock is None:
            raise LedgerError(f"{row.name} is in the ledger already")
        try:
            values = tuple({**vars(row), "options": json.dumps(dict(row.options))}.values())
            self._execute("INSERT INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
        except BaseException:
            with suppress(OSError):
                self._lock_path(row.name).unlink()
            lock.release()
            raise
        return lock

    def rows(self) -> list[Row]:
        found = self._execute("SELECT * FROM sandboxes ORDER BY created_at")
        with self._translated():
            rows = [
                Row(name, who, json.loads(options), *rest) for name, who, options, *rest in found
            ]
        # Names reach providers' commands and paths, so only those that we could have made count.
        return [row for row in rows if _NAME.fullmatch(row.name)]

    def row(self, name: str) -> Row | None:
        return next((row for row in self.rows() if row.name == name), None)

    def update(self, row: Row) -> None:
        self._execute(
            "UPDATE sandboxes SET state = ?, may_appear_until = ?, problem = ? WHERE name = ?",
            (row.state, row.may_appear_until, row.problem, row.name),
        )

    def delete(self, name: str) -> None:
        self._execute("DELETE FROM sandboxes WHERE name = ?", (name,))
        with suppress(OSError):
            self._lock_path(name).unlink()

    def drop_finished(self) -> None:
        """Forget dead hosts' local sandboxes that their runners have removed."""
        for row in self.rows():
            folder = row.options.get("folder") if row.provider in ("local", "unconfined") else None
            if folder and not self.is_owned(row.name):
                with self._translated():
                    if not Path(folder, row.name).exists():
                        self.delete(row.name)

    def try_lock(self, name: str) -> Lock | None:
        """Become answerable for a row, unless someone alive is."""
        with self._translated():
            self._locks.mkdir(mode=0o700, exist_ok=True)
            with _no_fork:  # or a child could keep a descriptor that it does not know to close
                lock = when_not_in_use(lambda: Lock(self._lock_path(name)))
            # `is_owned` holds it for an instant too, which must not pass for an owner.
            for pause in (0, 0.01, 0.05):
                time.sleep(pause)
                if lock.try_to_take():
                    return lock
            lock.release()
            return None

    def is_owned(self, name: str) -> bool:
        with self._translated():
            try:
                with _no_fork, when_not_in_use(lambda: self._lock_path(name).open("rb")) as file:
                    return not try_lock(file.fileno(), is_shared=True)
            except FileNotFoundError:
                return False

    def _lock_path(self, name: str) -> Path:
        return self._locks / name

    def _check_owner(self) -> None:
        # Whoever can write the ledger chooses the commands that `gc` and the guardian run.
        # SQLite would play a journal back into it, so that counts as a part of it.
        files = (self._path, self._path.with_name(f"{self._path.name}-journal"))
        for path in (self.folder, *files):
            with suppress(FileNotFoundError):
                status = when_not_in_use(path.stat)
                if path in files and others_can_write(status):
                    close_to_group(path)
                    status = path.stat()
                    with suppress(FileNotFoundError):
                        close_to_group(self._locks)
                is_open = path in files and others_can_write(status)
                if is_open or not (is_ours(status) or status.st_uid == 0):
                    raise PermissionError(f"{path} belongs to another user, or others can write it")

    def _execute(self, statement: str, values: tuple[object, ...] = ()) -> list[Any]:
        with self._translated():
            self._check_owner()
            if not self._path.exists():
                return []
            deadline = time.monotonic() + self.busy_seconds
            while time.monotonic() < deadline:
                # Many short waits, not one long one, so that a fork is never held up for long.
                try:
                    with _no_fork, closing(self._connect()) as db:
                        self._bring_up_to_date(db)
                        return db.execute(statement, values).fetchall()
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                        raise
                time.sleep(_LOOK_SECONDS)
        raise LedgerError(
            f"the ledger {self._path} is locked by another process, perhaps one that was stopped "
            "as it wrote; resume or end that process, or set REMOTE_RUNTIME_STATE_DIR to another "
            "folder"
        )

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, _LOOK_SECONDS / 5, isolation_level=None)

    def _bring_up_to_date(self, db: sqlite3.Connection) -> None:
        def version() -> int:
            return int(db.execute("PRAGMA user_version").fetchone()[0])

        if version() == 0:
            db.execute("BEGIN IMMEDIATE")
            if version() == 0:  # no other process got there first
                db.execute(_SCHEMA)
                db.execute(f"PRAGMA user_version = {_VERSION}")
            db.execute("COMMIT")
        if version() != _VERSION:
            raise LedgerError(
                f"the ledger {self._path} has format {version()}, from a later release; upgrade "
                "remote-runtime, or set REMOTE_RUNTIME_STATE_DIR to another folder"
            )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise LedgerError(
                f"the ledger in {self.folder} cannot be used: {error}; make that folder yours and "
                "writable, or set REMOTE_RUNTIME_STATE_DIR to one that is"
            ) from None
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise LedgerError(
                f"the ledger {self._path} is damaged: {error}; move it aside, and look for "
                "leftover sandboxes, whose names start with remote-runtime-"
            ) from None


_open_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


# SQLite keeps the state of its locks in memory, and a child would take the parent's for its own.
_no_fork = threading.Lock()


def _let_go_after_fork() -> None:
    _no_fork.release()
    for lock in list(_open_locks):
        lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_let_go_after_fork
    )
