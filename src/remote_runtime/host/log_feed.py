"""Hands a run's output to `on_log`, in order, without ever holding up the connection."""

import asyncio
import inspect
import logging
from typing import Any

from remote_runtime.host.request import OnLog
from remote_runtime.protocol.logs import Log, LogBuffer
from remote_runtime.results import LogEntry

_CATCH_UP_SECONDS = 10


def report_failed_callback() -> None:
    logging.getLogger("remote_runtime").exception("on_log raised; the run goes on")


class LogFeed:
    def __init__(self, on_log: OnLog) -> None:
        self._on_log = on_log
        self._pending = LogBuffer()
        self._has_news = asyncio.Event()
        self._closing = False
        self._task = asyncio.create_task(self._deliver())

    def add(self, log: Log) -> None:
        # A callback that lags gets fewer, longer entries.
        self._pending.add(log.stream, log.text.encode())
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
            stream, text = self._pending.take_oldest()
            try:
                outcome = self._on_log(LogEntry(stream=stream, text=text))
                if inspect.isawaitable(outcome):
                    await outcome
            except (Exception, SystemExit):
                if not has_failed:
                    report_failed_callback()
                has_failed = True
