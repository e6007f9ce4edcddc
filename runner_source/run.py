"""One run as the supervisor sees it.

It ends in this order: the program finishes or passes a limit; its whole tree is killed; what is
left in its pipes is forwarded; its folder is removed; END is sent.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any

from remote_runtime.protocol.flow import Lane
from remote_runtime.protocol.frames import Frame, FrameType, pack_fields
from runner_source import folders, processes
from runner_source.confinement.walls import Walls
from runner_source.meter import Meter
from runner_source.relay import Relay
from runner_source.worker.lifecycle import OWN_FILES_BYTES
from runner_source.workers import Worker

_LOOK_SECONDS = 0.015
_DISK_LOOK_SECONDS = 0.05
_REST_PER_LOOK = 5  # rest this many times as long as a look took, so that looking stays cheap
_KILL_SECONDS = 4
_REMOVAL_SECONDS = 4


class Run:
    def __init__(self, lane: Lane, worker: Worker, walls: Walls, limits: dict[str, Any]) -> None:
        self._lane = lane
        self._worker = worker
        self._walls = walls
        self._wall_seconds: float = limits["wall_seconds"]
        self._free_bytes = limits["source_bytes"] + OWN_FILES_BYTES + walls.scaffolding_bytes
        self._meter = Meter(limits)
        self._relay = Relay(lane, worker)
        self._loop = asyncio.get_running_loop()
        self._killed = False
        self._pids: list[int] = []
        self._changed = asyncio.Event()
        worker.on_change = self._changed.set

    def receive(self, frame: Frame) -> None:
        if frame.type == FrameType.DATA:
            self._relay.deliver(frame.payload)
        elif frame.type == FrameType.CREDIT:
            self._lane.receive_credit(frame.payload)
        elif frame.type == FrameType.KILL:
            self._killed = True
            self._changed.set()

    async def supervise(self, send_control: Callable[[int, int], None]) -> None:
        worker = self._worker
        await self._until(lambda: worker.started or self._is_over())
        if worker.started:
            send_control(FrameType.STARTED, self._lane.run)
            await self._watch()

        worker.kill()
        clean = await self._until(lambda: worker.gone, _KILL_SECONDS)
        self._meter.record(worker.cpu_seconds, worker.peak_memory_bytes)
        self._relay.drain()
        worker.close()

        removal = self._loop.run_in_executor(None, folders.remove, worker.folder)
        await asyncio.wait([removal], timeout=_REMOVAL_SECONDS)  # a slower one carries on alone
        if removal.done():
            self._meter.check("disk_bytes", removal.result() - self._free_bytes)

        report = pack_fields(
            clean=clean,
            status=worker.status,
            limit=self._meter.exceeded,
            cpu_seconds=float(self._meter.cpu_seconds),
            peak_memory_bytes=self._meter.peak_memory_bytes,
            spawn_error=self._spawn_error(),
        )
        self._lane.finish(FrameType.END, report)

    def _spawn_error(self) -> str | None:
        if self._worker.started or self._killed or self._meter.exceeded:
            return None
        return self._worker.spawn_error or f"it exited with status {self._worker.status}"

    def _is_over(self) -> bool:
        worker = self._worker
        exited = worker.status is not None or worker.gone
        return self._killed or worker.done or exited or self._meter.exceeded is not None

    async def _watch(self) -> None:
        deadline = self._loop.time() + self._wall_seconds
        disk_watch = None
        rest = _LOOK_SECONDS
        while not await self._until(self._is_over, min(rest, deadline - self._loop.time())):
            began = time.thread_time()
            self._look()
            rest = max(_LOOK_SECONDS, (time.thread_time() - began) * _REST_PER_LOOK)
            if self._loop.time() >= deadline:
                self._meter.check("wall_seconds", float("inf"))
            disk_watch = disk_watch or asyncio.ensure_future(self._watch_disk())
        if disk_watch is not None:
            disk_watch.cancel()
        if self._worker.done:
            self._look()

    def _look(self) -> None:
        tree = processes.tree(self._worker.pid, adopts=self._walls.adopts_orphans)
        self._pids = [process.pid for process in tree]
        self._meter.observe(tree)

    async def _watch_disk(self) -> None:
        while True:
            began = self._loop.time()
            folder = self._worker.folder
            used = await self._loop.run_in_executor(None, folders.measure, folder, self._pids)
            self._meter.check("disk_bytes", used - self._free_bytes)
            await asyncio.sleep(max(_DISK_LOOK_SECONDS, (self._loop.time() - began) * 2))

    async def _until(self, condition: Callable[[], bool], seconds: float = 10**9) -> bool:
        deadline = self._loop.time() + seconds
        while not condition():
            if self._loop.time() >= deadline:
                return False
            self._changed.clear()
            timer = self._loop.call_at(deadline, self._changed.set)
            await self._changed.wait()
            timer.cancel()
        return True
