"""The frames of many runs, over one process's stdin and stdout.

One task reads and never awaits a user's code. One task writes, so that cancelling a run cannot cut
a frame. One task sends heartbeats. The first fault in any of them breaks the channel for good.
"""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from remote_runtime.protocol.flow import Lane, Outbox
from remote_runtime.protocol.frames import (
    PATIENCE_BEATS,
    Frame,
    FrameDecoder,
    FrameError,
    FrameType,
    pack_fields,
    unpack_fields,
)
from remote_runtime.providers.seam import Process, ProviderError

_SILENT_BEATS = 3
_BYTES_A_TURN = 4096
_LAST_WORDS_SECONDS = 1


class Channel:
    def __init__(self, process: Process, setup: bytes, heartbeat_seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self.greeting: asyncio.Future[tuple[int, dict[str, Any]]] = self._loop.create_future()
        """The type and fields of the runner's HELLO or REFUSED."""
        self.broken: asyncio.Future[str] = self._loop.create_future()
        """Why the channel can no longer be used."""
        self._process = process
        self._heartbeat_seconds = heartbeat_seconds
        self._has_output = asyncio.Event()
        self._outbox = Outbox(self._has_output.set)
        self._outbox.send_control(FrameType.SETUP, 0, setup)
        self._receivers: dict[int, Callable[[Frame], None]] = {}
        self._run_ids = itertools.count(1)
        self._silent_beats = 0
        self._last_beat = self._loop.time()
        self._tasks = [
            self._loop.create_task(job()) for job in (self._read, self._write, self._beat)
        ]

    @property
    def is_stale(self) -> bool:
        """The event loop was blocked for so long that the runner may have given up on us."""
        return self._loop.time() - self._last_beat > self._heartbeat_seconds * PATIENCE_BEATS / 2

    def open(self, receiver: Callable[[Frame], None]) -> Lane:
        lane = Lane(self._outbox, next(self._run_ids))
        self._receivers[lane.run] = receiver
        return lane

    def kill(self, lane: Lane, *, keep: bool, delivered: bool, files: bool) -> None:
        """Stop a run.

        `keep`: try to save a session's state. `delivered`: all of its program was sent. `files`:
        they are still wanted back.
        """
        terms = pack_fields(keep=keep, delivered=delivered, files=files)
        self._outbox.send_control(FrameType.KILL, lane.run, terms)

    def release(self, lane: Lane) -> None:
        lane.discard()
        del self._receivers[lane.run]

    def fail(self, reason: str) -> None:
        if not self.broken.done():
            self.broken.set_result(reason)

    async def close(self) -> None:
        self.fail("the sandbox was shut down")
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _read(self) -> None:
        decoder, unbroken_bytes = FrameDecoder(), 0
        try:
            while data := await self._process.read():
                for frame in decoder.feed(data):
                    self._dispatch(frame)
                unbroken_bytes += len(data)
                if unbroken_bytes > _BYTES_A_TURN:  # a flood must not keep the event loop to itself
                    unbroken_bytes = 0
                    await asyncio.sleep(0)
            decoder.close()
        except FrameError as error:
            self.fail(self._with_stderr(str(error)))
        except Exception as error:
            self.fail(self._with_stderr(f"reading from the runner failed: {describe(error)}"))
        else:
            self.fail(self._with_stderr(await self._how_it_ended()))

    def _dispatch(self, frame: Frame) -> None:
        self._silent_beats = 0
        if self.broken.done():
            return
        if frame.run in self._receivers:
            self._receivers[frame.run](frame)
        elif frame.type in (FrameType.HELLO, FrameType.REFUSED):
            fields = unpack_fields(frame.payload)
            if fields is not None and not self.greeting.done():
                self.greeting.set_result((frame.type, fields))

    async def _write(self) -> None:
        try:
            while True:
                await self._has_output.wait()
                self._has_output.clear()
                while not self.broken.done() and (data := self._outbox.take()):
                    await self._process.write(data)
                    if len(data) > _BYTES_A_TURN:
                        await asyncio.sleep(0)
        except Exception as error:
            # If the runner has exited, the reader is about to say how, which tells more.
            await asyncio.wait([self.broken], timeout=_LAST_WORDS_SECONDS / 4)
            self.fail(self._with_stderr(f"writing to the runner failed: {describe(error)}"))

    async def _beat(self) -> None:
        # Silence is counted in beats, so that a blocked event loop is not blamed on the runner.
        while self._silent_beats <= _SILENT_BEATS:
            await asyncio.sleep(self._heartbeat_seconds)
            self._last_beat = self._loop.time()
            if self.greeting.done():  # until then, the set-up deadline applies
                self._silent_beats += 1
                self._outbox.send_control(FrameType.PING)
        seconds = self._heartbeat_seconds * _SILENT_BEATS
        self.fail(self._with_stderr(f"the runner went silent for {seconds:g} s"))

    async def _how_it_ended(self) -> str:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WORDS_SECONDS):
                    return f"the runner exited with status {await self._process.wait()}"
        except Exception as error:
            return f"the runner's output ended: {describe(error)}"
        return "the runner closed its output"

    def _with_stderr(self, reason: str) -> str:
        tail = self._process.stderr_tail.strip()
        return f"{reason}; stderr: {tail}" if tail else reason


def describe(error: BaseException) -> str:
    """A provider's error speaks for itself. Anything else is a provider's bug, so name it."""
    return str(error) if isinstance(error, ProviderError) else f"{type(error).__name__}: {error}"
