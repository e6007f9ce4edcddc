"""Copies of a live session: a snapshot on the host, or forks beside it in its sandbox."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from remote_runtime.host.engine import Engine
from remote_runtime.host.saving.restore import Origin, Restorer
from remote_runtime.host.saving.save import Save
from remote_runtime.host.saving.transfer import StateTransfer
from remote_runtime.host.session import SessionState
from remote_runtime.host.workspace import Workspace
from remote_runtime.protocol.archive import FILES
from remote_runtime.protocol.endings import FailureError, Phase
from remote_runtime.snapshots.snapshot import Snapshot, SnapshotError
from remote_runtime.snapshots.state import Part, SavedState

_FORKS_AT_ONCE = 8


async def take_snapshot(engine: Engine, session: SessionState) -> Snapshot:
    async with _staged(engine, session, "no snapshot was taken") as (_, save):
        return await _collect(save, session)


async def fork(engine: Engine, session: SessionState, children: Sequence[SessionState]) -> None:
    """A child that has no room beside the session gets a snapshot, to restore when it is used."""
    async with _staged(engine, session, "the session was not forked") as (transfer, save):
        assert session.slot is not None
        for child in children:
            child.latest_limits, child.undelivered = session.latest_limits, session.undelivered
            child.packages = replace(session.packages)
            child.add_notice(session.unreported_restore_notice)
            if slot := engine.pool.take_beside(session.slot):
                child.occupy(slot)
        beside = [child for child in children if child.slot is not None]
        elsewhere = [child for child in children if child.slot is None]
        for start in range(0, len(beside), _FORKS_AT_ONCE):
            batch = beside[start : start + _FORKS_AT_ONCE]
            copies = (_copy(engine, session, save, child) for child in batch)
            for error in await asyncio.gather(*copies, return_exceptions=True):
                if error is not None:
                    raise error
        if elsewhere:
            origin = Origin.of(await _collect(save, session), is_overlaid=False)
            for child in elsewhere:
                child.origin = origin
        else:
            await _clear_staging(transfer)


@asynccontextmanager
async def _staged(
    engine: Engine, session: SessionState, outcome: str
) -> AsyncIterator[tuple[StateTransfer, Save]]:
    """Take the session's turn, and have its interpreters put their variables in staging."""
    try:
        async with Workspace(engine, session).turn():
            if (loss := session.unreported_loss) is not None:
                problem = f"the session's state was lost because {loss.reason}"
                raise SnapshotError(f"{outcome}: {problem}; run a step to go on without it")
            save = Save(transfer := StateTransfer(engine, session, Phase.SAVE))
            try:
                await save.stage(session.languages)
                yield transfer, save
            except FailureError:
                with suppress(FailureError):
                    await _clear_staging(transfer)
                raise
    except FailureError as error:
        raise SnapshotError(f"{outcome}: {error}") from None
    except OSError as error:
        raise SnapshotError(f"{outcome}: {error.strerror or error}") from error


async def _clear_staging(transfer: StateTransfer) -> None:
    await transfer.ask("save", {"parts": [], "known": [], "max_bytes": 0})


async def _collect(save: Save, session: SessionState) -> Snapshot:
    pieces: dict[str, bytes] = {}

    async def keep(digest: str, piece: bytes) -> None:
        pieces[digest] = piece

    files, *variables = await save.collect({}, keep)
    lacking = {name: f"it was not restored: {why}" for name, why in session.unrestored.items()}
    files = files.model_copy(update={"skipped": files.skipped | lacking})
    packages = session.packages.to_record(with_refused=False)
    return Snapshot(SavedState.of([files, *variables], save.sizes, **packages), pieces)


async def _copy(engine: Engine, source: SessionState, save: Save, child: SessionState) -> None:
    with child.in_use():
        transfer = StateTransfer(engine, child, Phase.SETUP)

        async def send(part: Part) -> dict[str, str]:
            order = {"part": part.kind, "source": source.id, "max_bytes": transfer.max_bytes}
            return await transfer.ask("copy", order)

        skipped = {FILES: {}, **save.staged}
        parts = [Part.model_validate({"kind": k, "skipped": v}) for k, v in skipped.items()]
        await Restorer(transfer, parts, send).carry_out()
