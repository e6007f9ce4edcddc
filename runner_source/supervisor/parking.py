"""Keeps a session's interpreter from running between its steps.

To park it, a signal stops it and everything beneath it is killed. One that cannot be parked, or
that wakes by itself, is killed too, since nothing would be watching it.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import signal
from enum import Enum, auto
from typing import TYPE_CHECKING

from remote_runtime.waiter import Alarm
from runner_source import processes

if TYPE_CHECKING:
    from runner_source.supervisor.workers import Worker

_DELAY_SECONDS = 0.01
_PARK_SECONDS = 1
_LATE_TICKS_SECONDS = 0.025
"""A process shows as stopped before it leaves the processor, so its two clocks may yet tick."""
_REAP_LOOKS = 100
_QUICK_LOOKS = 10


class _State(Enum):
    AWAKE = auto()
    PARKING = auto()
    """It has been told to stop, but it or its children may still be running."""
    PARKED = auto()


class Parking:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._state = _State.AWAKE
        self._delay = Alarm(_DELAY_SECONDS, self._begin)
        self._task: asyncio.Task[None] | None = None
        self._parked_cpu_seconds = 0.0
        self._is_due = False

    def park_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._delay.set()

    async def park(self) -> None:
        await self._stop_and_clear()
        if self._is_parked and (zombies := self._other_pids()):
            # Only their parent can reap them, and it must be running to do so. If it will not, they
            # stay, and count towards its ceiling on tasks.
            self._state = _State.PARKING
            for _ in range(_REAP_LOOKS):
                # Each time, since Python overlooks a signal that comes just as it begins to wait.
                processes.kill([self._worker.pid], signal.SIGCONT)
                await asyncio.sleep(0.001)
                if zombies.isdisjoint(self._other_pids()):
                    break
            await self._stop_and_clear()

    def resume(self) -> None:
        self._is_due = False
        self._delay.clear()
        if self._task is not None:
            self._task.cancel()
            self._task = None
        if self._state is not _State.AWAKE and self._worker.is_ready:
            self._state = _State.AWAKE
            processes.kill([self._worker.pid], signal.SIGCONT)

    def kill_if_woken(self) -> None:
        """Call when it has stopped or continued, which may be old news of our own signals."""
        if self._is_parked:
            stopped = processes.if_stopped(self._worker.pid)
            has_run = stopped is None or stopped.cpu_seconds > self._parked_cpu_seconds
            if has_run or not self._worker.clear_beneath():
                self._worker.order_kill()

    @property
    def _is_parked(self) -> bool:
        return self._state is _State.PARKED and self._worker.is_ready

    def _begin(self) -> None:
        self._task = asyncio.ensure_future(self.park())

    def _other_pids(self) -> set[int]:
        return {process.pid for process in self._worker.own_processes()} - {self._worker.pid}

    async def _stop_and_clear(self) -> None:
        worker, loop = self._worker, asyncio.get_running_loop()
        deadline = loop.time() + _PARK_SECONDS
        for looks in itertools.count():
            if self._state is _State.PARKED or not worker.is_ready:
                return
            self._state = _State.PARKING
            processes.kill([worker.pid], signal.SIGSTOP)
            os.sched_yield()  # It needs a processor in order to stop.
            stopped = processes.if_stopped(worker.pid)
            if stopped and worker.clear_beneath():
                self._state = _State.PARKED
                self._parked_cpu_seconds = stopped.cpu_seconds + _LATE_TICKS_SECONDS
            elif loop.time() > deadline:
                worker.order_kill()
                return
            else:
                await asyncio.sleep(0 if looks < _QUICK_LOOKS else 0.002)
