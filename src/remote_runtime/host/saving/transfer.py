"""Has a sandbox move a session's state, to save it or to restore it.

- `run` has an interpreter move its variables to or from a staging folder, confined and under
  limits. The protocol calls this a *chore*: a run with no code.
- `ask` has the supervisor move whole folders.

The caller of either must have the session's turn.
"""

import asyncio
import errno
import json
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from remote_runtime.bindings import BindingTable
from remote_runtime.host.attempt import Attempt
from remote_runtime.host.channels import open_channel, reason_in
from remote_runtime.host.engine import CALLER_CANCELLED, Engine, outside_cancel_scopes
from remote_runtime.host.request import NO_UPLOADS, Request, Uploads
from remote_runtime.host.session import SessionState
from remote_runtime.limits import Limits
from remote_runtime.protocol import archive, events
from remote_runtime.protocol.archive import Record
from remote_runtime.protocol.endings import ErrorKind, Failure, FailureError, Phase
from remote_runtime.protocol.messages import Program
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.skipped import SkippedFiles

# A session's limits may be meant for quick steps, and its state can still be large.
_LEAST_LIMITS = {"wall_seconds": 10, "cpu_seconds": 10, "output_bytes": 16 * 2**20}
_CUMULATIVE_LIMITS = ("wall_seconds", "cpu_seconds", "memory_bytes", "disk_bytes", "processes")
_REQUEST_SECONDS = 600
_MAX_NAMES = 1000
_MALFORMED = "the sandbox's reply is malformed"
_CLOSED = Failure(ErrorKind.ABORT, Phase.DISPOSAL, "the session was closed")


class ChoreResult(NamedTuple):
    value: object
    failure: Failure | None
    end: events.End
    printed: str


