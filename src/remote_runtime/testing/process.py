"""A runner that lives in memory.

It is built on the real supervisor's core and speaks the real protocol, so all of the host is
exercised. Only the program is replaced, by a script.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from remote_runtime import channel
from remote_runtime.protocol import events
from remote_runtime.protocol.frames import PROTOCOL_VERSION
from remote_runtime.protocol.messages import MessageDecoder, MessageKind, Program
from remote_runtime.protocol.state import SupervisorState
from remote_runtime.protocol.supervisor_side import SupervisedRun, SupervisorCore
from remote_runtime.protocol.values import decode_value
from remote_runtime.protocol.wire import Wire
from remote_runtime.providers.seam import STDERR_TAIL_CHARS, Process, ProviderError
from remote_runtime.testing import requests
from remote_runtime.testing.faults import Faults
from remote_runtime.testing.program import FakeProgram, Script
from remote_runtime.waiter import Waiter


class FakeProcess(Process):
    """Call its methods from a script, or from the event loop that the runtime is on."""

    def __init__(
        self,
        argv: Sequence[str],
        faults: Faults,
        script_for: Callable[[FakeProgram], Script],
        memory_bytes: int | None,
    ) -> None:
        self.argv = list(argv)
        self.status: int | None = None
        self._loop = asyncio.get_running_loop()
        self._faults = faults
        self._memory_bytes = memory_bytes
        self._script_for = script_for
        self._changed = asyncio.Event()
        self._exited = asyncio.Event()
        self._wire = Wire(self._changed.set)
        self._supervisor = _FakeSupervisor(self)
        self._stdout: deque[bytes | Exception] = deque()
        self._stderr = ""
        self._frozen = False
        self._tasks: set[asyncio.Task[None]] = set()

    def emit(self, data: bytes | Exception) -> None:
        """Put raw bytes on stdout, after what is there. An exception is raised by that read."""
        self._stdout.extend(iter(self._wire.take, b""))
        self._stdout.append(data)
        self._changed.set()

    def exit(self, status: int = 1, *, stderr: str = "") -> None:
        """End the runner, and every script with it."""
        if self.status is None:
            self.emit(b"")
            self.status, self._stderr = status, stderr
            self._exited.set()
            for task in self._tasks:
                task.cancel()

    def freeze(self) -> None:
        """Send nothing more, not even the answer to a heartbeat."""
        self._stdout.extend(iter(self._wire.take, b""))
        self._frozen = True

    async def read(self) -> bytes:
        while True:
            if self._stdout:
                if isinstance(data := self._stdout.popleft(), Exception):
                    raise data
                return data
            if self.status is not None:
                return b""
            if not self._frozen and (data := self._wire.take()):
                return data
            self._changed.clear()
            await self._changed.wait()

    async def write(self, data: bytes) -> None:
        await self._faults.take("write")
        if self.status is not None:
            raise ProviderError("the process has exited")
        self._supervisor.receive(data)

    @property
    def stderr_tail(self) -> str:
        return self._stderr[-STDERR_TAIL_CHARS:]

    async def wait(self) -> int:
        await self._exited.wait()
        assert self.status is not None
        return self.status

    async def terminate(self) -> None:
        await self._faults.take("terminate")
        await self._stop()

    async def _stop(self) -> None:
        if self._loop.is_closed():  # its scripts will never run again
            self.status = self.status or 0
            return
        self.exit(0)
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _start(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _kill(self) -> bool:
        """Take the step that ends a run's or a session's processes. Return whether it worked."""
        try:
            await self._faults.take("kill")
        except Exception:
            return False
        return True


class _FakeSupervisor(SupervisorCore):
    def __init__(self, process: FakeProcess) -> None:
        super().__init__(process._wire)
        self._process = process
        self._folders: dict[int | None, requests.Folder] = {}

    def start_run(self, run_id: int, start: events.Start) -> None:
        folder = self._folders.setdefault(start.session, {}) if start.session else {}
        self._process._start(_FakeRun(self, run_id, start, self._process, folder).supervise())

    def start_request(self, request_id: int, request: events.Request) -> None:
        def folder_of(session: int) -> requests.Folder:
            return self._folders.setdefault(session, {})

        self._process._start(
            channel.serve(self, request_id, lambda it: requests.answer(request, it, folder_of))
        )

    def handle(self, event: events.Event) -> None:
        if isinstance(event, events.Setup):
            self._process._start(self._answer_handshake())
        elif isinstance(event, events.CloseSession):
            self._folders.pop(event.session, None)
            self._process._start(self._close_session(event.session))

    async def _answer_handshake(self) -> None:
        try:
            await self._process._faults.take("handshake")
        except Exception as error:
            self._process.exit(1, stderr=str(error))
        else:
            self.wire.send(events.Hello(PROTOCOL_VERSION, memory_bytes=self._process._memory_bytes))

    async def _close_session(self, session: int) -> None:
        # `FakeProvider.steps` is public, and shows closing a session as two writes and a kill.
        try:
            await self._process._faults.take("write")
        except Exception as error:
            self._process.emit(error)
        else:
            self.wire.send(events.SessionClosed(session, is_clean=await self._process._kill()))


class _FakeRun(SupervisedRun):
    def __init__(
        self,
        core: SupervisorCore,
        run_id: int,
        start: events.Start,
        process: FakeProcess,
        folder: requests.Folder,
    ) -> None:
        super().__init__(core, run_id, start)
        self._process = process
        self._waiter = Waiter()
        self._messages = MessageDecoder(dict.fromkeys(MessageKind, float("inf")))
        self._inputs: dict[str, Any] = {}
        self._files: requests.Folder = {}
        self._folder = folder
        self._end = events.End(is_clean=True, interpreter_kept=True)  # a script may change it
        self._program: FakeProgram | None = None
        self._playing: asyncio.Task[None] | None = None

    def on_change(self) -> None:
        self._waiter.notify()

    def take_chunk(self, chunk: events.Chunk) -> None:
        self.lane.acknowledge(len(chunk.data))
        for message in self._messages.feed(chunk.data):
            if self._program is not None:
                self._program._receive(message)
            elif message.kind == MessageKind.INPUTS:
                self._inputs |= decode_value(message.body or b"", envelope=1)
            elif message.kind == MessageKind.FILE:
                requests.add_file(self._files, message.body)
            else:
                self._folder |= self._files
                program = Program(**decode_value(message.body or b""))
                self._program = FakeProgram(
                    self._process, self, self._end, program, self._inputs, self._files, self._folder
                )
                self.program_started()
                self.program_goes_on()
                self._playing = self._process._start(self._play(self._program))

    async def supervise(self) -> None:
        going = (SupervisorState.RECEIVING, SupervisorState.RUNNING)
        await self._waiter.until(lambda: self.state not in going)
        if self._playing is not None:
            self._playing.cancel()
        end = self._end
        # On a fake, the folder goes whenever the variables do.
        end.folder_kept = end.interpreter_kept = end.interpreter_kept and self.may_keep_interpreter
        if not end.folder_kept:
            self._folder.clear()
        end.is_clean &= await self._process._kill()
        self.end(end)

    async def _play(self, program: FakeProgram) -> None:
        try:
            async with asyncio.timeout(program.limits.wall_seconds):
                is_chore = self.start.chore is not None
                await program._play(_do_chore if is_chore else self._process._script_for(program))
        except TimeoutError:
            self.exceed("wall_seconds")
        finally:
            self.program_over()


async def _do_chore(_: FakeProgram) -> dict[str, str]:
    """A fake has no variables to save or restore and no background work, so reports nothing."""
    return {}
