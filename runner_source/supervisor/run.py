"""One run's processes and files, from its `Start` to its `End`.

It ends in this order: the program finishes or is stopped; its whole tree is killed; what is left
in its pipes is forwarded, and then its files; its folder is removed; `End` is sent. A session's
step is stopped by an interrupt, and if that works its worker is kept: parked, or else left to go on
in the background. Its folder stays even if the worker does not.
"""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

from remote_runtime.protocol import events
from remote_runtime.protocol.frames import FrameType
from remote_runtime.protocol.messages import MessageDecoder, MessageKind, encode_message, note_body
from remote_runtime.protocol.state import SupervisorState
from remote_runtime.protocol.supervisor_side import SupervisedRun, SupervisorCore
from remote_runtime.protocol.values import decode_value
from runner_source import machine
from runner_source.confinement.walls import Walls
from runner_source.supervisor import notes
from runner_source.supervisor.background import Background
from runner_source.supervisor.forwarder import Forwarder
from runner_source.supervisor.meter import Meter
from runner_source.supervisor.run_folder import own_bytes
from runner_source.supervisor.workers import Worker, WorkerState
from runner_source.supervisor.workspace import Workspace

if TYPE_CHECKING:
    from runner_source.supervisor.relay import Relay

_LOOK_SECONDS = 0.015
_DISK_LOOK_SECONDS = 0.05
_PAUSE_TO_LOOK_RATIO = 5  # Pausing in proportion to what a look took keeps looking cheap.
_INTERRUPT_SECONDS = 1
_INTERRUPTS = 10
_START_SECONDS = 10  # time for large inputs to arrive, however short the wall limit
# The shares of `output_bytes` that background output may take before, during and after a step.
_BACKLOG_SHARE, _LIVE_SHARE = 1 / 8, 1 / 2


