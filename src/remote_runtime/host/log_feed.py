"""Hands a run's output to `on_log`, in order, without ever holding up the connection."""

import asyncio
import inspect
import logging
from collections import deque
from typing import Any

from remote_runtime.host.request import OnLog
from remote_runtime.protocol.host_side import Log, Stream
from remote_runtime.results import LogEntry

_CATCH_UP_SECONDS = 10


def report_failed_callback() -> None:
    logging.getLogger("remote_runtime").exception("on_log raised; the run goes on")


class LogFeed:
    def __init__(self, on_log: OnLog) -> None:
        self._on_log = on_log
        self._pending: deque[tuple[Stream, bytearray]] = deque()
        self._has_news = asyncio.Event()
        self._closing = False
        self._task = asyncio.create_task(self._deliver())

    def add(self, log: Log) -> None:
        # A callback that lags gets fewer, longer entries.
        if not self._pending or self._pending[-1][0] != log.stream:
            self._pending.append((log.stream, bytearray()))
        self._pending[-1][1].extend(log.text.encode())
        self._has_news.set()

    async def close(self, hurry: asyncio.Future[Any]) -> None:
        """Wait, within bounds, for the callback to catch up."""
        self._closing = True
        self._has_news.set()
        try:
            await asyncio.wait(
                [self._task, hurry], timeout=_CATCH_UP_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            self._task.cancel()
        await asyncio.wait([self._task], timeout=1)

    async def _deliver(self) -> None:
        has_failed = False
        while self._pending or not self._closing:
            if not self._pending:
                await self._has_news.wait()
                self._has_news.clear()
                continue
            stream, data = self._pending.popleft()
            try:
                outcome = self._on_log(LogEntry(stream=stream, text=data.decode()))
                if inspect.isawaitable(outcome):
                    await outcome
            except (Exception, SystemExit):
                if not has_failed:
                    report_failed_callback()
                has_failed = True
