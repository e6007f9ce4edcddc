"""A host's hold on one sandbox: its row, the lock that proves the host alive, and the guardian."""

import functools
import logging
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from remote_runtime.ownership.guard import guard
from remote_runtime.ownership.ledger import Ledger, LedgerError, Lock, Row
from remote_runtime.ownership.removal import LATE_SECONDS
from remote_runtime.providers.seam import Locator, SandboxSpec

_LATER_BUSY_SECONDS = 5


class Claim:
    """Its methods block, so they belong on a thread."""

    def __init__(
        self, state_dir: str | None, provider: str, spec: SandboxSpec, locator: Locator
    ) -> None:
        self._is_optional = state_dir is None and not locator.outlives_host
        # Less than the whole of the set-up, so that it is the ledger that says what is wrong.
        self._ledger = Ledger(state_dir, spec.setup_seconds * (0.05 if self._is_optional else 0.8))
        self._locator = locator
        self._lock: Lock | None = None
        now = time.time()
        self._row = Row(
            name=spec.name,
            provider=provider,
            options=locator.options,
            state="creating" if locator.outlives_host else "live",
            owner_pid=os.getpid(),
            created_at=now,
            may_appear_until=now + spec.setup_seconds + LATE_SECONDS,
        )

    def record(self) -> None:
        """Call before creating. If this raises, nothing may be created."""
        try:
            if self._locator.outlives_host:
                guard.watch(self._row.name, self._ledger.folder, self._locator.secrets)
            self._lock = self._ledger.add(self._row)
            # From here on a row that is out of date does no harm, so a lock is not waited out.
            self._ledger.busy_seconds = _LATER_BUSY_SECONDS
            with suppress(LedgerError):
                _tidy_once(self._ledger.folder, os.getpid())
        except LedgerError as error:
            guard.forget(self._row.name)
            # A local sandbox cleans up after itself, so a read-only home need not stop it.
            if not self._is_optional:
                raise
            _warn_once(f"Local sandboxes are not being recorded: {error}")

    def confirm(self) -> None:
        if self._row.state == "creating":
            self._save(replace(self._row, state="live"))

    def release(self) -> None:
        """The sandbox is gone for good."""
        if self._lock is not None:
            try:
                self._ledger.delete(self._row.name)
            except LedgerError as error:
                _warn_once(f"A removed sandbox is still recorded: {error}")
            self._lock.release()
        guard.forget(self._row.name)

    def hand_over(self, problem: str | None, *, may_appear: bool) -> None:
        """Leave to the guardian a sandbox that would not go, or that may yet come."""
        if self._lock is None:
            return
        row = replace(self._row, state="removing", problem=problem)
        if may_appear:
            until = max(row.may_appear_until, time.time() + LATE_SECONDS)
            row = replace(row, state="unconfirmed", may_appear_until=until)
        self._save(row)
        self._lock.release()
        guard.hand_over(row.name)

    def _save(self, row: Row) -> None:
        self._row = row
        with suppress(LedgerError):  # the row as it stands still leads to removal, if later
            self._ledger.update(row)


@functools.cache
def _tidy_once(state_dir: Path, _pid: int) -> None:
    Ledger(state_dir, _LATER_BUSY_SECONDS).drop_finished()


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("remote_runtime").warning("%s", message)
