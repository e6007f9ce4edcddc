"""Ctrl-C and its kin: an exception while there is nothing to clean up, an abort after that."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from remote_runtime import AbortSignal
from remote_runtime.cli.status import status_after_signal

# An impatient double press, or `timeout` signalling both us and our group, must not skip cleanup.
_PATIENCE_SECONDS = 3


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.status = status_after_signal(number)


def raising_interrupted() -> AbstractContextManager[None]:
    def interrupt(number: int) -> None:
        raise Interrupted(number)

    return _handling(interrupt)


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
        return _handling(self._handle)

    def _handle(self, number: int) -> None:
        status = status_after_signal(number)
        if self._signalled_at is None:
            self._signalled_at = time.monotonic()
            self.request(status, f"stopped by {signal.Signals(number).name}")
        elif time.monotonic() - self._signalled_at > _PATIENCE_SECONDS:
            os._exit(status)


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, lambda got, _: handler(got)) for number in numbers}
    try:
        yield
    finally:
        for number, restored in earlier.items():
            signal.signal(number, restored)
