"""Decides when the supervisor polls for a moment before it sleeps.

Waking a process on an idle processor takes longer than a host call's own work, and leaves it with
cold caches. So while bytes are going quickly to and fro, the supervisor stays awake for the next.
That takes processor time, so it is done only where the time is going spare:

- The last wait was short. After one that is long, it sleeps at once until one is short again.
- There is more than one processor, and between polls it gives way to any process that wants this.
- If that keeps it waiting, the machine is busy, and it does not poll again for a while.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

_Event = TypeVar("_Event")

_POLL_SECONDS = 0.0006
_HELD_UP_SECONDS = 0.002
_BUSY_PAUSE_SECONDS = 0.1


class Polling:
    def __init__(self, processors: int) -> None:
        self._was_quick = False
        self._allowed_from = 0.0 if processors > 1 else float("inf")

    def wait(
        self, select: Callable[[float | None], list[_Event]], seconds: float | None
    ) -> list[_Event]:
        """Return what `select(seconds)` would."""
        if seconds is not None and seconds <= _POLL_SECONDS:
            return select(seconds)
        began = now = monotonic()
        events: list[_Event] = []
        if self._was_quick and began >= self._allowed_from:
            while not (events := select(0)) and now - began < _POLL_SECONDS:
                os.sched_yield()
                now = monotonic()
            if now - began > _HELD_UP_SECONDS:
                self._allowed_from = now + _BUSY_PAUSE_SECONDS
        if not events:
            events = select(None if seconds is None else seconds - (now - began))
            now = monotonic()
        self._was_quick = now - began < _POLL_SECONDS
        return events
