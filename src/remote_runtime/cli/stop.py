"""Ending the command early once it has a sandbox: the run is aborted, and cleanup is awaited."""

import os
import signal
import time
from contextlib import AbstractContextManager

from remote_runtime import AbortSignal
from remote_runtime.cli.signals import handling_signals, status_after_signal

# A second signal exits at once, but only this long after the first. A double press, or `timeout`
# signalling both us and our group, must not skip cleanup.
_CLEANUP_GRACE_SECONDS = 3


class Stop:
    """Why the command is ending early, if it is. The first reason counts."""

    def __init__(self) -> None:
        self.signal = AbortSignal()
        self.status: int | None = None
        self.explanation: str | None = None
        self._signalled_at: float | None = None

    def request(self, status: int, explanation: str | None) -> None:
        if self.status is None:
            self.status, self.explanation = status, explanation
            self.signal.abort(explanation)

    def on_signals(self) -> AbstractContextManager[None]:
        return handling_signals(self._handle)

    def _handle(self, number: int) -> None:
        status = status_after_signal(number)
        if self._signalled_at is None:
            self._signalled_at = time.monotonic()
            self.request(status, f"stopped by {signal.Signals(number).name}")
        elif time.monotonic() - self._signalled_at > _CLEANUP_GRACE_SECONDS:
            os._exit(status)
