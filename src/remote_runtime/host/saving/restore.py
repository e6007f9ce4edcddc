"""Puts a saved state into a session that has a slot, and nothing in it yet.

The files go first, since variables can need modules that are among them. What cannot be restored
costs only itself: it is told of in a step's result, and *held*, so that a later save still has it.
"""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from remote_runtime.host.notices import NO_NOTICE, Notice
from remote_runtime.host.request import inputs_for
from remote_runtime.host.saving import wording
from remote_runtime.host.saving.transfer import StateTransfer
from remote_runtime.limits import Limits
from remote_runtime.protocol import archive, events
from remote_runtime.protocol.archive import FILES, Record
from remote_runtime.protocol.endings import ErrorKind, FailureError
from remote_runtime.protocol.skipped import SUMMARY
from remote_runtime.snapshots.snapshot import Snapshot
from remote_runtime.snapshots.state import Part, SavedState

_PIECES_AT_ONCE = 16
_MAX_DEATHS_PER_PART = 3
"""A part is given up once its interpreter has died this often: one death may come from outside."""


@dataclass(frozen=True)
class Origin:
    """What a session is restored from, whenever it has no folder."""

    state: SavedState
    fetch: Callable[[Sequence[str]], Awaitable[Sequence[bytes | None]]]
    is_overlaid: bool = False
    """The session's own `files` and `inputs` are laid over it. Otherwise inputs only fill gaps."""

    @classmethod
    def empty(cls) -> "Origin":
        return cls.of(Snapshot(SavedState.of([], {}), {}), is_overlaid=True)

    @classmethod
    def of(cls, snapshot: Snapshot, *, is_overlaid: bool) -> "Origin":
        async def fetch(digests: Sequence[str]) -> list[bytes]:
            return [snapshot._pieces[digest] for digest in digests]

        return cls(snapshot._state, fetch, is_overlaid)


@dataclass
class Restored:
    held: list[Part] = field(default_factory=list)
    damaged: set[str] = field(default_factory=set)
    """The pieces that are missing, or do not match their digests."""
    failed: dict[str, str] = field(default_factory=dict)
    """The names that could not be restored, with the reasons."""


class Restorer:
    """`send` puts one part in the sandbox, and returns the names of the files that failed."""

    def __init__(
        self,
        transfer: StateTransfer,
        parts: Sequence[Part],
        send: Callable[[Part], Awaitable[dict[str, str]]],
        *,
        is_overlaid: bool = False,
    ) -> None:
        self._transfer = transfer
        self._parts = parts
        self._send = send
        self._is_overlaid = is_overlaid
        self._failed: dict[int, dict[str, str]] = {}
        """By the number of the part."""
        self._deaths: Counter[int] = Counter()
        self._languages: set[str] = set()

    async def carry_out(self) -> list[tuple[Part, dict[str, str]]]:
        """Return each part, with the names in it that could not be restored."""
        transfer, session = self._transfer, self._transfer.session
        while not await self._try_parts():
            pass
        if await transfer.ask("tidy", {}):
            await self._restore_files()
        if self._is_overlaid and session.first.uploads.files:
            await transfer.open_folder(session.first.uploads.files)
        outcomes = [(part, self._failed[number]) for number, part in enumerate(self._parts)]
        notices: dict[str, Notice] = {}
        for part, failed in outcomes:
            notices[part.kind] = notices.get(part.kind, NO_NOTICE) + wording.on_restoring(
                part, failed
            )
        session.note_restored(self._languages, notices, is_overlaid=self._is_overlaid)
        return outcomes

    async def _try_parts(self) -> bool:
        """Return false if an interpreter has died, and the parts must be restored again."""
        await self._transfer.open_folder()
        await self._restore_files()
        for number, part in enumerate(self._parts):
            is_wanted = part.kind != FILES and self._deaths[number] < _MAX_DEATHS_PER_PART
            if is_wanted and not await self._restore_variables(number, part):
                return False
        return True

    async def _restore_files(self) -> None:
        for number, part in enumerate(self._parts):
            if part.kind == FILES:
                self._failed[number] = await self._send(part)

    async def _restore_variables(self, number: int, part: Part) -> bool:
        transfer = self._transfer
        # Files that fail here are ignored: the interpreter names the variables that needed them.
        await self._send(part)
        inputs = inputs_for(part.kind, transfer.session.first)
        if self._is_overlaid and inputs.inputs:  # Nothing is restored over a name that is set.
            await transfer.run(part.kind, "restore", [], inputs)
        chore = await transfer.run(part.kind, "restore", part.only, inputs)
        if (failure := chore.failure) is None:
            self._failed[number] = transfer.names_in(chore.value)
        elif isinstance(chore.end, events.Rejected) and chore.end.is_spawn_failure:
            raise transfer.error(failure.message)
        else:
            self._failed[number] = dict.fromkeys(part.only or [SUMMARY], failure.message[:1000])
        if not chore.end.folder_kept:
            self._languages.clear()
        elif not chore.end.interpreter_kept:
            self._languages.discard(part.kind)
        elif failure is None:
            self._languages.add(part.kind)
        if not chore.end.interpreter_kept:
            has_passed_a_limit = chore.end.limit in Limits.model_fields
            self._deaths[number] += _MAX_DEATHS_PER_PART if has_passed_a_limit else 1
        return chore.end.interpreter_kept


