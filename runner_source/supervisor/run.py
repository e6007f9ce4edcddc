"""One run's processes and files, from its `Start` to its `End`.

It ends in this order: the program finishes or is stopped; its whole tree is killed; what is left
in its pipes is forwarded, and then its files; its folder is removed; `End` is sent. A session's
step is stopped by an interrupt, and if that works its worker is parked instead of killed. Its
folder stays even if the worker does not.
"""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Callable
from functools import partial

from remote_runtime.protocol import events
from remote_runtime.protocol.frames import FrameType
from remote_runtime.protocol.messages import MessageDecoder, MessageKind, encode_message, note_body
from remote_runtime.protocol.state import SupervisorState
from remote_runtime.protocol.supervisor_side import SupervisedRun, SupervisorCore
from remote_runtime.protocol.values import decode_value
from runner_source import folders, machine
from runner_source.confinement.walls import Walls
from runner_source.supervisor import notes
from runner_source.supervisor.forwarder import Forwarder
from runner_source.supervisor.meter import Meter
from runner_source.supervisor.workers import Worker, WorkerState

_LOOK_SECONDS = 0.015
_DISK_LOOK_SECONDS = 0.05
_REST_PER_LOOK = 5  # rest this many times as long as a look took, so that looking stays cheap
_INTERRUPT_SECONDS = 1
_INTERRUPTS = 10
_OWN_FILES_BYTES = 32 * folders.ENTRY_BYTES


class Run(SupervisedRun):
    def __init__(
        self, core: SupervisorCore, run_id: int, start: events.Start, worker: Worker, walls: Walls
    ) -> None:
        super().__init__(core, run_id, start)
        self.worker = worker
        self._walls = walls
        self._until = worker.waiter.until
        self._loop = asyncio.get_running_loop()
        # What the runner itself keeps in the folder is not charged to the program.
        own_bytes = _OWN_FILES_BYTES + walls.scaffolding_bytes + start.given_bytes
        self._meter = Meter(self, worker, own_bytes)
        self._forwarder = Forwarder(self.lane, worker)
        self._files = MessageDecoder({MessageKind.FILE: float("inf")})
        self._asked_for_patience_at = 0.0
        worker.assign(self)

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
        kills_before = machine.out_of_memory_kills()
        await self._start_program()
        if self.has_started:
            meter.limit_cgroup()
            seconds = self.start.limits["wall_seconds"]
            if not await self._watch(lambda: self.state is not SupervisorState.RUNNING, seconds):
                self.exceed("wall_seconds")
            meter.observe_kills()
            if worker.status == -signal.SIGKILL and machine.out_of_memory_kills() > kills_before:
                self.exceed("sandbox_memory")
            if self.state is SupervisorState.FINISHED and not worker.was_alone:
                self._note(notes.on_ended_processes(worker.last_tree, worker.pid))

        folder.on_slice, self._asked_for_patience_at = self._ask_for_patience, self._loop.time()
        is_clean = is_parked = await self._interrupt() and await self._park()
        if not is_parked:
            is_routine = self.state is SupervisorState.FINISHED and self.start.session is None
            is_clean = (is_routine and worker.kill_if_alone(worker_pids())) or await worker.kill()
            meter.observe_exit()
        self._forwarder.close()
        if is_clean and self.has_started and (self.stop is None or self.stop.return_files):
            limits = self.start.limits
            send = partial(self.lane.send, FrameType.FILES)
            await folder.send_changes(send, limits["message_bytes"], limits["files_bytes"])
            self._note(folder.stray_files.note())
        is_folder_kept = is_parked or (is_clean and await self._keep_folder_alone())
        if not is_folder_kept:
            meter.observe_disk(await folder.remove(is_quiet=is_clean))
        worker.assign(None)
        folder.on_slice = lambda: None
        return events.End(
            is_clean=is_clean,
            interpreter_kept=is_parked,
            folder_kept=is_folder_kept,
            status=worker.status,
            cpu_seconds=meter.cpu_seconds,
            peak_memory_bytes=meter.peak_memory_bytes,
        )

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
                self.worker.folder.exchange.store(**file)
            except OSError as error:
                problem = f"the file {file['name']!r} could not be written: {error.strerror}"
                self.reject(problem, is_spawn_failure=False)

    async def _start_program(self) -> None:
        """Wait for the worker and for the program, which comes after its files."""
        worker = self.worker

        def is_settled() -> bool:
            return self.state is not SupervisorState.RECEIVING

        await self._until(lambda: is_settled() or (worker.is_ready and self._forwarder.has_input))
        if is_settled():
            return
        worker.resume()
        self._meter.set_backstops(self._walls)
        self._forwarder.open()
        await self._until(is_settled)
        stop = self.stop
        if stop and stop.program_was_sent and self.may_keep_interpreter:
            # The program is about to start, and only then can it be interrupted.
            await self._until(lambda: self.has_started or not worker.is_ready, _INTERRUPT_SECONDS)
            if not self.has_started:
                await worker.kill()

    async def _interrupt(self) -> bool:
        """Bring a session's program to a halt. Return whether its interpreter can be kept."""

        def is_settled() -> bool:
            return self.state is not SupervisorState.STOPPING or not self.may_keep_interpreter

        for _ in range(_INTERRUPTS):  # a worker passes over one that comes at a bad moment
            if is_settled():
                break
            self.worker.interrupt()
            await self._watch(is_settled, _INTERRUPT_SECONDS / _INTERRUPTS)
        return self.may_keep_interpreter and self.state is not SupervisorState.STOPPING

    async def _park(self) -> bool:
        worker = self.worker
        await self._until(lambda: worker.state is not WorkerState.STARTING, _INTERRUPT_SECONDS)
        # With no children to kill and no files to read, the result need not wait for the worker to
        # stop. If the next step comes first, as it does in a loop, it never has to.
        if worker.was_alone and worker.folder.exchange.is_untouched():
            worker.park_soon()
        else:
            await worker.park()
        if worker.is_ready:
            self._meter.observe_disk(await worker.folder.measure())
            await worker.holdings.let_go_of_leftovers(worker.last_tree)
        return worker.is_ready and self.may_keep_interpreter

    async def _keep_folder_alone(self) -> bool:
        folder = self.worker.folder
        if self.may_keep_folder:
            self._meter.observe_disk(await folder.measure())
        return self.may_keep_folder and await folder.reset_for_new_interpreter()

    async def _watch(self, is_over: Callable[[], bool], seconds: float) -> bool:
        """Meter the program until `is_over`. Return false if the time ran out first."""
        deadline = self._loop.time() + seconds
        disk_watch = None
        rest_seconds = _LOOK_SECONDS
        while (left_seconds := deadline - self._loop.time()) > 0:
            if await self._until(is_over, min(rest_seconds, left_seconds)):
                break
            began = time.process_time()
            await self._meter.observe()
            self._meter.observe_kills()
            rest_seconds = max(_LOOK_SECONDS, (time.process_time() - began) * _REST_PER_LOOK)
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
            await self.worker.holdings.look(self.worker.last_tree)
            self._meter.observe_disk(await self.worker.folder.measure(is_quiet=False))
            await asyncio.sleep(max(_DISK_LOOK_SECONDS, (self._loop.time() - began) * 2))
