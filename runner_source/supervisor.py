"""The one long-lived process of a sandbox. It carries every run on its stdin and stdout."""

from __future__ import annotations

import asyncio
import os
import socket
from typing import Any

from remote_runtime.protocol.flow import Lane, Outbox
from remote_runtime.protocol.frames import (
    PATIENCE_BEATS,
    PROTOCOL_VERSION,
    Frame,
    FrameDecoder,
    FrameType,
    pack_fields,
    unpack_fields,
)
from runner_source import processes
from runner_source.confinement.walls import Walls
from runner_source.run import Run
from runner_source.worker.contract import Kind
from runner_source.workers import Worker, Workers

_STDIN, _STDOUT = 0, 1
_READ_BYTES = 120 * 1024  # any more, and each read's buffer would be a memory map of its own


class Supervisor:
    def __init__(self, walls: Walls, fork_server: socket.socket, decoder: FrameDecoder) -> None:
        self._walls = walls
        self._decoder = decoder
        self._loop = asyncio.get_running_loop()
        self._finished: asyncio.Future[str | None] = self._loop.create_future()
        self._workers = Workers(walls, fork_server, lambda: self._finish("the fork server died"))
        self._outbox = Outbox(self._schedule_write)
        self._unwritten = memoryview(b"")
        self._write_is_due = self._awaits_room = False
        self._silent_beats = 0
        self._runs: dict[int, Run] = {}
        self._parked: dict[int, Worker] = {}  # by session
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self) -> str | None:
        """Serve until the host leaves. Return the reason if it was anything else."""
        self._loop.set_exception_handler(self._on_fault)
        os.set_blocking(_STDIN, False)
        os.set_blocking(_STDOUT, False)
        self._loop.add_reader(_STDIN, self._read)
        hello = pack_fields(
            version=PROTOCOL_VERSION,
            isolation=self._walls.names,
            memory_bytes=processes.memory_bytes(),
        )
        self._outbox.send_control(FrameType.HELLO, 0, hello)
        self._workers.restock()
        self._beat()
        return await self._finished

    def _finish(self, problem: str | None) -> None:
        if not self._finished.done():
            self._finished.set_result(problem)

    def _on_fault(self, _: object, context: dict[str, Any]) -> None:
        # Carrying on could leave a program unwatched.
        self._finish(f"{context['message']}: {context.get('exception')!r}")

    def _beat(self) -> None:
        # Counted in beats, not read off a clock, so that a suspended machine is forgiven.
        self._silent_beats += 1
        if self._silent_beats > PATIENCE_BEATS:
            self._finish("the host's heartbeats stopped")
        self._loop.call_later(self._walls.policy.heartbeat_seconds, self._beat)

    def _read(self) -> None:
        try:
            data = os.read(_STDIN, _READ_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._loop.remove_reader(_STDIN)
            self._finish(None)
        self._silent_beats = 0
        for frame in self._decoder.feed(data):
            self._receive(frame)

    def _receive(self, frame: Frame) -> None:
        if frame.type == FrameType.PING:
            self._outbox.send_control(FrameType.PONG)
        elif frame.run in self._runs:
            self._runs[frame.run].receive(frame)
        elif frame.type == FrameType.START and (terms := unpack_fields(frame.payload)):
            self._start(Lane(self._outbox, frame.run), terms)

    def _start(self, lane: Lane, terms: dict[str, Any]) -> None:
        is_node = terms["language"] == "typescript"
        kind = Kind(max(16, min(terms["heap_bytes"] >> 20, 2**20)) if is_node else 0)
        try:
            worker = self._parked.pop(terms["session"], None) or self._workers.take(kind)
        except OSError as error:
            lane.finish(FrameType.END, pack_fields(clean=True, spawn_error=str(error)))
            return
        self._runs[lane.run] = Run(lane, worker, self._walls, terms)
        task = self._loop.create_task(self._supervise(lane.run, worker, terms["session"]))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _supervise(self, run: int, worker: Worker, session: int) -> None:
        try:
            if await self._runs[run].supervise(self._outbox.send_control):
                self._parked[session] = worker
            else:
                self._loop.call_soon(worker.close)  # after END has been written
        except Exception as error:
            self._finish(f"supervising a run failed: {error!r}")
        del self._runs[run]
        self._workers.restock_soon()

    def _schedule_write(self) -> None:
        if not self._write_is_due:
            self._write_is_due = True
            self._loop.call_soon(self._write)

    def _write(self) -> None:
        try:
            while data := self._unwritten or memoryview(self._outbox.take()):
                self._unwritten = data
                self._unwritten = data[os.write(_STDOUT, data) :]
        except BlockingIOError:
            if not self._awaits_room:
                self._awaits_room = True
                self._loop.add_writer(_STDOUT, self._write)
            return
        except OSError:
            self._finish(None)
        if self._awaits_room:
            self._loop.remove_writer(_STDOUT)
        self._write_is_due = self._awaits_room = False