class StateTransfer:
    """`step` is the step that needs the save or restore. Failures are reported in `phase`."""

    def __init__(
        self, engine: Engine, session: SessionState, phase: Phase, step: Request | None = None
    ) -> None:
        self.session = session
        self.max_bytes = engine.settings.max_snapshot_bytes
        self._phase = phase
        self._engine = engine
        self._id = session.id
        if session.slot is None:
            raise self.error("the session's sandbox was lost")
        self._sandbox = session.slot.sandbox
        self._limits = self._sandbox.fit(_highest_limits(session, step))
        self._bindings = (step if step and step.language != "shell" else session.first).bindings

    def error(self, message: str, kind: ErrorKind = ErrorKind.WORKER_EXIT) -> FailureError:
        return FailureError(Failure(kind, self._phase, message))

    async def run(
        self,
        language: str,
        chore: str,
        only: Sequence[str] | None = None,
        uploads: Uploads = NO_UPLOADS,
    ) -> ChoreResult:
        """Raise only if the sandbox is at fault. The caller must deal with a lost interpreter."""
        self._check_session_is_live()
        first, limits, engine = self.session.first, self._limits, self._engine
        lasting_limits = self._sandbox.fit(first.limits)
        start = events.Start(
            language=language,
            session=self._id,
            limits=vars(limits),
            node_heap_bytes=lasting_limits.memory_bytes,
            background_limits=vars(lasting_limits) if first.background else None,
            given_bytes=0,
            packages=self.session.packages.key,
            chore=chore,
            staging_bytes=self.max_bytes if chore != "report" else 0,
        )
        bindings = [] if language == "shell" else self._bindings.descriptions
        program = Program(
            language=language,
            code="",
            prelude="",
            bindings=bindings if chore == "restore" else None,
            input_messages=len(uploads.inputs),
            in_session=True,
            strict=False,
            message_bytes=limits.message_bytes,
            output_bytes=limits.output_bytes,
            wall_seconds=limits.wall_seconds,
            is_background=first.background,
            packages=start.packages,
            chore=chore,
            only=only,
        )
        # Loading a variable can run code. It must not repeat a host call, so it can make none.
        no_calls = replace(first, bindings=BindingTable(None))
        attempt = Attempt(
            self._sandbox,
            limits,
            no_calls,
            engine.thread_share,
            None,
            is_script=False,
            on_started=None,
        )
        await self._carry_out(attempt, start, [*chain(*uploads.inputs), *program.as_message()])
        self._check_session_is_live()
        end, ending = attempt.outcome.end, attempt.outcome.ending
        if end is None or ending is None or not end.is_clean:
            self.session.lose("its sandbox could not be reached")
            raise self.error(attempt.cleanup_problem or "the session's sandbox did not answer")
        printed = "".join(log.text for log in attempt.outcome.logs)
        return ChoreResult(ending.value, ending.failure, end, printed)

    async def open_folder(self, files: Sequence[list[Piece]] = ()) -> None:
        """Make the session's folder if it has none, and put these files in it."""

        async def pieces() -> AsyncIterable[Piece]:
            for piece in chain(*files):
                yield piece

        await self._exchange("open", pieces(), None)

    async def ask(
        self,
        operation: str,
        order: dict[str, Any],
        records: AsyncIterable[bytes] | None = None,
        on_piece: Callable[[int, str, bytes], Awaitable[None]] | None = None,
        on_part: Callable[[dict[str, str]], None] | None = None,
    ) -> dict[str, str]:
        """Make a request. Return the names that the last part of its reply has left out."""
        left_out: dict[str, str] = {}

        async def pieces() -> AsyncIterable[Piece]:
            yield archive.encode_json(Record.ORDER, order)
            if records is not None:
                async for record in records:
                    yield record

        async def take(record: int, body: bytes) -> None:
            nonlocal left_out
            if record == Record.LEFT_OUT:
                try:
                    left_out = self.names_in(json.loads(body))
                except (ValueError, RecursionError):
                    raise self.error(_MALFORMED) from None
                if on_part is not None:
                    on_part(left_out)
            elif on_piece is not None:
                await on_piece(record, *archive.split_piece(body))

        await self._exchange(operation, pieces(), take)
        return left_out

    def names_in(self, claimed: object) -> dict[str, str]:
        """Check and bound a map from names to reasons that the sandbox has sent."""
        if not isinstance(claimed, dict) or not all(type(it) is str for it in claimed.values()):
            raise self.error(_MALFORMED)
        names = SkippedFiles(most=_MAX_NAMES)
        names.update(claimed)
        return names.as_dict()

    def _check_session_is_live(self) -> None:
        if self.session.closed.done():
            raise FailureError(_CLOSED)
        if self._sandbox.connection.lost.done():
            raise self.error(f"the session's sandbox was lost: {self._sandbox.reason_lost}")
        if self.session.id != self._id:
            raise self.error("the session's folder is gone")

    async def _carry_out(
        self, attempt: Attempt, start: events.Start, messages: list[Piece]
    ) -> None:
        """A chore that is no longer wanted is stopped as a step is, and waited for."""

        def on_closed(_: object) -> None:
            attempt.stop(_CLOSED)

        seconds = self._engine.settings.setup_seconds
        running = asyncio.create_task(attempt.carry_out(start, [], messages, seconds))
        self.session.closed.add_done_callback(on_closed)
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            attempt.stop(CALLER_CANCELLED)
            with outside_cancel_scopes():
                await asyncio.wait([running])
            if self.session.id == self._id:
                self.session.settle_chore(start.language, attempt.outcome.end)
            raise
        finally:
            self.session.closed.remove_done_callback(on_closed)

    async def _exchange(
        self,
        operation: str,
        pieces: AsyncIterable[Piece],
        take: Callable[[int, bytes], Awaitable[None]] | None,
    ) -> None:
        self._check_session_is_live()
        limits, decoder = self._limits, archive.record_decoder()
        request = events.Request(
            self._id, operation, ".", 0, limits.message_bytes, limits.disk_bytes, is_restoring=True
        )
        try:
            with open_channel(self._sandbox, request) as channel:
                async with asyncio.timeout(_REQUEST_SECONDS):
                    async for piece in pieces:
                        await channel.write(piece)
                    channel.end_writing()
                    while data := await channel.read():
                        for message in decoder.feed(data):
                            if take is None or message.body is None:
                                raise self.error(_MALFORMED)
                            await take(message.kind, bytes(message.body))
                    done = await channel.wait_until_done()
        except TimeoutError:
            raise self.error(f"moving the session's state took over {_REQUEST_SECONDS} s") from None
        self._check_session_is_live()
        if done.error_number == errno.EFBIG:
            kind = ErrorKind.OUTPUT_LIMIT if operation == "save" else ErrorKind.INPUT_LIMIT
            raise self.error(reason_in(done), kind)
        if done.error_number:
            raise self.error(reason_in(done))


def _highest_limits(session: SessionState, step: Request | None) -> Limits:
    """What an earlier step was allowed to build up must not be too much to save or restore."""
    known = [session.first.limits, session.latest_limits, *([step.limits] if step else [])]
    limits = known[0]
    highest = {name: max(getattr(each, name) for each in known) for name in _CUMULATIVE_LIMITS}
    for name, least in _LEAST_LIMITS.items():
        highest[name] = max(highest.get(name, getattr(limits, name)), least)
    raised = {name: value for name, value in highest.items() if value != getattr(limits, name)}
    return limits.model_copy(update=raised)
