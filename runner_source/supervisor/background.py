"""Watches the interpreters of a session whose work goes on between its steps.

Between steps an interpreter is metered under the session's limits, with its CPU time counted afresh
from each step. The first time that it passes one, its jobs are ended. If it had none, or passes one
again before the next step, it is ended itself.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from remote_runtime.protocol.frames import CHUNK_BYTES, FrameType
from runner_source.supervisor.meter import Meter
from runner_source.supervisor.run_folder import RunFolder
from runner_source.supervisor.workers import Worker

_LOOK_SECONDS = 0.03
_DISK_LOOK_SECONDS = 0.1
_PAUSE_TO_LOOK_RATIO = 10
_BACKLOG_BYTES = 256 * 1024
_BACKLOG_ENTRIES = 2000
_ENDED = "The {} interpreter has ended, with its variables and background jobs: {}."


class Backlog:
    """The latest of the output that no step has taken yet."""

    def __init__(self) -> None:
        self._entries: deque[tuple[FrameType, bytearray]] = deque()
        self._size_bytes = self._dropped_bytes = 0

    def add(self, stream: FrameType, data: bytes) -> None:
        if not self._entries or self._entries[-1][0] != stream:
            self._entries.append((stream, bytearray()))
        self._entries[-1][1].extend(data)
        self._size_bytes += len(data)
        self._trim(_BACKLOG_BYTES)

    def take(self, max_bytes: int) -> Iterator[tuple[FrameType, bytes]]:
        self._trim(max_bytes)
        entries, self._entries, self._size_bytes = self._entries, deque(), 0
        return ((stream, bytes(data)) for stream, data in entries)

    def take_dropped_bytes(self) -> int:
        dropped_bytes, self._dropped_bytes = self._dropped_bytes, 0
        return dropped_bytes

    def _trim(self, max_bytes: int) -> None:
        while self._size_bytes > max_bytes or len(self._entries) > _BACKLOG_ENTRIES:
            oldest = self._entries[0][1]
            excess_bytes = self._size_bytes - max_bytes
            cut_bytes = min(len(oldest), excess_bytes) if excess_bytes > 0 else len(oldest)
            del oldest[:cut_bytes]
            self._size_bytes -= cut_bytes
            self._dropped_bytes += cut_bytes
            if not oldest:
                self._entries.popleft()


class Background:
    """`new_meter` makes a meter of a worker, which calls its second argument at a limit."""

    def __init__(
        self, folder: RunFolder, new_meter: Callable[[Worker, Callable[[str], None]], Meter]
    ) -> None:
        self.backlog = Backlog()
        self._notes: dict[str, None] = {}
        self._folder = folder
        self._new_meter = new_meter
        self._meters: dict[Worker, Meter] = {}
        self._meter_aside: Meter | None = None
        self._passed_limits: dict[Worker, str] = {}
        self._warned: set[Worker] = set()
        self._disk_bytes = 0
        self._turn = asyncio.Lock()
        self._is_closed = False

    def end_step(self, worker: Worker) -> None:
        meter, self._meter_aside = self._meter_aside, None
        if meter is None:
            self._meter_afresh(worker)
        else:
            self._meters[worker] = meter
        worker.pipes.on_output = partial(self._read, worker)
        worker.pipes.listen([worker.pipes.stdout, worker.pipes.stderr])

    async def begin_step(self, worker: Worker, *, renews: bool) -> None:
        """The host may ask for a report at any time, so that must not renew the CPU allowance."""
        async with self._turn:
            meter = self._meters.pop(worker, None)
            self._meter_aside = None if renews else meter
            if renews:
                self._passed_limits.pop(worker, None)
                self._warned.clear()
                for other in self._meters:
                    self._meter_afresh(other)

    def read_waiting_output(self) -> None:
        for worker in self._meters:
            for descriptor in worker.pipes.waiting_output():
                self._read(worker, descriptor)

    def take_notes(self) -> list[str]:
        notes, self._notes = list(self._notes), {}
        if dropped_bytes := self.backlog.take_dropped_bytes():
            notes.append(
                f"{dropped_bytes} bytes of output were dropped while background jobs ran, and the "
                "latest was kept. Redirect a job's output to a file to keep it all."
            )
        return notes

    async def close(self) -> None:
        async with self._turn:
            self._is_closed = True
            self._meters.clear()

    def _meter_afresh(self, worker: Worker) -> None:
        self._meters[worker] = self._new_meter(worker, partial(self._on_limit, worker))

    def _on_limit(self, worker: Worker, limit: str) -> None:
        self._passed_limits.setdefault(worker, limit)

    def _read(self, worker: Worker, descriptor: int) -> None:
        data = b""
        if descriptor != worker.pipes.data:  # on which only a step has anything to say
            with suppress(OSError):
                try:
                    data = os.read(descriptor, CHUNK_BYTES)
                except BlockingIOError:
                    return
        if data:
            stream = FrameType.STDOUT if descriptor == worker.pipes.stdout else FrameType.STDERR
            self.backlog.add(stream, data)
        else:
            worker.pipes.ignore([descriptor])

    async def watch(self) -> None:
        pause_seconds, disk_look_at = _LOOK_SECONDS, 0.0
        while not self._is_closed:
            await asyncio.sleep(pause_seconds)
            if self._meters and (began := time.monotonic()) > disk_look_at:
                await self._look_at_disk()
                spent_seconds = time.monotonic() - began
                disk_look_at = began + max(_DISK_LOOK_SECONDS, spent_seconds * _PAUSE_TO_LOOK_RATIO)
            began = time.process_time()
            async with self._turn:
                await self._look_at_processes()
            pause_seconds = max(_LOOK_SECONDS, (time.process_time() - began) * _PAUSE_TO_LOOK_RATIO)

    async def _look_at_disk(self) -> None:
        """A folder stays over its limit once its writer is gone, so only growth counts."""
        folder_bytes = await self._folder.measure(is_quiet=False)
        for worker in list(self._meters):
            await worker.hidden_use.look(worker.last_tree)
        used = [meter.disk_bytes(folder_bytes) for meter in self._meters.values()]
        has_grown, self._disk_bytes = max(used, default=0) > self._disk_bytes, max(used, default=0)
        for meter in self._meters.values() if has_grown else ():
            meter.observe_disk(folder_bytes)

    async def _look_at_processes(self) -> None:
        for worker, meter in list(self._meters.items()):
            if worker.is_ready:
                await meter.observe()
                meter.observe_kills()
            if limit := self._passed_limits.pop(worker, None):
                await self._enforce(worker, limit)
            elif worker.has_exited:
                self._notes[_ENDED.format(worker.language, "its process died")] = None
            if not worker.is_ready:
                self.read_waiting_output()
                del self._meters[worker]

    async def _enforce(self, worker: Worker, limit: str) -> None:
        reason = f"the session passed its limit ({limit}) between runs"
        if worker.is_ready and not (worker.was_alone or worker in self._warned):
            self._warned.add(worker)
            await worker.parking.park()
            worker.parking.resume()
            worker.look()
            worker.forget_use_by_children()
            self._meter_afresh(worker)
            self._notes[f"The {worker.language} background jobs were ended: {reason}."] = None
        elif limit != "disk_bytes" or worker in self._warned:
            await worker.kill()
            self._notes[_ENDED.format(worker.language, reason)] = None
        else:  # Another interpreter's job may be the writer, and that has just been ended.
            self._warned.add(worker)
