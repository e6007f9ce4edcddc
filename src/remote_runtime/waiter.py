"""Waiting for a condition, or for a quiet spell. The runner has it too, so it suits Python 3.9."""

from __future__ import annotations

import asyncio
from collections.abc import Callable


class Waiter:
    """One task waits, and whoever changes the state calls `notify`.

    Unlike with `asyncio.Condition`, the task is woken only once its condition holds.
    """

    def __init__(self) -> None:
        self._condition: Callable[[], bool] = bool
        self._woken: asyncio.Future[None] | None = None

    async def until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        """Return whether the condition came to hold in time."""
        if condition():
            return True
        loop = asyncio.get_running_loop()
        self._condition, self._woken = condition, loop.create_future()
        timer = None if seconds is None else loop.call_later(seconds, self._wake)
        try:
            await self._woken
        finally:
            self._condition = bool
            if timer is not None:
                timer.cancel()
        return condition()

    def notify(self) -> None:
        if self._condition():
            self._wake()

    def _wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)


class Alarm:
    """A timer that is set and cleared around every step, and seldom rings.

    Clearing it leaves the event loop's own timer running, which costs far less than making another.
    """

    def __init__(self, seconds: float, on_ring: Callable[[], object]) -> None:
        self._seconds = seconds
        self._on_ring = on_ring
        self._loop = asyncio.get_running_loop()
        self._due_at: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    def set(self) -> None:
        self._due_at = self._loop.time() + self._seconds
        if self._timer is None:
            self._start_timer(self._due_at)

    def clear(self) -> None:
        self._due_at = None

    def cancel(self) -> None:
        """As `clear`, and the event loop also lets go of `on_ring`."""
        if self._timer is not None:
            self._timer.cancel()
        self._due_at = self._timer = None

    def _start_timer(self, when: float) -> None:
        self._timer = self._loop.call_at(when, self._on_timer, when)

    def _on_timer(self, when: float) -> None:
        self._timer = None
        if self._due_at == when:
            self._due_at = None
            self._on_ring()
        elif self._due_at is not None:
            self._start_timer(self._due_at)
