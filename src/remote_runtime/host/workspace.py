"""Requests to a session that are not runs: operations on its files, and connections to its ports.

They take no turn among the session's steps, so they work while one is going. Only opening the
session's folder, if no step has done so yet, has to wait for its turn. A named session also takes
its turn when no step is going, to be checked against its store and committed.
"""

import asyncio
import errno
import io
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from itertools import chain
from typing import TYPE_CHECKING, Any

from remote_runtime.channel import Channel
from remote_runtime.host.channels import open_channel, reason_in
from remote_runtime.host.engine import Engine
from remote_runtime.host.forwarding import forward_connections
from remote_runtime.host.session import SessionState
from remote_runtime.protocol import events
from remote_runtime.protocol.endings import ErrorKind, Failure, FailureError
from remote_runtime.protocol.pieces import Piece

if TYPE_CHECKING:
    from remote_runtime.host.saving.named import NamedSession


class Workspace:
    def __init__(self, engine: Engine, session: SessionState) -> None:
        self.limits = session.first.limits
        self._engine = engine
        self._session = session

    async def ask(self, operation: str, path: str, data: bytes = b"") -> bytes:
        """Carry out an operation on the session's files, and return its reply."""
        session = self._session
        try:
            with session.in_use():
                if session.named is not None:
                    return await self._ask_named(session.named, operation, path, data)
                if not session.is_open:
                    # A step that is ahead of us will open it, and may then go on for long.
                    async with self._turn_unless(self._opening):
                        pass
                return await self._exchange(operation, path, [data])
        except FailureError as error:
            raise _as_os_error(error.failure) from None

    @asynccontextmanager
    async def forward(self, port: int) -> AsyncIterator[tuple[str, int]]:
        async with forward_connections(lambda: self._channel("connect", port=port)) as address:
            with self._session.in_use():
                yield address

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait until no step is going, and keep steps out. The session is open and up to date."""
        with self._session.in_use():
            async with self._turn_unless(None):
                yield

    async def _ask_named(
        self, session: "NamedSession", operation: str, path: str, data: bytes
    ) -> bytes:
        """A host function may ask during a step, so then it cannot wait for a commit of its own."""
        async with self._turn_unless(lambda: session.step_started) as has_turn:
            with nullcontext() if has_turn else session.alongside_step():
                reply = await self._exchange(operation, path, [data])
            if operation in ("write", "remove"):
                session.note_files_changed()
                if has_turn:
                    session.add_notice(await session.commit())
            return reply

    @asynccontextmanager
    async def _turn_unless(
        self, sooner: Callable[[], asyncio.Future[None]] | None
    ) -> AsyncIterator[bool]:
        """Take the session's turn, open the session, and yield true.

        If the future that `sooner` returns is done first, yield false without the turn. It is a
        function because the session may replace that future during the wait.
        """
        session = self._session
        turn = session.turns.request()
        try:
            while not (turn.admitted.done() or (sooner and sooner().done())):
                await self._wait_for(turn.admitted, *([sooner()] if sooner else []))
            if not turn.is_admitted and sooner and sooner().done():
                session.turns.release(turn)
                yield False
                return
            if not turn.is_admitted:
                raise OSError(errno.EBUSY, "the session's queue is full (max_queued_runs)")
            session.notice_lost_sandbox()
            if session.named is not None:
                await session.named.catch_up()
            if not session.is_open:
                await self._open()
            yield True
        finally:
            session.turns.release(turn)

    def _opening(self) -> asyncio.Future[None]:
        """A future that is done once the session is open.

        If its sandbox was lost, `opened` is out of date until someone with the turn notices. So
        this gives `closed` instead, which leaves the caller waiting for the turn.
        """
        session = self._session
        return session.closed if session.has_files and not session.is_open else session.opened

    async def _open(self) -> None:
        session, first, settings = self._session, self._session.first, self._engine.settings
        if first.uploads.refusal is not None:
            raise OSError(errno.EFBIG, first.uploads.refusal.message)
        slot = session.slot or self._engine.pool.request(first.tenant, self.limits.memory_bytes)
        try:
            seconds = settings.queue_seconds + settings.setup_seconds
            await self._wait_for(slot.granted, seconds=seconds)
            if not slot.granted.done():
                raise TimeoutError(errno.ETIMEDOUT, f"no sandbox came free within {seconds:g} s")
            if (failure := slot.sandbox.readiness.result()) is not None:
                raise ConnectionError(errno.EIO, failure.message)
            await self._wait_for(slot.sandbox.renewed())
            session.occupy(slot)
        finally:
            if session.slot is not slot:
                slot.release()
        if session.needs_restoring:
            await session.restore(None)
        else:
            await self._exchange("open", ".", chain(*first.uploads.files))
            session.note_first_files_sent()

    async def _wait_for(self, *futures: asyncio.Future[Any], seconds: float | None = None) -> None:
        awaited = [*futures, self._session.closed]
        await asyncio.wait(awaited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if self._session.closed.done():
            raise ConnectionAbortedError(errno.ECONNABORTED, "the session was closed")

    async def _exchange(self, operation: str, path: str, pieces: Iterable[Piece]) -> bytes:
        reply = io.BytesIO()
        seconds = self._engine.settings.setup_seconds + self.limits.wall_seconds
        with self._channel(operation, path=path) as channel:
            async with asyncio.timeout(seconds):
                for piece in pieces:
                    await channel.write(piece)
                channel.end_writing()
                while data := await channel.read():
                    if reply.tell() + len(data) > self.limits.message_bytes:
                        raise OSError(errno.EFBIG, "it is over message_bytes", path)
                    reply.write(data)
                done = await channel.wait_until_done()
        if done.error_number:
            reason = reason_in(done)
            if (loss := self._session.unreported_loss) is not None and loss.includes_files:
                reason += f" (the session's earlier files were lost, because {loss.reason})"
            raise OSError(done.error_number, reason, path)
        return reply.getvalue()

    def _channel(
        self, operation: str, *, path: str = "", port: int = 0
    ) -> AbstractContextManager[Channel]:
        session, limits = self._session, self.limits
        if session.slot is None:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "the session has no sandbox")
        request = events.Request(
            session.id, operation, path, port, limits.message_bytes, limits.disk_bytes
        )
        return open_channel(session.slot.sandbox, request)


def _as_os_error(failure: Failure) -> OSError:
    if failure.kind in (ErrorKind.STORE, ErrorKind.CONFLICT):
        from remote_runtime.store.backend import StoreError

        number = errno.EIO if failure.kind is ErrorKind.STORE else errno.EAGAIN
        return StoreError(number, failure.message)
    is_too_large = failure.kind in (ErrorKind.INPUT_LIMIT, ErrorKind.OUTPUT_LIMIT)
    return OSError(errno.EFBIG if is_too_large else errno.EIO, failure.message)
