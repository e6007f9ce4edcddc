"""The host's own work for a run, such as checking arguments, arranged so that it stalls nobody.

A job starts on the event loop, since nearly all take well under a millisecond. One that proves
slow is started again on a thread, so a job must be safe to repeat. A thread helps only with Python
code: a single long call into C holds the GIL, and has to be avoided by the job itself.
"""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar
from weakref import WeakValueDictionary

from remote_runtime import on_host_thread
from remote_runtime.codemode.errors import ToolError
from remote_runtime.codemode.sizes import json_size

Value = TypeVar("Value")

_LOOP_SECONDS = 0.005
_THREAD_SLICE_SECONDS = 0.001
_LOOP_BYTES = 20_000
_FREE_SECONDS = 0.5


class Budget:
    """What is left of a run's `limits.calls`."""

    def __init__(self, calls: int) -> None:
        self._calls = self._calls_left = calls

    def check(self) -> None:
        if self._calls_left <= 0:
            problem = f"this run has used its budget of {self._calls} tool calls and reads"
            raise ToolError(problem, code="budget")

    def charge(self) -> None:
        self.check()
        self._calls_left -= 1


class Workload:
    """Does jobs one at a time, in order.

    With a `budget`, each job costs a call once `_FREE_SECONDS` of CPU have been spent.
    """

    def __init__(self, budget: Budget | None = None) -> None:
        self._budget = budget
        self._spent_seconds = 0.0
        self._lock = asyncio.Lock()
        self._share: _LoopShare | None = None

    async def do(self, function: Callable[[], Value]) -> Value:
        async with self._lock:
            if self._budget is not None and self._spent_seconds > _FREE_SECONDS:
                self._budget.charge()
            if self._share is None:
                self._share = _shares.setdefault(asyncio.get_running_loop(), _LoopShare())
            try:
                return await self._share.run(lambda: self._run(function, _Job(is_on_loop=True)))
            except _Interrupted:
                job = _Job(is_on_loop=False)
            try:
                return await on_host_thread(lambda: self._run(function, job))
            finally:
                job.is_abandoned = True

    def _run(self, function: Callable[[], Value], job: "_Job") -> Value:
        token, began = _current_job.set(job), time.thread_time()
        try:
            return function()
        finally:
            self._spent_seconds += time.thread_time() - began
            _current_job.reset(token)


def checkpoint() -> None:
    """A job calls this often. It moves a slow job off the loop, and ends one that nobody awaits."""
    if (job := _current_job.get(None)) is None:
        return
    if job.is_abandoned:
        raise _Interrupted
    elapsed = time.thread_time() - job.resumed_at
    if job.is_on_loop:
        if elapsed > _LOOP_SECONDS:
            raise _Interrupted
    elif elapsed > _THREAD_SLICE_SECONDS:
        # Otherwise the loop would wait 5 ms for the GIL after each of its system calls.
        time.sleep(_THREAD_SLICE_SECONDS / 10)
        job.resumed_at = time.thread_time()


def is_large(value: object) -> bool:
    """Whether it is too large to handle in one step of the loop."""
    return json_size(value, _LOOP_BYTES) >= _LOOP_BYTES


def leave_loop() -> None:
    """Have this job started again on a thread, unless it is on one."""
    if (job := _current_job.get(None)) is not None and job.is_on_loop:
        raise _Interrupted


class _Interrupted(BaseException):
    """It is no `Exception`, so that it passes through the handlers of a source's own `check`."""


class _Job:
    def __init__(self, *, is_on_loop: bool) -> None:
        self.is_on_loop = is_on_loop
        self.is_abandoned = False
        # Each thread has its own clock, so a job on a thread reads it at its first checkpoint.
        self.resumed_at = time.thread_time() if is_on_loop else 0.0


class _LoopShare:
    """Runs all runs' jobs in turn, with pauses that keep them to half of the loop's time."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._next_job_at = 0.0

    async def run(self, function: Callable[[], Value]) -> Value:
        async with self._lock:
            if (wait_seconds := self._next_job_at - time.monotonic()) > _LOOP_SECONDS:
                await asyncio.sleep(wait_seconds)
            began, cpu_began = time.monotonic(), time.thread_time()
            try:
                return function()
            finally:
                # On a busy machine a job holds the loop for longer than its CPU time. The pause
                # is counted from its end, or the wait for a core would pass for part of the pause.
                held_seconds = time.monotonic() - began
                cpu_seconds = time.thread_time() - cpu_began
                self._next_job_at = max(self._next_job_at, began) + held_seconds + cpu_seconds


_current_job: ContextVar[_Job] = ContextVar("job")
_shares: WeakValueDictionary[asyncio.AbstractEventLoop, _LoopShare] = WeakValueDictionary()
