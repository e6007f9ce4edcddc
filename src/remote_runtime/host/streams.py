"""Moves bytes between a wire and the provider's process that carries it.

One task reads, and never awaits a user's code. One task writes, so that cancelling a run cannot cut
a frame. Handing bytes to a task costs a turn of the event loop, which is much of a host call's
time, so a `DirectProcess` is spared that wherever it need not wait.
"""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from remote_runtime.providers.seam import DirectProcess, Process

_BYTES_A_TURN = 4096


async def read_from(process: Process, receive: Callable[[bytes], None]) -> None:
    """Return at the end of the process's output."""
    if isinstance(process, DirectProcess):
        await process.read_into(receive)
        return
    unbroken_bytes = 0
    while data := await process.read():
        receive(data)
        unbroken_bytes += len(data)
        if unbroken_bytes > _BYTES_A_TURN:  # a flood must not keep the event loop to itself
            unbroken_bytes = 0
            await asyncio.sleep(0)


class Writer:
    """Writes what `take` gives to the current process: from a task, or at once where it can."""

    def __init__(self, take: Callable[[], bytes]) -> None:
        self._take = take
        self._has_output = asyncio.Event()
        self._idle_process: DirectProcess | None = None
        """Set while the writing task waits for output, if it can be written to without the task."""
        self._is_bypassed = False
        """Set while `send_at_once` queues output, for which the task need not be woken."""
        self._unwritten = b""

    def notify(self) -> None:
        """Call when `take` may have something new to give."""
        if not self._is_bypassed:
            self._has_output.set()

    async def write_to(self, process: Process) -> NoReturn:
        direct = process if isinstance(process, DirectProcess) else None
        self._unwritten = b""  # It was for an earlier process.
        while True:
            self._has_output.clear()
            while data := self._unwritten or self._take():
                self._unwritten = b""
                await process.write(data)
                if len(data) > _BYTES_A_TURN:
                    await asyncio.sleep(0)
            self._idle_process = direct
            try:
                await self._has_output.wait()
            finally:
                self._idle_process = None

    def send_at_once(self, queue_output: Callable[[], object]) -> None:
        """Write what `queue_output` queues in this turn of the event loop, as far as can be."""
        if (process := self._idle_process) is None or self._unwritten:
            queue_output()
            return
        self._is_bypassed = True
        try:
            queue_output()
        finally:
            self._is_bypassed = False
        data = self._take()  # which notifies if it leaves any
        self._unwritten = data[process.write_now(data) :]
        if self._unwritten:
            self.notify()
