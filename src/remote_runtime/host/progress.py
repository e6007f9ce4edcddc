"""A run's state, with ways for the run's own task to wait on it."""

import asyncio
from collections.abc import Callable
from typing import Any

from remote_runtime.protocol.endings import Failure
from remote_runtime.protocol.run_state import RunState


class Progress:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self._changed: asyncio.Future[None] | None = None

    def has_ended(self) -> bool:
        return self.state.ending is not None

    def notify(self, _: object = None) -> None:
        if self._changed is not None and not self._changed.done():
            self._changed.set_result(None)

    def fail(self, failure: Failure) -> None:
        self.state.fail(failure)
        self.notify()

    async def reach(self, future: asyncio.Future[Any], seconds: float | None = None) -> bool:
        """Wait for `future`. Return false if the run ends, or the time is up, first."""
        if not future.done():
            future.add_done_callback(self.notify)
            await self.until(lambda: future.done() or self.has_ended(), seconds)
            future.remove_done_callback(self.notify)
        return future.done() and not self.has_ended()

    async def until(self, condition: Callable[[], bool], seconds: float | None) -> bool:
        if condition():
            return True
        loop, is_late = asyncio.get_running_loop(), False

        def expire() -> None:
            nonlocal is_late
            is_late = True
            self.notify()

        timer = None if seconds is None else loop.call_later(seconds, expire)
        try:
            while True:
                self._changed = loop.create_future()
                await self._changed
                if (is_met := condition()) or is_late:
                    return is_met
        finally:
            if timer is not None:
                timer.cancel()
