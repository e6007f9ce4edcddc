"""The supervisor itself: it finds each run a worker, and keeps sessions between their steps."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Coroutine
from typing import Any, NamedTuple

from remote_runtime.protocol import events
from remote_runtime.protocol.frames import PROTOCOL_VERSION
from remote_runtime.protocol.supervisor_side import SupervisorCore
from remote_runtime.protocol.wire import Wire
from runner_source import machine
from runner_source.confinement.walls import Walls
from runner_source.supervisor.connection import Connection
from runner_source.supervisor.run import Run
from runner_source.supervisor.run_folder import RunFolder
from runner_source.supervisor.stock import WorkerStock
from runner_source.supervisor.workers import Worker
from runner_source.worker.contract import Kind

_RUNNER_BYTES = 32 * 2**20  # about what this process, the fork server and the spares hold


class _Session(NamedTuple):
    folder: RunFolder
    interpreter: Worker | None


class Supervisor(SupervisorCore):
    def __init__(self, wire: Wire, walls: Walls, fork_server: socket.socket) -> None:
        secret = os.urandom(16).hex()
        super().__init__(wire, secret)
        self._loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[str | None] = self._loop.create_future()
        """Resolves to `None` if the host left, and otherwise to the reason for giving up."""
        self._walls = walls
        self._sessions: dict[int | None, _Session] = {}  # those that are between steps
        self._tasks: set[asyncio.Task[None]] = set()
        self._workers = WorkerStock(walls, fork_server, self._finish, self._in_background)
        self._connection = Connection(self, walls.policy, self._finish)
        self._loop.set_exception_handler(self._on_fault)
        memory_bytes = machine.memory_ceiling_bytes()
        for_programs = max(memory_bytes - _RUNNER_BYTES, memory_bytes // 2)
        wire.send(events.Hello(PROTOCOL_VERSION, walls.names, memory_bytes, for_programs, secret))
        self._workers.restock()

    def start_run(self, run_id: int, start: events.Start) -> None:
        is_node = start.language == "typescript"
        kind = Kind(
            node_heap_mib=max(16, min(start.node_heap_bytes >> 20, 2**20)) if is_node else 0,
            has_reaper=is_node and start.session is not None and self._walls.adopts_orphans,
        )
        session = self._sessions.get(start.session)
        try:
            if session is None:
                worker = self._workers.take(kind)
            else:
                worker = session.interpreter or self._workers.fork(kind, session.folder)
        except OSError as error:
            rejected = events.Rejected(is_clean=True, reason=str(error), is_spawn_failure=True)
            rejected.folder_kept = session is not None
            self.wire.send(rejected, run_id)
        else:
            self._sessions.pop(start.session, None)
            self._in_background(self._see_through(Run(self, run_id, start, worker, self._walls)))

    def handle(self, event: events.Event) -> None:
        if isinstance(event, events.Goodbye):
            self._finish(None)
        elif isinstance(event, events.CloseSession):
            self._in_background(self._close_session(event.session))

    async def _see_through(self, run: Run) -> None:
        end, worker = await run.supervise(self._workers.worker_pids), run.worker
        if end.folder_kept:
            interpreter = worker if end.interpreter_kept else None
            self._sessions[run.start.session] = _Session(worker.folder, interpreter)
        run.end(end)
        if not end.interpreter_kept:
            self._loop.call_soon(worker.close)  # after `End` has been written
        self._workers.restock_soon()

    async def _close_session(self, session_id: int) -> None:
        session, is_clean = self._sessions.pop(session_id, None), True
        if session is not None and session.interpreter is not None:
            is_clean = await session.interpreter.discard()
        elif session is not None:
            await session.folder.remove(is_quiet=True)
        self.wire.send(events.SessionClosed(session_id, is_clean))

    def _in_background(self, job: Coroutine[Any, Any, object]) -> None:
        async def guarded() -> None:
            try:
                await job
            except Exception as error:  # carrying on could leave a program unwatched
                self._finish(f"supervising a run failed: {error!r}")

        task = self._loop.create_task(guarded())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _on_fault(self, _: object, context: dict[str, Any]) -> None:
        self._finish(f"{context['message']}: {context.get('exception')!r}")

    def _finish(self, problem: str | None) -> None:
        if not self.finished.done():
            self.finished.set_result(problem)
