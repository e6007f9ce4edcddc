"""Decides when the supervisor polls, in place of sleeping.

Waking a process on an idle processor takes longer than a host call's own work, and leaves it with
cold caches. So the supervisor stays awake through a burst of steps or calls. That takes processor
time, so these rules keep it to time that is going spare:

- It polls for `_POLL_SECONDS` after hearing from the host, if it last did so within
  `_BURST_GAP_SECONDS`. So a step that comes alone does not set it off. A program's output does
  only as a flood, which the host keeps answering with credit.
- There must be two processors or more, and between polls it gives way to any other process.
- If that keeps it waiting, the machine is busy, and it does not poll again for a while.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

_Event = TypeVar("_Event")

_BURST_GAP_SECONDS = 0.005
"""It is longer than a step takes without polling, even where wake-ups are slow."""
_POLL_SECONDS = 0.002
_BUSY_PAUSE_SECONDS = 0.1


class Polling:
    def __init__(self, processors: float) -> None:
        self._heard_at = self._polls_until = -math.inf
        self._paused_until = -math.inf if processors >= 2 else math.inf

    def note_host_heard(self) -> None:
        now = monotonic()
        if now - self._heard_at < _BURST_GAP_SECONDS and now > self._paused_until:
            self._polls_until = now + _POLL_SECONDS
        self._heard_at = now

    def wait(
        self, select: Callable[[float | None], list[_Event]], seconds: float | None
    ) -> list[_Event]:
        """Return what `select(seconds)` would."""
        began = now = monotonic()
        stop_at = self._polls_until
        if seconds is not None:
            stop_at = min(stop_at, began + seconds)
        while now < stop_at:
            if events := select(0):
                return events
            os.sched_yield()
            before, now = now, monotonic()
            if now - before > _POLL_SECONDS:
                self._paused_until = now + _BUSY_PAUSE_SECONDS
        return select(None if seconds is None else max(0, seconds - (now - began)))
