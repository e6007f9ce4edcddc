"""Telling the client that a long run is alive, and what it has printed lately."""

import time

from mcp.server.session import ServerSession

from remote_runtime import LogEntry

_LATEST_CHARS = 500


class Progress:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._latest = ""

    def add(self, entry: LogEntry) -> None:
        self._latest = (self._latest + entry.text[-_LATEST_CHARS:])[-_LATEST_CHARS:]

    async def report(self, session: ServerSession) -> None:
        """Sent only if the client asked. Progress must increase, so it is the seconds elapsed."""
        seconds = round(time.monotonic() - self._began, 3)
        message = self._latest.strip() or f"Running for {seconds:.0f} s"
        await session.report_progress(seconds, message=message)
