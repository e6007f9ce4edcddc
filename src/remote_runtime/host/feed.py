"""Hands a run's logs and displays to its callbacks, in order, and never holds up the connection."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from remote_runtime.host.codec import in_slices
from remote_runtime.host.request import OnLog, OnOutput
from remote_runtime.protocol.displays import Display
from remote_runtime.protocol.logs import Log, LogBuffer
from remote_runtime.results import LogEntry, Output

_CATCH_UP_SECONDS = 10


def report_failed_callback(name: str) -> None:
    logging.getLogger("remote_runtime").exception("%s raised; the run goes on", name)


def as_output(display: Display) -> Output:
    return Output(data=display.data, is_result=display.is_result, log_position=display.log_position)


class Feed:
    def __init__(self, on_log: OnLog | None, on_output: OnOutput | None) -> None:
        self._on_log = on_log
        self._on_output = on_output
        self._pending: deque[LogBuffer | Display] = deque()
        self._failed_callbacks: set[str] = set()
        self._has_pending = asyncio.Event()
        self._closing = False
        self._task = asyncio.create_task(self._deliver())

    def add(self, item: Log | Display) -> None:
        if isinstance(item, Display) and self._on_output is not None:
            self._pending.append(item)
        elif isinstance(item, Log) and self._on_log is not None:
            # A callback that lags gets fewer, longer entries.
            logs = self._pending[-1] if self._pending else None
            if not isinstance(logs, LogBuffer):
                self._pending.append(logs := LogBuffer())
            logs.add(item.stream, item.text.encode())
        self._has_pending.set()

    async def close(self, stopped: asyncio.Future[Any]) -> None:
        """Wait, within bounds, for the callbacks to catch up, unless the run is `stopped`."""
        self._closing = True
        self._has_pending.set()
        try:
            await asyncio.wait(
                [self._task, stopped],
                timeout=_CATCH_UP_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            self._task.cancel()
        await asyncio.wait([self._task], timeout=1)

    async def _deliver(self) -> None:
        while self._pending or not self._closing:
            if not self._pending:
                await self._has_pending.wait()
                self._has_pending.clear()
            elif isinstance(oldest := self._pending[0], Display):
                self._pending.popleft()
                await in_slices(oldest.decode())
                await self._call("on_output", self._on_output, as_output(oldest))
            elif oldest:
                stream, text = oldest.take_oldest()
                await self._call("on_log", self._on_log, LogEntry(stream=stream, text=text))
            else:
                self._pending.popleft()

    async def _call(
        self, name: str, callback: Callable[[Any], object] | None, item: object
    ) -> None:
        assert callback is not None
        try:
            outcome = callback(item)
            if inspect.isawaitable(outcome):
                await outcome
        except (Exception, SystemExit):
            if name not in self._failed_callbacks:
                report_failed_callback(name)
            self._failed_callbacks.add(name)
