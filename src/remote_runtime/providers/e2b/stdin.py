"""Ordered writes to a remote stdin, in bounded memory.

Separate requests would each wait a round trip for the one before, so writes share a stream. The
SDK queues a stream's input without bound, and confirms it only at the close. Closing after every
`WINDOW_BYTES`, and opening another, is what makes a writer wait.
"""

import asyncio
from typing import Any

import e2b

WINDOW_BYTES = 4 * 2**20
_MESSAGE_BYTES = 256 * 2**10
# About what it costs to queue a message, however short.
_LEAST_MESSAGE_BYTES = 64


class Stdin:
    """Once a stream has failed, every later write does: what arrived is unknown."""

    def __init__(self, client: e2b.AsyncSandbox, pid: int) -> None:
        self._client = client
        self._pid = pid
        self._stream: e2b.AsyncCommandInputHandle | None = None
        self._senders: set[asyncio.Task[Any]] = set()
        self._unconfirmed_bytes = 0
        self._abandoned = False

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _MESSAGE_BYTES):
            if self._unconfirmed_bytes >= WINDOW_BYTES:
                await self.flush()
            message = data[start : start + _MESSAGE_BYTES]
            await (self._stream or self._open()).send(message)
            self._unconfirmed_bytes += max(len(message), _LEAST_MESSAGE_BYTES)

    async def flush(self) -> None:
        """Wait until all that was written has reached the process's pipe."""
        if (stream := self._stream) is None:
            return
        closing = asyncio.ensure_future(stream.close())
        # In a task, because `abandon` must fail a waiting writer and not cancel it.
        self._senders.add(closing)
        closing.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([closing])
        if self._abandoned:
            raise BrokenPipeError("stdin is closed")
        closing.result()
        if self._stream is stream:
            self._stream, self._senders, self._unconfirmed_bytes = None, set(), 0

    async def abandon(self) -> None:
        """Stop sending, whatever is still queued."""
        self._abandoned, self._stream = True, None
        for task in self._senders:
            task.cancel()
        if self._senders:
            await asyncio.wait(self._senders)
        self._senders = set()

    def _open(self) -> e2b.AsyncCommandInputHandle:
        if self._abandoned:
            raise BrokenPipeError("stdin is closed")
        # The SDK starts a task here and offers no way to stop it, though it may be stuck for good.
        before = asyncio.all_tasks()
        self._stream = self._client.commands.stream_input(self._pid, timeout=0)
        self._senders = asyncio.all_tasks() - before
        return self._stream
