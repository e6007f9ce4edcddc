"""Looking at the ledger, and collecting what dead hosts left in it."""

import asyncio
import os
import time
from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel, ConfigDict

from remote_runtime.configuration import configure
from remote_runtime.ownership.ledger import Ledger, Row
from remote_runtime.ownership.removal import reclaim
from remote_runtime.settings import StateSettings

_AT_ONCE = 8
_RETRY_SECONDS = 1


class SandboxRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    provider: str
    state: Literal["creating", "unconfirmed", "live", "removing", "removed"]
    owner_pid: int
    owner_alive: bool
    """Its host, or a guardian that is removing it, holds its lock."""
    age_seconds: float
    problem: str | None
    """Why the last attempt to remove it failed."""


def list_sandboxes(state_dir: str | os.PathLike[str] | None = None) -> list[SandboxRecord]:
    """Every sandbox that may exist, oldest first."""
    ledger = _open(state_dir)
    ledger.drop_finished()
    return [_record(row, owner_alive=ledger.is_owned(row.name)) for row in ledger.rows()]


async def collect_garbage(
    state_dir: str | os.PathLike[str] | None = None, *, forget: Collection[str] = ()
) -> list[SandboxRecord]:
    """Remove each sandbox whose owner is dead. Each comes back `removed`, or with its `problem`.

    The rows of those named in `forget` are dropped with no attempt at removal.
    """
    ledger = _open(state_dir)
    turns = asyncio.Semaphore(_AT_ONCE)

    async def collect(name: str) -> SandboxRecord | None:
        async with turns:
            if (lock := await asyncio.to_thread(ledger.try_lock, name)) is None:
                return None
            try:
                row, problem = await asyncio.to_thread(ledger.row, name), None
                if row is None or name in forget:
                    await asyncio.to_thread(ledger.delete, name)
                else:
                    problem = await reclaim(ledger, row, {}, retry_seconds=_RETRY_SECONDS)
            finally:
                lock.release()
        if row is None:  # its owner removed it meanwhile
            return None
        outcome = {"problem": problem, "state": row.state if problem else "removed"}
        return _record(row, owner_alive=False).model_copy(update=outcome)

    known = await asyncio.to_thread(list_sandboxes, ledger.folder)
    records = await asyncio.gather(*(collect(r.name) for r in known if not r.owner_alive))
    return [record for record in records if record is not None]


def _open(state_dir: str | os.PathLike[str] | None) -> Ledger:
    return Ledger(configure(StateSettings, {"state_dir": state_dir}).state_dir)


def _record(row: Row, *, owner_alive: bool) -> SandboxRecord:
    return SandboxRecord(
        name=row.name,
        provider=row.provider,
        state=row.state,
        owner_pid=row.owner_pid,
        owner_alive=owner_alive,
        age_seconds=max(0.0, time.time() - row.created_at),
        problem=row.problem,
    )
