"""One run as the supervisor sees it.

It ends in this order: the program finishes or is stopped; its whole tree is killed; what is left
in its pipes is forwarded, and then its files; its folder is removed; END is sent. A session's run
is stopped by an interrupt, and if that works its worker is parked, with its folder, not killed.
"""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Callable
from typing import Any

from remote_runtime.protocol.flow import Lane
from remote_runtime.protocol.frames import Frame, FrameType, pack_fields, unpack_fields
from remote_runtime.protocol.messages import MessageDecoder, MessageKind
from remote_runtime.protocol.values import decode_value
from runner_source import folders, processes
from runner_source.confinement.walls import Walls
from runner_source.fork_server import Order
from runner_source.meter import Meter
from runner_source.relay import Relay
from runner_source.workers import Worker

_LOOK_SECONDS = 0.015
_DISK_LOOK_SECONDS = 0.05
_REST_PER_LOOK = 5  # rest this many times as long as a look took, so that looking stays cheap
_INTERRUPT_SECONDS = 1
_INTERRUPTS = 10
_PARK_SECONDS = 1
_KILL_SECONDS = 4
_REMOVAL_SECONDS = 3
_OWN_FILES_BYTES = 32 * folders.ENTRY_BYTES
_SMALL_BYTES = 128 * 2**20
_SURVIVABLE = {"wall_seconds", "cpu_seconds"}


