"""The queue through which a provider's creates go, at the pace that its account allows.

Until E2B answers 429 there is no pace, and nothing waits. After that, creates go in order of
arrival, spaced by how many E2B was seen to accept in a second.

Several event loops may share the queue, so it has no task of its own: each create works out when
its turn comes, and sleeps until then or until the queue changes.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# E2B's plans count creates by the second. The margin allows for uneven delays on the way there.
_WINDOW_SECONDS = 1.0
_MARGIN = 1.05
_PACE_KEPT_SECONDS = 60
# A name can be withdrawn and then never created, so only the latest are remembered.
_REMEMBERED_WITHDRAWALS = 4096


class WithdrawnError(Exception):
    """The sandbox is no longer wanted."""


class NoTurnError(Exception):
    """The create's turn would come later than it is willing to wait."""


class QueueEntry:
    """One create's place in the queue, which it keeps from one request to the next."""

    def __init__(self, name: str, give_up_at: float) -> None:
        self.name = name
        self.give_up_at = give_up_at
        self.is_waiting = False
        self.sent_at = 0.0
        self.changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def wake(self) -> None:
        with suppress(RuntimeError):  # Its event loop has closed.
            self._loop.call_soon_threadsafe(self.changed.set)


class CreateQueue:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: list[QueueEntry] = []
        self._withdrawn: deque[str] = deque(maxlen=_REMEMBERED_WITHDRAWALS)
        self._accepted_at: list[float] = []
        """When recent requests were sent, leaving out those that were answered with 429."""
        self._interval_seconds = 0.0
        self._next_at = float("-inf")
        self._limited_at = float("-inf")

    def withdraw(self, name: str) -> None:
        with self._lock:
            self._withdrawn.append(name)
            self._wake_all()

    @contextmanager
    def join(self, name: str, patience_seconds: float) -> Iterator[QueueEntry]:
        entry = QueueEntry(name, time.monotonic() + patience_seconds)
        with self._lock:
            if not self._entries and time.monotonic() > self._limited_at + _PACE_KEPT_SECONDS:
                self._interval_seconds = 0.0
            self._entries.append(entry)
        try:
            yield entry
        finally:
            with self._lock:
                self._entries.remove(entry)
                self._wake_all()

    async def wait_for_turn(self, entry: QueueEntry, pause_seconds: float = 0) -> None:
        """Return when a request may be sent. `pause_seconds` holds back this create alone."""
        not_before = time.monotonic() + pause_seconds
        while (seconds := self._take_turn(entry, not_before)) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await entry.changed.wait()
            entry.changed.clear()

    def slow_down(self, entry: QueueEntry, pause_seconds: float) -> None:
        """Record that the entry's request got 429, and hold every create back for a time."""
        with self._lock:
            self._limited_at = now = time.monotonic()
            with suppress(ValueError):
                self._accepted_at.remove(entry.sent_at)
            self._interval_seconds = _WINDOW_SECONDS * _MARGIN / max(1, len(self._accepted_at))
            self._next_at = max(self._next_at, now + pause_seconds)
            self._wake_all()

    def _take_turn(self, entry: QueueEntry, not_before: float) -> float:
        """Return 0 if the turn is now the entry's, or else how long to sleep at most."""
        with self._lock:
            if entry.name in self._withdrawn:
                raise WithdrawnError
            now = time.monotonic()
            earliest = max(self._next_at, not_before)
            if earliest > max(now, entry.give_up_at):
                raise NoTurnError
            # Each entry ahead only delays this one, and cannot block it: its loop may have stopped.
            ahead = sum(each.is_waiting for each in self._entries[: self._entries.index(entry)])
            turn_at = max(self._next_at + ahead * self._interval_seconds, not_before)
            entry.is_waiting = not_before <= now < turn_at
            if now < turn_at:
                return (not_before if now < not_before else turn_at) - now
            entry.sent_at, self._next_at = now, now + self._interval_seconds
            self._accepted_at = [at for at in self._accepted_at if at > now - _WINDOW_SECONDS]
            self._accepted_at.append(now)
            self._wake_all()
            return 0

    def _wake_all(self) -> None:
        for entry in self._entries:
            entry.wake()
