"""One request's bytes, in both directions, on a lane of its own.

A session's file operations and forwarded connections each take one. Both ends use this class, so
it is bundled into the runner, and suits Python 3.9.
"""

from __future__ import annotations

import asyncio
import errno
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from remote_runtime.protocol import events
from remote_runtime.protocol.flow import WINDOW_BYTES, Lane
from remote_runtime.protocol.frames import FrameType
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.supervisor_side import SupervisorCore
from remote_runtime.waiter import Waiter


class Channel:
    """One task may read while another writes."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.done: events.Done | None = None
        """How the request ended. Nothing more can be written once it has."""
        self._unread: deque[bytes] = deque()
        self._unread_bytes = 0
        self._is_at_end = False
        self._reader, self._writer = Waiter(), Waiter()

    def receive(self, event: events.Event) -> None:
        if self.done is not None:
            return
        if isinstance(event, events.Data) and event.data:
            self._unread.append(event.data)
            self._unread_bytes += len(event.data)
            if self._unread_bytes > 2 * WINDOW_BYTES:
                self.done = events.Done(errno.EPROTO, "more was sent than there was credit for")
        elif isinstance(event, events.EndOfData):
            self._is_at_end = True
        elif isinstance(event, events.Done):
            self.done = event
        self._reader.notify()
        self._writer.notify()

    async def read(self) -> bytes:
        """Return the next bytes, or `b""` once no more will come."""
        await self._reader.until(lambda: bool(self._unread or self._is_at_end or self.done))
        data = self._unread.popleft() if self._unread else b""
        self._unread_bytes -= len(data)
        self.lane.acknowledge(len(data))
        return data

    async def write(self, data: Piece) -> None:
        """Wait while the other side is behind, so that nothing piles up here."""
        if self.done is None:
            self.lane.send(FrameType.DATA, data, self._writer.notify)
        if self.lane.queued_bytes > WINDOW_BYTES // 4:
            await self.drain()

    async def drain(self) -> None:
        await self._writer.until(lambda: not self.lane.queued_bytes or self.done is not None)

    def end_writing(self) -> None:
        end = events.EndOfData()
        self.lane.send(end.frame_type, end.payload(), self._writer.notify)

    async def wait_until_done(self) -> events.Done:
        await self._reader.until(lambda: self.done is not None)
        assert self.done is not None
        return self.done


def serve(
    core: SupervisorCore, request_id: int, answer: Callable[[Channel], Awaitable[None]]
) -> Coroutine[Any, Any, None]:
    """As the supervisor, take a request. What this returns must be awaited, to answer it.

    An `OSError` from `answer` is the request's error. The host can cancel `answer` at any time.
    """
    channel = Channel(core.wire.open_lane(request_id))

    async def answer_in_full() -> None:
        await answer(channel)
        await channel.drain()

    answering = asyncio.ensure_future(answer_in_full())

    def receive(event: events.Event) -> None:
        channel.receive(event)
        if channel.done is not None:
            answering.cancel()

    async def see_through() -> None:
        done = events.Done()
        try:
            await answering
        except OSError as error:
            done = events.Done(error.errno or errno.EIO, error.strerror or "")
        except asyncio.CancelledError:
            done = channel.done or events.Done(errno.ECONNABORTED, "the session has ended")
        channel.lane.finish(done.frame_type, done.payload())
        core.wire.close_lane(channel.lane)
        del core.requests[request_id]

    core.requests[request_id] = receive
    return see_through()
