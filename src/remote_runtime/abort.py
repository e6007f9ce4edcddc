"""Stopping runs from outside."""

import threading
from collections.abc import Callable


def reason_text(reason: object) -> str:
    return ("" if reason is None else str(reason)) or "the run was aborted"


class AbortSignal:
    """Aborts every run that was given it, now or later. Safe to use from any thread."""

    def __init__(self) -> None:
        self._reason: str | None = None
        self._listeners: set[Callable[[str], object]] = set()
        self._lock = threading.RLock()  # re-entrant, so that a signal handler may call `abort`

    @property
    def aborted(self) -> bool:
        return self._reason is not None

    @property
    def reason(self) -> str | None:
        return self._reason

    def abort(self, reason: object = None) -> None:
        """Abort, with `reason` as the runs' error message. Only the first call counts."""
        text = reason_text(reason)
        with self._lock:
            if self._reason is not None:
                return
            self._reason = text
            listeners = list(self._listeners)
        for listener in listeners:
            listener(text)

    def _listen(self, listener: Callable[[str], object]) -> Callable[[], None]:
        """Call `listener` on a later abort. Return a function that undoes this."""
        with self._lock:
            self._listeners.add(listener)

        def stop_listening() -> None:
            with self._lock:
                self._listeners.discard(listener)

        return stop_listening
