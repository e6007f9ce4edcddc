"""Requests to a session that are not runs: operations on its files, and connections to its ports.

They take no turn among the session's steps, so they work while one is going. Only opening the
session's folder, if no step has done so yet, has to wait for its turn.
"""

import asyncio
import errno
import io
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain
from typing import Any

from remote_runtime.channel import Channel
from remote_runtime.host.engine import Engine
from remote_runtime.host.session import SessionState
from remote_runtime.protocol import events
from remote_runtime.protocol.frames import CHUNK_BYTES
from remote_runtime.protocol.pieces import Piece

_REASON_CHARS = 300


class Workspace:
    def __init__(self, engine: Engine, session: SessionState) -> None:
        self.limits = session.first.limits
        self._engine = engine
        self._session = session

    async def ask(self, operation: str, path: str, data: bytes = b"") -> bytes:
        """Carry out an operation on the session's files, and return its reply."""
        with self._session.in_use():
            if not self._session.is_open:
                await self._open()
            return await self._exchange(operation, path, [data])

    @asynccontextmanager
    async def forward(self, port: int) -> AsyncIterator[tuple[str, int]]:
        connections: set[asyncio.Task[None]] = set()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(self._relay(port, reader, writer))
            connections.add(task)
            task.add_done_callback(connections.discard)
            task.add_done_callback(lambda _: writer.transport.abort() if task.cancelled() else None)

        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        try:
            with self._session.in_use():
                yield server.sockets[0].getsockname()
        finally:
            server.close()
            for task in connections:
                task.cancel()
            await asyncio.gather(*connections, return_exceptions=True)

    async def _open(self) -> None:
        """A step that is ahead of us will open it, and may then go on for long."""
        session = self._session
        turn = session.turns.request()
        try:
            while not (turn.admitted.done() or session.is_open):
                await self._wait_for(turn.admitted, session.opened)
            if not session.is_open and not turn.is_admitted:
                raise OSError(errno.EBUSY, "the session's queue is full (max_queued_runs)")
            if not session.is_open:
                session.notice_lost_sandbox()
                await self._send_first_files()
        finally:
            session.turns.release(turn)

    async def _send_first_files(self) -> None:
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
        await self._exchange("open", ".", chain(*first.uploads.files))
        session.note_first_files_sent()

    async def _wait_for(self, *futures: asyncio.Future[Any], seconds: float | None = None) -> None:
        awaited = [*futures, self._session.closed]
        await asyncio.wait(awaited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if self._session.closed.done():
            raise ConnectionAbortedError(errno.ECONNABORTED, "the session was closed")

    async def _exchange(self, operation: str, path: str, pieces: Iterable[Piece]) -> bytes:
        reply, seconds = (
            io.BytesIO(),
            self._engine.settings.setup_seconds + self.limits.wall_seconds,
        )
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
            reason = done.reason[:_REASON_CHARS] or os.strerror(done.error_number % 256)
            if (loss := self._session.unreported_loss) is not None and loss.includes_files:
                reason += f" (the session's earlier files were lost, because {loss.reason})"
            raise OSError(done.error_number, reason, path)
        return reply.getvalue()

    async def _relay(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Carry one connection. If nothing listens on the port, it is closed at once."""

        async def send(channel: Channel) -> None:
            try:
                while channel.done is None and (data := await reader.read(CHUNK_BYTES)):
                    await channel.write(data)
                channel.end_writing()
            except OSError:
                channel.receive(events.Done(errno.ECONNRESET))

        try:
            with suppress(OSError), self._channel("connect", port=port) as channel:
                sending = asyncio.create_task(send(channel))
                try:
                    while data := await channel.read():
                        writer.write(data)
                        await writer.drain()
                    writer.write_eof()
                    await channel.wait_until_done()
                finally:
                    sending.cancel()
        finally:
            writer.close()

    @contextmanager
    def _channel(self, operation: str, *, path: str = "", port: int = 0) -> Iterator[Channel]:
        if self._session.slot is None:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "the session has no sandbox")
        sandbox = self._session.slot.sandbox
        connection, limits = sandbox.connection, self.limits
        channel: Channel = Channel(connection.open_lane(lambda event: channel.receive(event)))

        def on_lost(_: object) -> None:
            reason = f"the session's sandbox was lost: {sandbox.reason_lost}"
            channel.receive(events.Done(errno.ECONNRESET, reason))

        request = events.Request(
            self._session.id, operation, path, port, limits.message_bytes, limits.disk_bytes
        )
        connection.lost.add_done_callback(on_lost)
        connection.send(request, channel.lane.run)
        try:
            yield channel
        finally:
            connection.lost.remove_done_callback(on_lost)
            connection.close_lane(channel.lane)
            connection.send(events.Done(errno.ECANCELED), channel.lane.run)
