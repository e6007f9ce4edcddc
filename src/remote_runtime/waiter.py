"""Waiting for a condition on plain state. It is bundled into the runner, so it suits Python 3.9."""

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
