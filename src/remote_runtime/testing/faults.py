"""Making a fake's steps fail or stall."""

import asyncio
from collections import defaultdict, deque
from concurrent.futures import Future
from typing import Literal, get_args

Step = Literal[
    "create", "upload", "spawn", "handshake", "renew", "write", "kill", "terminate", "destroy"
]


class Hold:
    """Keeps a step waiting. It works across threads, so it serves `SyncRuntime` too."""

    def __init__(self) -> None:
        self._reached: Future[None] = Future()
        self._released: Future[None] = Future()
        for future in (self._reached, self._released):
            future.set_running_or_notify_cancel()  # so that no waiter's cancellation reaches it

    async def reached(self) -> None:
        """Wait until the step has begun."""
        await asyncio.wrap_future(self._reached)

    def release(self) -> None:
        if not self._released.done():
            self._released.set_result(None)

    async def _wait(self) -> None:
        self._reached.set_result(None)
        await asyncio.wrap_future(self._released)


class Faults:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._planned: dict[Step, deque[Exception | Hold]] = defaultdict(deque)

    def plan(self, step: Step, fault: Exception | Hold) -> None:
        if step not in get_args(Step):
            raise ValueError(f"there is no step {step!r}; choose from {', '.join(get_args(Step))}")
        self._planned[step].append(fault)

    async def take(self, step: Step) -> None:
        self.steps.append(step)
        if self._planned[step]:
            fault = self._planned[step].popleft()
            if isinstance(fault, Exception):
                raise fault
            await fault._wait()
