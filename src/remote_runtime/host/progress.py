"""A run's state, with ways to wait on it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from remote_runtime.protocol.endings import Failure
from remote_runtime.protocol.run_state import RunState


class Progress:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self._changed = asyncio.Event()

    def has_ended(self) -> bool:
        return self.state.ending is not None

    def notify(self, _: object = None) -> None:
        self._changed.set()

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
        if not condition():
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not condition():
                        self._changed.clear()
                        await self._changed.wait()
        return condition()
