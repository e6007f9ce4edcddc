"""A runner that lives in memory. It speaks the real protocol, so all of the host is exercised."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

from remote_runtime.protocol.flow import Lane, Outbox
from remote_runtime.protocol.frames import (
    PROTOCOL_VERSION,
    Frame,
    FrameDecoder,
    FrameType,
    pack_fields,
    unpack_fields,
)
from remote_runtime.protocol.messages import MessageDecoder, MessageKind
from remote_runtime.protocol.values import decode_value
from remote_runtime.providers.seam import STDERR_TAIL_CHARS, Process, ProviderError
from remote_runtime.testing.faults import Faults
from remote_runtime.testing.program import FakeProgram, Script


@dataclass
class _Run:
    lane: Lane
    limits: dict[str, Any]
    messages: MessageDecoder = field(
        default_factory=lambda: MessageDecoder(dict.fromkeys(MessageKind, float("inf")))
    )
    inputs: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    in_session: bool = False
    program: FakeProgram | None = None
    playing: asyncio.Task[None] | None = None
    over: asyncio.Event = field(default_factory=asyncio.Event)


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
        self._faults = faults
        self._hello = pack_fields(version=PROTOCOL_VERSION, memory_bytes=memory_bytes)
        self._script_for = script_for
        self._changed = asyncio.Event()
        self._exited = asyncio.Event()
        self._outbox = Outbox(self._changed.set)
        self._decoder = FrameDecoder()
        self._stdout: deque[bytes | Exception] = deque()
        self._stderr = ""
        self._frozen = False
        self._runs: dict[int, _Run] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def emit(self, data: bytes | Exception) -> None:
        """Put raw bytes on stdout, after what is there. An exception is raised by that read."""
        self._stdout.extend(iter(self._outbox.take, b""))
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
        self._stdout.extend(iter(self._outbox.take, b""))
        self._frozen = True

    async def read(self) -> bytes:
        while True:
            if self._stdout:
                if isinstance(data := self._stdout.popleft(), Exception):
                    raise data
                return data
            if self.status is not None:
                return b""
            if not self._frozen and (data := self._outbox.take()):
                return data
            self._changed.clear()
            await self._changed.wait()

    async def write(self, data: bytes) -> None:
        await self._faults.take("write")
        if self.status is not None:
            raise ProviderError("the process has exited")
        for frame in self._decoder.feed(data):
            self._receive(frame)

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
        self.exit(0)
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _receive(self, frame: Frame) -> None:
        run = self._runs.get(frame.run)
        if frame.type == FrameType.SETUP:
            self._start(self._greet())
        elif frame.type == FrameType.PING:
            self._outbox.send_control(FrameType.PONG)
        elif frame.type == FrameType.START and (terms := unpack_fields(frame.payload)):
            new = self._runs[frame.run] = _Run(Lane(self._outbox, frame.run), terms["limits"])
            new.in_session = terms["session"] is not None
            self._start(self._supervise(new))
        elif run is not None and frame.type in (FrameType.DATA, FrameType.FILES):
            self._feed(run, frame.payload)
        elif run is not None and frame.type == FrameType.CREDIT:
            run.lane.receive_credit(frame.payload)
        elif run is not None and frame.type == FrameType.KILL:
            run.in_session &= (unpack_fields(frame.payload) or {}).get("keep") is True
            run.over.set()

    def _start(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _greet(self) -> None:
        try:
            await self._faults.take("handshake")
        except Exception as error:
            self.exit(1, stderr=str(error))
        else:
            self._outbox.send_control(FrameType.HELLO, 0, self._hello)

    def _feed(self, run: _Run, data: bytes) -> None:
        run.lane.acknowledge(len(data))
        for message in run.messages.feed(data):
            if run.program is not None:
                run.program._receive(message)
            elif message.kind == MessageKind.INPUTS:
                run.inputs |= decode_value(message.body or b"", envelope=1)
            elif message.kind == MessageKind.FILE:
                file = decode_value(message.body or b"")
                if file["data"] is not None:
                    run.files[file["name"]] = file["data"]
            else:
                request = decode_value(message.body or b"")
                run.program = FakeProgram(
                    self, run.lane, request, run.limits, run.inputs, run.files
                )
                self._outbox.send_control(FrameType.STARTED, run.lane.run)
                run.playing = self._start(self._play(run))

    async def _play(self, run: _Run) -> None:
        assert run.program is not None
        try:
            async with asyncio.timeout(run.limits["wall_seconds"]):
                await run.program._play(self._script_for(run.program))
        except TimeoutError:
            run.program._report["limit"] = "wall_seconds"
        finally:
            run.over.set()

    async def _supervise(self, run: _Run) -> None:
        await run.over.wait()
        if run.playing is not None:
            run.playing.cancel()
        report = run.program._report if run.program else {"clean": True, "kept": True}
        report["kept"] = run.in_session and report["kept"] is True
        try:
            await self._faults.take("kill")
        except Exception:
            report["clean"] = False
        run.lane.finish(FrameType.END, pack_fields(**report))
        del self._runs[run.lane.run]