async def restore(transfer: StateTransfer, origin: Origin) -> Restored:
    """If this raises, the caller must discard the live state, since it may be half restored."""
    restored = Restored()

    async def records(part: Part) -> AsyncIterator[bytes]:
        for record, digests in ((Record.LISTING, part.listings), (Record.CONTENT, part.contents)):
            for start in range(0, len(digests), _PIECES_AT_ONCE):
                batch = digests[start : start + _PIECES_AT_ONCE]
                for digest, piece in zip(batch, await origin.fetch(batch), strict=True):
                    if piece is not None and archive.digest_of(piece) == digest:
                        yield archive.encode_piece(record, digest, piece)
                    else:
                        restored.damaged.add(digest)

    async def send(part: Part) -> dict[str, str]:
        order = {"part": part.kind, "only": part.only, "max_bytes": transfer.max_bytes}
        failed = await transfer.ask("restore", order, records(part))
        if not restored.damaged.isdisjoint(part.listings):
            failed.setdefault(SUMMARY, wording.DAMAGED)
        return failed

    try:
        if origin.state.size_bytes > transfer.max_bytes:
            problem = f"it is over {transfer.max_bytes} bytes (max_snapshot_bytes)"
            raise transfer.error(problem, ErrorKind.INPUT_LIMIT)
        restorer = Restorer(transfer, origin.state.parts, send, is_overlaid=origin.is_overlaid)
        outcomes = await restorer.carry_out()
    except FailureError as error:
        raise error.with_context("the session could not be restored") from None
    for part, failed in outcomes:
        restored.failed |= failed
        restored.held += _to_hold(part, failed, restored.damaged)
    return restored


def _to_hold(part: Part, failed: dict[str, str], damaged: set[str]) -> list[Part]:
    """Narrow a part to what failed in it, for a later save to keep.

    Restorer a held part brings back any of its names that the session lacks, even deleted ones.
    """
    held = part.model_copy(update={"is_held": True, "skipped": {}})
    names = tuple(name for name in failed if name != SUMMARY)
    by_name = [held.model_copy(update={"only": names})] if names else []
    if SUMMARY not in failed:
        return by_name
    if failed[SUMMARY] == wording.DAMAGED and part.kind == FILES:
        listings = tuple(digest for digest in part.listings if digest in damaged)
        return [*by_name, held.model_copy(update={"listings": listings})]
    return [held]
