"""The host's connection to one runner, which carries all of that sandbox's runs.

A connection uses one process of the provider's at a time. One task owns the two that read and write
its streams, sends the heartbeats, and decides what a break means. Where the provider allows, it
answers a cut by spawning the same command again, which joins the runner that is already there; the
wire then makes good whatever was lost, and no run notices more than a pause.
"""

import asyncio
import errno
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from remote_runtime.host.streams import Writer, read_from
from remote_runtime.protocol import events
from remote_runtime.protocol.flow import Lane
from remote_runtime.protocol.frames import FrameError
from remote_runtime.protocol.wire import Wire, line
from remote_runtime.providers.seam import (
    ConnectionLostError,
    Process,
    ProviderError,
    Sandbox,
    SandboxGoneError,
)
from remote_runtime.settings import Settings
from remote_runtime.system.linux_numbers import error_from_linux, error_to_linux

_TRY_AGAIN_STATUS = 75  # as in the runner's `bootstrap`
_MISSED_BEATS = 3
_RUNNER_PATIENCE_BEATS = 12
_RESUMABLE_BEAT_SECONDS = 1  # a cut is cheap to answer, so it is worth noticing sooner
_PAUSES_SECONDS = (0, 0.05, 0.1, 0.25, 0.5, 1, 2)
_GOODBYE_SECONDS = 1  # to write `Goodbye`
_EXIT_STATUS_SECONDS = 1  # for the runner's status, once its output has ended
_RELEASE_SECONDS = 5
_MAX_UNSENT_CONTROL_FRAMES = 100_000

_logger = logging.getLogger("remote_runtime")


class StreamOwner(NamedTuple):
    """A session, or else a run that is in none."""

    session: int | None
    run: int | None

    @classmethod
    def of(cls, session: int | None, run: int) -> "StreamOwner":
        return cls(session, run if session is None else None)


class _Break(NamedTuple):
    """Why a process can no longer be used."""

    reason: str
    is_final: bool = False
    """Another process would fare no better."""


