"""The supervisor itself: it finds each run a worker, and keeps sessions between their steps."""

from __future__ import annotations

import asyncio
import errno
import os
import socket
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from remote_runtime import channel
from remote_runtime.protocol import events
from remote_runtime.protocol.frames import PROTOCOL_VERSION
from remote_runtime.protocol.supervisor_side import SupervisorCore
from remote_runtime.protocol.wire import Wire
from runner_source import machine
from runner_source.confinement.loopback import Loopback
from runner_source.confinement.walls import Walls
from runner_source.supervisor.background import Background
from runner_source.supervisor.connection import Connection
from runner_source.supervisor.file_requests import FileRequest
from runner_source.supervisor.memory_guard import MemoryGuard, reserve_bytes
from runner_source.supervisor.meter import Meter
from runner_source.supervisor.ports import Ports
from runner_source.supervisor.run import Run
from runner_source.supervisor.run_folder import own_bytes
from runner_source.supervisor.stock import WorkerStock
from runner_source.supervisor.workers import Worker
from runner_source.supervisor.workspace import Workspace
from runner_source.worker.contract import Kind

_RUNNER_BYTES = 32 * 2**20  # about what this process, the fork server and the spares hold


class Supervisor(SupervisorCore):
    def __init__(self, wire: Wire, walls: Walls, fork_server: socket.socket) -> None:
        secret = os.urandom(16).hex()
        super().__init__(wire, secret)
        self._loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[str | None] = self._loop.create_future()
        """Resolves to `None` if the host left, and otherwise to the reason for giving up."""
        self._walls = walls
        self._sessions: dict[int | None, Workspace] = {}
        self._ports = Ports(walls.loopback, fork_server)
        self._tasks: set[asyncio.Task[None]] = set()
        self._workers = WorkerStock(self, walls, fork_server, self._finish, self._start_task)
        self._connection = Connection(self, walls.policy, self._finish)
        self._loop.set_exception_handler(self._on_fault)
        memory_bytes, kept_bytes = machine.memory_ceiling_bytes(), _RUNNER_BYTES
        self._guard: MemoryGuard | None = None
        if (stated_bytes := walls.policy.memory_bytes) is not None:
            memory_bytes = min(memory_bytes, stated_bytes)
            kept_bytes += reserve_bytes(memory_bytes)
            self._guard = MemoryGuard(
                stated_bytes, memory_bytes, self, self._sessions, self._start_task
            )
        for_programs = max(memory_bytes - kept_bytes, memory_bytes // 2)
        wire.send(events.Hello(PROTOCOL_VERSION, walls.names, memory_bytes, for_programs, secret))
        self._workers.restock()

    def start_run(self, run_id: int, start: events.Start) -> None:
        workspace = self._sessions.get(start.session)
        if workspace is not None and workspace.was_largest:
            self._tell_of_ending(run_id, start, workspace)
            return
        self._watch_memory()
        try:
            worker = self._worker_for(start, workspace)
        except OSError as error:
            rejected = events.Rejected(is_clean=True, reason=str(error), is_spawn_failure=True)
            rejected.folder_kept = workspace is not None
            self.wire.send(rejected, run_id)
            return
        worker.language = start.language
        if start.session is not None:
            workspace = self._sessions[start.session] = workspace or Workspace(worker.folder)
            workspace.interpreters[start.language] = worker
            if start.background_limits is not None and workspace.background is None:
                workspace.background = self._new_background(workspace, start.background_limits)
        run = Run(self, run_id, start, worker, workspace, self._walls)
        self._start_task(self._supervise_and_end(run, workspace))

    def start_request(self, request_id: int, request: events.Request) -> None:
        self._start_task(channel.serve(self, request_id, partial(self._answer, request)))

    def handle(self, event: events.Event) -> None:
        if isinstance(event, events.Goodbye):
            self._finish(None)
        elif isinstance(event, events.CloseSession):
            self._start_task(self._close_session(event.session))

    def _watch_memory(self) -> None:
        if self._guard is not None:
            self._guard.watch()

    def _tell_of_ending(self, run_id: int, start: events.Start, workspace: Workspace) -> None:
        """A session that was ended between steps had no result in which to say why."""
        workspace.was_largest = False
        if workspace.is_closed:
            del self._sessions[start.session]
        rejected = events.Rejected(is_clean=True, limit=events.LARGEST_IN_SANDBOX)
        rejected.folder_kept = not workspace.is_closed
        self.wire.send(rejected, run_id)

    def _worker_for(self, start: events.Start, workspace: Workspace | None) -> Worker:
        if workspace is not None and start.language in workspace.interpreters:
            return workspace.interpreters[start.language]
        is_node, in_session = start.language == "typescript", start.session is not None
        kind = Kind(
            node_heap_mib=max(16, min(start.node_heap_bytes >> 20, 2**20)) if is_node else 0,
            has_reaper=is_node and in_session and self._walls.adopts_orphans,
            has_loopback=in_session and self._walls.loopback is not Loopback.GRANTED,
            has_packages=start.packages is not None,
        )
        if workspace is None:
            return self._workers.take(kind)
        workspace.folder.restore_working_folder()
        return self._workers.fork(kind, workspace.folder, workspace.namespaces)

    def _new_background(self, workspace: Workspace, limits: dict[str, Any]) -> Background:
        def new_meter(worker: Worker, exceed: Callable[[str], None]) -> Meter:
            def neighbours() -> list[Worker]:
                """While a step is going, the total is for that step's own limits to judge."""
                return [] if workspace.step_turn.locked() else workspace.others(worker)

            free_bytes = own_bytes(self._walls)
            return Meter(worker, limits, free_bytes, exceed, neighbours, is_between_steps=True)

        background = Background(workspace.folder, new_meter)
        self._start_task(background.watch())
        return background

    async def _supervise_and_end(self, run: Run, workspace: Workspace | None) -> None:
        async with workspace.step_turn if workspace else AsyncExitStack():
            end, worker = await run.supervise(self._workers.worker_pids), run.worker
        if not end.folder_kept:
            self._sessions.pop(run.start.session, None)
        elif workspace is not None and not end.interpreter_kept:
            workspace.forget(worker)
        run.end(end)
        if not end.interpreter_kept:
            self._loop.call_soon(worker.close)  # after `End` has been written
        self._workers.restock_soon()

    async def _answer(self, request: events.Request, stream: channel.Channel) -> None:
        self._watch_memory()
        if request.operation in ("describe", "unpack"):
            await self._workers.environments.answer(request, stream)
            return
        if request.operation == "open" and request.session not in self._sessions:
            folder = self._workers.new_folder(is_restored=request.is_restoring)
            self._sessions[request.session] = Workspace(folder)
        workspace = self._session(request.session)
        with workspace.serving():
            if request.operation == "connect":
                await self._ports.carry(workspace, request.port, stream)
            elif request.operation in FileRequest.OPERATIONS:
                await FileRequest(request, workspace, self._walls).answer(stream)
            else:
                from runner_source.saving.requests import StateRequest

                await StateRequest(request, workspace, self._walls, self._session, stream).answer()

    def _session(self, session_id: int) -> Workspace:
        workspace = self._sessions.get(session_id)
        if workspace is None or workspace.is_closed:
            raise OSError(errno.ECONNABORTED, "the session's folder is gone")
        return workspace

    async def _close_session(self, session_id: int) -> None:
        workspace, is_clean = self._sessions.pop(session_id, None), True
        if workspace is not None:
            async with workspace.step_turn:  # The host may have given up on a step, and stopped it.
                is_clean = await workspace.end_processes()
            await workspace.folder.remove(is_quiet=is_clean)
        self.wire.send(events.SessionClosed(session_id, is_clean))

    def _start_task(self, job: Coroutine[Any, Any, object]) -> None:
        async def guarded() -> None:
            try:
                await job
            except Exception as error:  # carrying on could leave a program unwatched
                self._finish(f"supervising a run failed: {error!r}")
            self._tasks.remove(task)  # A callback for this would cost a turn of the event loop.

        task = self._loop.create_task(guarded())
        self._tasks.add(task)

    def _on_fault(self, _: object, context: dict[str, Any]) -> None:
        self._finish(f"{context['message']}: {context.get('exception')!r}")

    def _finish(self, problem: str | None) -> None:
        if not self.finished.done():
            self.finished.set_result(problem)