class Run:
    def __init__(self, lane: Lane, worker: Worker, walls: Walls, terms: dict[str, Any]) -> None:
        self._lane = lane
        self._worker = worker
        self._walls = walls
        self._limits: dict[str, Any] = terms["limits"]
        self._in_session = terms["session"] is not None
        self._meter = Meter(self._limits, own_processes=terms["language"] == "shell")
        self._relay = Relay(lane, worker)
        self._files = MessageDecoder({MessageKind.FILE: float("inf")})
        self._loop = asyncio.get_running_loop()
        self._refusal: dict[str, str] = {}
        self._stop: dict[str, Any] | None = None
        self._pids: list[int] = []
        self._awaited: Callable[[], bool] = bool
        self._woken: asyncio.Future[None] | None = None
        worker.on_change = self._notice
        # What the runner itself keeps in the folder, which is not charged to the program.
        self._free_bytes = _OWN_FILES_BYTES + walls.scaffolding_bytes + terms["source_bytes"]
        worker.started = worker.done = False
        self._opened = False

    def receive(self, frame: Frame) -> None:
        if frame.type == FrameType.FILES:
            self._store(frame.payload)
        elif frame.type == FrameType.DATA and not self._refusal:
            self._relay.deliver(frame.payload)
            self._opened = True
        elif frame.type == FrameType.CREDIT:
            self._lane.receive_credit(frame.payload)
        elif frame.type == FrameType.KILL:
            self._stop = unpack_fields(frame.payload)
        if not self._worker.started or self._stop:
            self._notice()

    async def supervise(self, send_control: Callable[[int, int], None]) -> bool:
        """Return whether the worker was kept for its session's next run."""
        worker = self._worker
        is_resumed = worker.parked
        kills_before = processes.out_of_memory_kills()
        if await self._start():
            send_control(FrameType.STARTED, self._lane.run)
            await self._watch(self._limits["wall_seconds"], self._is_over)
            if not self._is_over():
                self._meter.check("wall_seconds", float("inf"))
            if worker.status == -signal.SIGKILL and processes.out_of_memory_kills() > kills_before:
                self._meter.check("sandbox_memory", float("inf"))
        elif is_resumed and worker.has_exited:
            self._refusal = {"spawn_error": "the session's process died while it was idle"}

        kept = self._may_keep() and await self._park()
        if kept:
            self._meter.check("disk_bytes", await self._measure_folder() - self._free_bytes)
            kept = self._may_keep()
        if not kept:
            if not worker.has_exited:
                is_small = worker.done and self._meter.peak_memory_bytes < _SMALL_BYTES
                worker.order(Order.KILL, is_small and len(self._pids) == 1)
            await self._until(lambda: worker.gone, _KILL_SECONDS)
            # The kernel's peak is that of the worker's whole life.
            self._meter.record(worker.cpu_seconds, 0 if is_resumed else worker.peak_memory_bytes)
        self._relay.close()
        clean = kept or worker.gone
        if clean and worker.started and (self._stop is None or self._stop["files"]):
            await self._return_files()
        if not kept:
            await self._remove_folder()

        report = pack_fields(
            clean=clean,
            kept=kept,
            status=worker.status,
            limit=next(iter(self._meter.exceeded), None),
            cpu_seconds=float(self._meter.cpu_seconds),
            peak_memory_bytes=self._meter.peak_memory_bytes,
            **self._why_it_never_started(),
        )
        self._lane.finish(FrameType.END, report)
        return kept

    def _store(self, data: bytes) -> None:
        self._lane.acknowledge(len(data))
        for message in self._files.feed(data):
            file = decode_value(message.body or b"")
            try:
                self._worker.exchange.store(**file)
            except OSError as error:
                problem = f"the file {file['name']!r} could not be written: {error.strerror}"
                self._refusal = {"setup_error": problem}

    async def _start(self) -> bool:
        """The program's files come before it does, so they are written while the worker rests."""
        worker = self._worker
        await self._until(lambda: (worker.ready and self._opened) or self._is_over())
        if self._is_over():
            return False
        if worker.parked:
            self._meter.discount(self._tree())
            worker.parked = False
            worker.order(Order.RESUME)
        self._meter.set_backstops(worker.pid, self._free_bytes, self._walls, self._in_session)
        self._relay.open()
        await self._until(lambda: worker.started or self._is_over())
        if self._may_keep() and self._stop and self._stop["delivered"]:
            # It is about to start, and only then can it be interrupted.
            await self._until(lambda: worker.started or worker.has_exited, _INTERRUPT_SECONDS)
            self._stop["keep"] = worker.started
        return worker.started

    def _why_it_never_started(self) -> dict[str, str]:
        if self._worker.started or self._stop is not None:
            return {}
        exited = {"spawn_error": f"it exited with status {self._worker.status}"}
        return self._refusal or self._worker.refusal or exited

    def _is_over(self) -> bool:
        worker = self._worker
        stopped = self._stop is not None or self._refusal or self._meter.exceeded
        return bool(stopped) or worker.done or worker.has_exited

    def _may_keep(self) -> bool:
        return (
            self._in_session
            and not self._worker.has_exited
            and (self._stop is None or self._stop["keep"])
            and _SURVIVABLE.issuperset(self._meter.exceeded)
        )

    async def _park(self) -> bool:
        worker = self._worker
        for _ in range(_INTERRUPTS):  # a worker passes over one that comes at a bad moment
            if worker.started and not worker.done and self._may_keep():
                worker.order(Order.INTERRUPT)
                seconds = _INTERRUPT_SECONDS / _INTERRUPTS
                await self._watch(seconds, lambda: worker.done or not self._may_keep())
        if worker.started and not worker.done:
            return False
        if not worker.parked and await self._until(lambda: worker.ready, _PARK_SECONDS):
            worker.order(Order.PARK)
            await self._until(lambda: worker.parked or worker.has_exited, _PARK_SECONDS)
        return worker.parked

    async def _return_files(self) -> None:
        exchange, limits = self._worker.exchange, self._limits
        if not exchange.is_untouched():
            messages = await self._loop.run_in_executor(
                None, exchange.collect, limits["message_bytes"], limits["files_bytes"]
            )
            for message in messages:
                self._lane.send(FrameType.FILES, message)

    async def _measure_folder(self) -> int:
        if (few := folders.few_small_entries(self._worker.folder)) is not None:
            return few.size_bytes
        return await self._loop.run_in_executor(None, folders.measure, self._worker.folder)

    async def _remove_folder(self) -> None:
        few = folders.few_small_entries(self._worker.folder) if self._worker.gone else None
        if few is not None:
            self._meter.check("disk_bytes", few.size_bytes - self._free_bytes)
            if few.remove():
                return
        removal = self._loop.run_in_executor(None, folders.remove, self._worker.folder)
        await asyncio.wait([removal], timeout=_REMOVAL_SECONDS)  # a slower one carries on alone
        if removal.done():
            self._meter.check("disk_bytes", removal.result() - self._free_bytes)

    async def _watch(self, seconds: float, is_over: Callable[[], bool]) -> None:
        deadline = self._loop.time() + seconds
        disk_watch = None
        rest = _LOOK_SECONDS
        while (left := deadline - self._loop.time()) > 0:
            if await self._until(is_over, min(rest, left)):
                break
            began = time.thread_time()
            self._meter.observe(self._tree())
            rest = max(_LOOK_SECONDS, (time.thread_time() - began) * _REST_PER_LOOK)
            disk_watch = disk_watch or asyncio.ensure_future(self._watch_disk())
        if disk_watch is not None:
            disk_watch.cancel()
        if self._worker.done and not self._worker.has_exited:
            self._meter.observe(self._tree())

    def _tree(self) -> list[processes.Process]:
        tree = processes.tree(self._worker.pid, adopts=self._walls.adopts_orphans)
        self._pids = [process.pid for process in tree]
        return tree

    async def _watch_disk(self) -> None:
        while True:
            began = self._loop.time()
            folder = self._worker.folder
            used = await self._loop.run_in_executor(None, folders.measure, folder, self._pids)
            self._meter.check("disk_bytes", used - self._free_bytes)
            await asyncio.sleep(max(_DISK_LOOK_SECONDS, (self._loop.time() - began) * 2))

    async def _until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        if condition():
            return True
        self._awaited, self._woken = condition, self._loop.create_future()
        timer = None if seconds is None else self._loop.call_later(seconds, self._wake)
        await self._woken
        if timer is not None:
            timer.cancel()
        return condition()

    def _notice(self) -> None:
        if self._awaited():
            self._wake()

    def _wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)