class Run(SupervisedRun):
    def __init__(
        self,
        core: SupervisorCore,
        run_id: int,
        start: events.Start,
        worker: Worker,
        workspace: Workspace | None,
        walls: Walls,
    ) -> None:
        super().__init__(core, run_id, start)
        self.worker = worker
        self.loses_files = False
        """Its files hold memory that the sandbox needs at once, so they are not sent or kept."""
        self._workspace = workspace
        self._background = workspace.background if workspace else None
        self._walls = walls
        self._until = worker.waiter.until
        self._loop = asyncio.get_running_loop()
        neighbours = partial(workspace.others, worker) if workspace else list
        free_bytes = own_bytes(walls) + start.given_bytes
        self._meter = Meter(worker, start.limits, free_bytes, self.exceed, neighbours)
        backlog = self._background.backlog if self._background else None
        self._forwarder = Forwarder(self.lane, worker, backlog)
        self._files = MessageDecoder({MessageKind.FILE: float("inf")})
        self._asked_for_patience_at = 0.0
        self._kills_before = 0
        self._was_folder_unchanged = False
        """A quick look at the step's end found nothing to send, and measured the folder."""
        if start.staging_bytes:
            worker.folder.staging_bytes = start.staging_bytes
        if worker.relay is not None and start.chore is None:
            worker.relay.owner = (start.session, run_id)
        worker.assign(self)

    @property
    def may_keep_folder(self) -> bool:
        return super().may_keep_folder and not self.loses_files

    def on_change(self) -> None:
        self.worker.waiter.notify()

    def take_chunk(self, chunk: events.Chunk) -> None:
        if isinstance(chunk, events.Files):
            self._store_files(chunk.data)
        else:
            self._forwarder.deliver(chunk.data)
            self.on_change()

    async def supervise(self, worker_pids: Callable[[], set[int]]) -> events.End:
        worker, meter, folder = self.worker, self._meter, self.worker.folder
        if folder.staging_bytes and self.start.chore is None:  # A save was never collected.
            await self._loop.run_in_executor(None, folder.clear_staging)
        if self.start.packages and folder.view is not None:
            try:
                await folder.view.show(self.start.packages)
            except OSError as error:
                problem = f"its packages could not be put in place: {error.strerror}"
                self.reject(problem, is_spawn_failure=False)
        await self._start_program()
        if self.has_started:
            await self._watch_program()

        folder.on_slice, self._asked_for_patience_at = self._ask_for_patience, self._loop.time()
        is_clean = is_kept = await self._keep_interpreter()
        if not is_kept:
            is_routine = self.state is SupervisorState.FINISHED and self._workspace is None
            is_clean = (is_routine and worker.kill_if_alone(worker_pids())) or await worker.kill()
            meter.observe_exit()
        self._forwarder.close()
        if self._background is not None:
            self._hand_back(self._background, is_kept)
        if worker.relay is not None:
            go_on = is_kept and self._background is not None
            await self._end_connections(worker.relay, go_on=go_on)
        if self.start.is_script:
            folder.transfer.remove_script()
        may_have_files = self.has_started and not (self.start.chore or self._was_folder_unchanged)
        if self.loses_files:
            self._note(notes.ON_DROPPED_FILES)
        elif is_clean and may_have_files and (self.stop is None or self.stop.return_files):
            async with self._workspace.file_turn if self._workspace else AsyncExitStack():
                await folder.send_changes(partial(self.lane.send, FrameType.FILES), self.start)
            self._note(folder.stray_files.note() if self.start.return_files != [] else None)
        is_folder_kept = is_kept or (is_clean and await self._may_keep_folder_alone())
        if not is_folder_kept:
            is_clean &= self._workspace is None or await self._workspace.end_processes()
            meter.observe_disk(await folder.remove(is_quiet=is_clean))
        worker.assign(None)
        folder.on_slice = lambda: None
        return events.End(
            is_clean=is_clean,
            interpreter_kept=is_kept,
            folder_kept=is_folder_kept,
            status=worker.status,
            cpu_seconds=meter.cpu_seconds,
            peak_memory_bytes=meter.peak_memory_bytes,
            has_jobs=is_kept and self._background is not None and self._has_jobs(),
        )

    async def _end_connections(self, relay: Relay, *, go_on: bool) -> None:
        if relay.was_full and self.start.chore is None:
            relay.was_full = False
            self._note(notes.ON_TOO_MANY_CONNECTIONS)
        if not go_on:
            relay.end_streams()
            if self.stop is None or self.stop.return_files:  # An abort waits for nothing.
                await relay.wait_until_ended()

    def _has_jobs(self) -> bool:
        own = (self.worker.pid, self.worker.top_pid)
        return any(process.alive and process.pid not in own for process in self.worker.last_tree)

    async def _watch_program(self) -> None:
        worker = self.worker
        self._meter.limit_cgroup()
        seconds = self.start.limits["wall_seconds"]
        if not await self._watch(lambda: self.state is not SupervisorState.RUNNING, seconds):
            self.exceed("wall_seconds")
        self._meter.observe_kills()
        if worker.status == -signal.SIGKILL and machine.out_of_memory_kills() > self._kills_before:
            self.exceed("sandbox_memory")
        if self.state is SupervisorState.FINISHED and not (worker.was_alone or self._background):
            in_session = self._workspace is not None
            self._note(
                notes.on_ended_processes(worker.last_tree, worker.pid, in_session=in_session)
            )
        if worker.broker is not None and worker.broker.has_refused_socket:
            worker.broker.has_refused_socket = False
            self._note(notes.ON_CLOSED_LOOPBACK)

    def _take_over_from(self, background: Background) -> None:
        """The jobs write to the step's own pipes, and their output must not be what fails it."""
        worker = self.worker
        others = {process.pid for process in worker.look() if process.alive}
        worker.earlier_jobs = others - {worker.pid, worker.top_pid}
        if self.start.chore is not None:
            self._forwarder.room_bytes = 0
            return
        self._send_backlog(background)
        if worker.earlier_jobs:
            self._forwarder.room_bytes = self.start.limits["output_bytes"] * _LIVE_SHARE

    def _hand_back(self, background: Background, is_kept: bool) -> None:
        """Tell of what went on in the background, and let the interpreter join that again."""
        if self.has_started and self.start.chore is None:
            self._send_backlog(background)
            for note in background.take_notes():
                self._note(note)
            if self.worker.earlier_jobs and not is_kept:
                self._note(notes.ON_LOST_JOBS)
        if is_kept:
            background.end_step(self.worker)

    def _send_backlog(self, background: Background) -> None:
        background.read_waiting_output()
        most_bytes = int(self.start.limits["output_bytes"] * _BACKLOG_SHARE)
        for stream, data in background.backlog.take(most_bytes):
            self.lane.send(stream, data)

    def _note(self, text: str | None) -> None:
        if text is not None:
            self.lane.send(FrameType.FILES, encode_message(MessageKind.NOTE, note_body(text)))

    def _ask_for_patience(self) -> None:
        """An empty piece of the files tells the host that this run's ending is still being made."""
        if self._loop.time() > self._asked_for_patience_at + 1:
            self._asked_for_patience_at = self._loop.time()
            self._core.wire.outbox.send_control(FrameType.FILES, self.lane.run)

    def _store_files(self, data: bytes) -> None:
        self.lane.acknowledge(len(data))
        for message in self._files.feed(data):
            file = decode_value(message.body or b"")
            try:
                self.worker.folder.transfer.store(**file)
            except OSError as error:
                problem = f"the file {file['name']!r} could not be written: {error.strerror}"
                self.reject(problem, is_spawn_failure=False)

    async def _start_program(self) -> None:
        """Wait for the worker and for the program, which comes after its files."""
        worker = self.worker

        def is_settled() -> bool:
            return self.state is not SupervisorState.RECEIVING

        await self._until(lambda: is_settled() or (worker.is_ready and self._forwarder.has_input))
        if self._background is not None:
            await self._background.begin_step(worker, renews=self.start.chore != "report")
        if is_settled():
            return
        worker.parking.resume()
        self._meter.set_backstops(self._walls, in_session=self._workspace is not None)
        if self._background is not None:
            self._take_over_from(self._background)
        self._forwarder.open()
        self._kills_before = machine.out_of_memory_kills()  # while the worker reads its program
        # Work in the background can keep the program from starting, and must not go unwatched.
        seconds = max(self.start.limits["wall_seconds"], _START_SECONDS)
        if self._background is None:
            await self._until(is_settled)
        elif not await self._watch(is_settled, seconds):
            self._note(notes.ON_BLOCKED_START)
            self.exceed("wall_seconds")
        was_sent = self.stop is None or self.stop.program_was_sent
        if was_sent and self.may_keep_interpreter and not self.has_started:
            # The program is about to start, and only then can it be interrupted.
            await self._until(lambda: self.has_started or not worker.is_ready, _INTERRUPT_SECONDS)
            if not self.has_started:
                await worker.kill()

    async def _keep_interpreter(self) -> bool:
        """Bring a session's step to a halt. Return whether its interpreter can be kept."""
        worker, was_stopped = self.worker, self.state is SupervisorState.STOPPING
        if not await self._interrupt():
            return False
        await self._until(lambda: worker.state is not WorkerState.STARTING, _INTERRUPT_SECONDS)
        if self._background is not None:
            if was_stopped:
                await worker.end_new_processes()
                worker.forget_use_by_children()
            self._was_folder_unchanged = self._is_folder_unchanged()
        # With no children to kill and no files to read, the result need not wait for the worker to
        # stop. If the next step comes first, as it does in a loop, it never has to.
        elif worker.was_alone and self._is_folder_unchanged():
            self._was_folder_unchanged = True
            worker.parking.park_soon()
        else:
            await worker.parking.park()
            worker.forget_use_by_children()
        if worker.is_ready:
            if not self._was_folder_unchanged:
                await worker.folder.measure()
            self._meter.observe_disk(worker.folder.size_bytes)
            await worker.hidden_use.release_unused_handles(worker.last_tree)
        return worker.is_ready and self.may_keep_interpreter

    def _is_folder_unchanged(self) -> bool:
        assert self._workspace is not None
        return not self._workspace.file_turn.locked() and self.worker.folder.is_unchanged()

    async def _interrupt(self) -> bool:
        def is_settled() -> bool:
            return self.state is not SupervisorState.STOPPING or not self.may_keep_interpreter

        for _ in range(_INTERRUPTS):  # a worker passes over one that comes at a bad moment
            if is_settled():
                break
            self.worker.interrupt()
            await self._watch(is_settled, _INTERRUPT_SECONDS / _INTERRUPTS)
        return self.may_keep_interpreter and self.state is not SupervisorState.STOPPING

    async def _may_keep_folder_alone(self) -> bool:
        if self.may_keep_folder:
            self._meter.observe_disk(await self.worker.folder.measure())
        return self.may_keep_folder

    async def _watch(self, is_over: Callable[[], bool], seconds: float) -> bool:
        """Meter the program until `is_over`. Return false if the time ran out first."""
        deadline = self._loop.time() + seconds
        disk_watch = None
        pause_seconds = _LOOK_SECONDS
        while (left_seconds := deadline - self._loop.time()) > 0:
            if await self._until(is_over, min(pause_seconds, left_seconds)):
                break
            began = time.process_time()
            await self._meter.observe()
            self._meter.observe_kills()
            pause_seconds = max(_LOOK_SECONDS, (time.process_time() - began) * _PAUSE_TO_LOOK_RATIO)
            if disk_watch is None:
                disk_watch = asyncio.ensure_future(self._watch_disk())
                self.program_goes_on()
        if disk_watch is not None:
            disk_watch.cancel()
        if self.state is SupervisorState.FINISHED and self.worker.is_ready:
            await self._meter.observe()
        return is_over()

    async def _watch_disk(self) -> None:
        while True:
            began = self._loop.time()
            await self.worker.hidden_use.look(self.worker.last_tree)
            self._meter.observe_disk(await self.worker.folder.measure(is_quiet=False))
            await asyncio.sleep(max(_DISK_LOOK_SECONDS, (self._loop.time() - began) * 2))