class Connection:
    def __init__(
        self,
        sandbox: Sandbox,
        command: Sequence[str],
        settings: Settings,
        *,
        is_resumable: bool,
        on_reconnect: Callable[[], object],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.greeting: asyncio.Future[events.Hello | events.Refused] = self._loop.create_future()
        self.lost: asyncio.Future[str] = self._loop.create_future()
        """Why the connection has ended for good. A cut that may yet be mended does not set it."""
        self.stream_acceptors: dict[StreamOwner, Callable[[int, events.Connect], bool]] = {}
        """Each is offered the streams that its owner's programs open, and may decline one."""
        self.beat_seconds = settings.heartbeat_seconds
        self.runner_patience_seconds = _RUNNER_PATIENCE_BEATS * settings.heartbeat_seconds
        if is_resumable:
            self.beat_seconds = min(self.beat_seconds, _RESUMABLE_BEAT_SECONDS)
            self.runner_patience_seconds += settings.reconnect_seconds
        self._sandbox = sandbox
        self._command = command
        self._reconnect_seconds = settings.reconnect_seconds
        self._on_reconnect = on_reconnect
        self.writer = Writer(self._take)
        self._wire = Wire(self.writer.notify, is_resumable=is_resumable)
        self._process: Process | None = None
        self._secret = ""
        self._run_ids = itertools.count(1)
        self._receivers: dict[int, Callable[[events.Event], None]] = {}
        self._closing_sessions: dict[int, asyncio.Future[bool]] = {}
        self._breaks: list[_Break] = []  # since the connection last worked
        self._reconnect_deadline = asyncio.timeout(None)
        self._greeted_at = 0.0
        self._owner = self._loop.create_task(self._stay_connected())

    @property
    def is_resumable(self) -> bool:
        return self._wire.is_resumable

    @property
    def may_be_cut(self) -> bool:
        """The runner may have said things that have not reached us, but still could."""
        return self.is_resumable and (bool(self._breaks) or self._wire.missed_pings > 1)

    @property
    def is_stale(self) -> bool:
        """We were blocked or suspended for so long that the runner may have given up on us.

        Only the answer to a recent ping shows otherwise, since other bytes may have waited as long.
        """
        # The wall clock, unlike the event loop's, goes on while the machine sleeps.
        unheard_seconds = time.time() - max(self._greeted_at, self._wire.answered_ping_time)
        return not self._breaks and unheard_seconds > self.runner_patience_seconds / 2

    def ping(self) -> None:
        self._wire.ping(time.time())

    def send(self, event: events.Event, run: int = 0) -> None:
        if isinstance(event, events.Done):
            event = self._renumbered(event, error_to_linux)
        self._wire.send(event, run)

    def open_lane(self, receiver: Callable[[events.Event], None], stream_id: int = 0) -> Lane:
        lane = self._wire.open_lane(stream_id or next(self._run_ids))
        self._receivers[lane.run] = receiver
        return lane

    def close_lane(self, lane: Lane) -> None:
        lane.discard()
        self._wire.close_lane(lane)
        del self._receivers[lane.run]

    async def close_session(self, session: int, seconds: float) -> bool:
        """End a session's processes and remove its folder. Return whether that was confirmed."""
        closed = self._closing_sessions[session] = self._loop.create_future()
        self.send(events.CloseSession(session))
        awaited: list[asyncio.Future[bool] | asyncio.Future[str]] = [closed, self.lost]
        await asyncio.wait(awaited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        del self._closing_sessions[session]
        return closed.done() and closed.result()

    def fail(self, reason: str) -> None:
        if not self.lost.done():
            self.lost.set_result(reason)

    async def close(self) -> None:
        """Ask the runner to exit. Only destroying the sandbox confirms that it has."""
        if not self._loop.is_closed():
            self.fail("the sandbox was shut down")
        await self._end_tasks(self._owner)
        if (process := self._process) is None:
            return
        if self.is_resumable and not self._breaks and not self._loop.is_closed():
            with suppress(Exception):
                async with asyncio.timeout(_GOODBYE_SECONDS):
                    await process.write(line(events.Goodbye()))
        with suppress(Exception):
            async with asyncio.timeout(_RELEASE_SECONDS):
                await process.terminate()

    async def _stay_connected(self) -> None:
        try:
            async with self._reconnect_deadline:
                while not (latest := await self._use_a_process()).is_final and self.is_resumable:
                    await self._recover_from(latest)
            reason = f"it cannot be restored: {latest.reason}" if self._breaks else latest.reason
        except TimeoutError:
            reason = f"it was not restored within {self._reconnect_seconds:g} s (reconnect_seconds)"
            if len(self._breaks) > 1:
                reason += f"; at the last try, {self._breaks[-1].reason}"
        if self._breaks:
            reason = f"the connection to the sandbox broke ({self._breaks[0].reason}), and {reason}"
        self.fail(reason)

    async def _recover_from(self, latest: _Break) -> None:
        if not self._breaks:
            _logger.info("The connection to sandbox %s broke: %s", self._sandbox.id, latest.reason)
            if self.greeting.done():  # until then, the deadline for setting up applies
                self._reconnect_deadline.reschedule(self._loop.time() + self._reconnect_seconds)
        self._breaks.append(latest)
        self._wire.disconnect()
        if self._process is not None:
            with suppress(Exception):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await self._process.disconnect()
            self._process = None
        await asyncio.sleep(_PAUSES_SECONDS[min(len(self._breaks), len(_PAUSES_SECONDS)) - 1])

    async def _use_a_process(self) -> _Break:
        """Spawn the command, and send heartbeats while it carries the wire."""
        if self.is_resumable:
            self._wire.ask_to_resume(self._secret)
        carrier = asyncio.create_task(self._carry())
        try:
            # Silence is counted in beats, so that a blocked event loop is not blamed on the runner.
            while self._wire.missed_pings <= (allowed_beats := self._allowed_beats()):
                if (await asyncio.wait([carrier], timeout=self.beat_seconds))[0]:
                    return carrier.result()
                if self.greeting.done() or self.is_resumable:
                    self.ping()
            return self._break(
                f"the runner went silent for {self.beat_seconds * allowed_beats:g} s"
            )
        finally:
            await self._end_tasks(carrier)

    def _allowed_beats(self) -> int:
        """A sandbox that is starting, or was too slow for the last try, is given longer."""
        is_slow = len(self._breaks) > 1 or not self.greeting.done()
        return _RUNNER_PATIENCE_BEATS if is_slow else _MISSED_BEATS

    async def _carry(self) -> _Break:
        try:
            process = self._process = await self._sandbox.spawn(self._command)
        except Exception as error:
            cause = self._break_from("spawning the runner", error)
            # A failure at the very first try is the sandbox's fault, unless it says otherwise.
            was_cut = bool(self._breaks) or isinstance(error, ConnectionLostError)
            return cause if was_cut else cause._replace(is_final=True)
        reader = asyncio.create_task(self._read(process))
        writer = asyncio.create_task(self._write(process))
        try:
            await asyncio.wait([reader, writer], return_when=asyncio.FIRST_COMPLETED)
            if not reader.done():  # if the runner has exited, the reader is about to say how
                await asyncio.wait([reader], timeout=_EXIT_STATUS_SECONDS / 4)
            return (reader if reader.done() else writer).result()
        finally:
            await self._end_tasks(reader, writer)

    async def _end_tasks(self, *tasks: asyncio.Task[Any]) -> None:
        if not self._loop.is_closed():  # or they will never run again, and cannot be cancelled
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _read(self, process: Process) -> _Break:
        try:
            await read_from(process, self._receive)
            self._wire.receive_end()
        except FrameError as error:
            return self._break(str(error), is_final=True)
        except Exception as error:
            return self._break_from("reading from the runner", error)
        return await self._how_it_ended(process)

    async def _write(self, process: Process) -> _Break:
        try:
            await self.writer.write_to(process)
        except Exception as error:
            return self._break_from("writing to the runner", error)

    def _take(self) -> bytes:
        return b"" if self.lost.done() else self._wire.take()

    def _receive(self, data: bytes) -> None:
        for run, event in self._wire.receive(data):
            self._dispatch(run, event)
        if self._breaks and self._wire.is_proven:
            self._note_reconnection()

    def _dispatch(self, run: int, event: events.Event) -> None:
        if self.lost.done():
            return
        if run in self._receivers:
            if isinstance(event, events.Done):
                event = self._renumbered(event, error_from_linux)
            self._receivers[run](event)
        elif isinstance(event, events.Connect) and run >= events.FIRST_STREAM_ID:
            self._offer_stream(run, event)
        elif isinstance(event, events.SessionClosed):
            closed = self._closing_sessions.get(event.session)
            if closed is not None and not closed.done():
                closed.set_result(event.is_clean)
        elif isinstance(event, events.Hello | events.Refused) and not self.greeting.done():
            self._secret = event.secret[:100] if isinstance(event, events.Hello) else ""
            self._greeted_at = time.time()
            self.greeting.set_result(event)

    def _renumbered(self, done: events.Done, translate: Callable[[int], int]) -> events.Done:
        """A sandbox is Linux, unless it is an unconfined one on the host's own system."""
        number = translate(done.error_number)
        if number == done.error_number or self._sandbox.enclosure.unconfined:
            return done
        return events.Done(number, done.reason)

    def _offer_stream(self, stream_id: int, request: events.Connect) -> None:
        accept = self.stream_acceptors.get(StreamOwner.of(request.session, request.run))
        # A runner that only ever writes must not be able to pile up our answers.
        if self._wire.outbox.control_frames > _MAX_UNSENT_CONTROL_FRAMES:
            self.fail("the runner kept opening streams without reading the answers")
        elif accept is None or not accept(stream_id, request):
            self.send(events.Done(errno.ENETUNREACH), stream_id)

    def _note_reconnection(self) -> None:
        if not self._reconnect_deadline.expired():
            _logger.info("The connection to sandbox %s is restored", self._sandbox.id)
            self._reconnect_deadline.reschedule(None)
            self._breaks.clear()
            self._greeted_at = time.time()
            self._on_reconnect()

    async def _how_it_ended(self, process: Process) -> _Break:
        try:
            async with asyncio.timeout(_EXIT_STATUS_SECONDS):
                status = await process.wait()
        except TimeoutError:
            return self._break("the runner closed its output")
        except Exception as error:
            return self._break_from("waiting for the runner to exit", error)
        # A signal may have killed only the process that joined us to the runner.
        is_final = status >= 0 and status != _TRY_AGAIN_STATUS
        return self._break(f"the runner exited with status {status}", is_final=is_final)

    def _break_from(self, doing: str, error: Exception) -> _Break:
        is_final = isinstance(error, SandboxGoneError) or not isinstance(error, ProviderError)
        return self._break(f"{doing} failed: {describe(error)}", is_final=is_final)

    def _break(self, reason: str, *, is_final: bool = False) -> _Break:
        tail = self._process.stderr_tail.strip() if self._process else ""
        return _Break(f"{reason}; stderr: {tail}" if tail else reason, is_final)


def describe(error: BaseException) -> str:
    """A provider's error speaks for itself. Anything else is a provider's bug, so name it."""
    return str(error) if isinstance(error, ProviderError) else f"{type(error).__name__}: {error}"
