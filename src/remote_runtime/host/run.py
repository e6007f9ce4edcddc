"""One live run: admitted, given a sandbox, held to its ending, and turned into a result.

Its steps run in a task that the runtime owns. Callers never cancel that task; they `stop` the run,
and each wait here gives way to the run's ending.
"""

import asyncio
import weakref
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from remote_runtime.host import opening, telemetry
from remote_runtime.host.admission import Admission, Ticket
from remote_runtime.host.berth import Berth
from remote_runtime.host.calls import HostCalls
from remote_runtime.host.channel import Channel
from remote_runtime.host.conversation import Conversation
from remote_runtime.host.log_feed import LogFeed
from remote_runtime.host.pool import Place, Pool
from remote_runtime.host.progress import Progress
from remote_runtime.host.request import NO_CARGO, Request
from remote_runtime.host.session import SessionState
from remote_runtime.host.threads import HostThreads
from remote_runtime.languages.typescript import Program, compile_at_once, compile_program
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase, infrastructure_failure
from remote_runtime.protocol.run_state import RunState
from remote_runtime.protocol.values import well_formed
from remote_runtime.results import LogEntry, RunError, RunResult, Usage
from remote_runtime.settings import Settings

_SANDBOXES_TRIED = 3
_LOOK_AGAIN_SECONDS = 1
_AFRESH = "earlier variables and files are gone"

# Host functions inherit this, so a run that one of them starts can tell that it is nested. It is
# weak because timers inherit it too, and the event loop keeps even cancelled ones for long.
_enclosing_run: ContextVar["weakref.ref[Run] | None"] = ContextVar("enclosing_run", default=None)


@dataclass(frozen=True)
class Facilities:
    """What all the runs of an engine share."""

    settings: Settings
    provider_name: str
    admission: Admission
    pool: Pool
    threads: HostThreads


class Run:
    def __init__(self, request: Request, shared: Facilities, session: SessionState | None) -> None:
        self.request = request
        self.session = session
        self.loss: str | None = None
        """Why the session's state was lost, if this run's result is the one to say so."""
        self.queue_seconds = 0.0
        self._shared = shared
        self._loop = asyncio.get_running_loop()
        self._progress = Progress(RunState(request.limit_figures))
        self._stopped: asyncio.Future[Failure] = self._loop.create_future()
        self._cargo = request.cargo
        self._ticket: Ticket | None = None
        self._feed: LogFeed | None = None
        self._berth: Berth | None = None
        self._conversation: Conversation | None = None
        self._state_notes: list[str] = []
        self._has_lent_its_place = False

    @property
    def _state(self) -> RunState:
        return self._progress.state

    def stop(self, failure: Failure) -> None:
        """End the run from outside, unless it has an ending already."""
        self._progress.fail(failure)
        if not self._stopped.done():
            self._stopped.set_result(failure)

    def abort(self, reason: str) -> None:
        """As `stop`, but from any thread."""
        failure = Failure(ErrorKind.ABORT, Phase.ABORT, reason)
        with suppress(RuntimeError):  # the event loop has closed
            self._loop.call_soon_threadsafe(self.stop, failure)

    async def execute(self) -> RunResult:
        with ExitStack() as held:
            if (signal := self.request.signal) is not None:
                held.callback(signal._listen(self.abort))
                if signal.reason is not None:
                    self.stop(Failure(ErrorKind.ABORT, Phase.ABORT, signal.reason))
            if self._cargo.refusal is not None:
                self._progress.fail(self._cargo.refusal)
            elif await self._take_session_turn(held) and await self._take_place(held):
                compiled = await self._compile()
                for attempts_left in reversed(range(_SANDBOXES_TRIED)):
                    await self._try_a_sandbox(compiled)
                    if not (attempts_left and self._start_over()):
                        break
        if self._feed is not None:
            await self._feed.close(hurry=self._stopped)
        return self._result()

    async def _take_session_turn(self, held: ExitStack) -> bool:
        if (session := self.session) is None:
            return True
        if not await self._queue(session.turns, None, held):
            return False
        session.begin_run()
        held.callback(session.end_run)
        return True

    async def _take_place(self, held: ExitStack) -> bool:
        outer = reference() if (reference := _enclosing_run.get()) else None
        _enclosing_run.set(weakref.ref(self))
        # A run that waits on its host function lends its place, or a full runtime would deadlock.
        if outer and outer._shared is self._shared and outer._lend_place(held):
            return not self._progress.has_ended()
        return await self._queue(self._shared.admission, self._shared.settings.queue_seconds, held)

    def _lend_place(self, borrower: ExitStack) -> bool:
        if self._has_lent_its_place or self._progress.has_ended():
            return False
        self._has_lent_its_place = True
        borrower.callback(setattr, self, "_has_lent_its_place", False)
        return True

    async def _queue(self, admission: Admission, seconds: float | None, held: ExitStack) -> bool:
        if self._progress.has_ended():
            return False
        ticket = admission.request(self.request.tenant)
        held.callback(admission.release, ticket)
        if admission is self._shared.admission:
            self._ticket = ticket
        return await self._be_admitted(ticket, seconds)

    async def _be_admitted(self, ticket: Ticket, seconds: float | None) -> bool:
        if not await self._wait_in_line(ticket.admitted, seconds):
            self._overload(f"no run made room within {seconds} s (queue_seconds)")
        elif not ticket.admitted.result():
            self._overload("the queue is full (max_queued_runs)")
        return not self._progress.has_ended()

    async def _wait_in_line(self, turn: asyncio.Future[Any], seconds: float | None) -> bool:
        if turn.done():
            return not self._progress.has_ended()
        began, provider = self._loop.time(), self._shared.provider_name
        telemetry.count_queued(1, provider)
        try:
            return await self._progress.reach(turn, seconds)
        finally:
            telemetry.count_queued(-1, provider)
            self.queue_seconds += self._loop.time() - began

    def _overload(self, why: str) -> None:
        message = f"there is no capacity: {why}; try again later, or give the runtime more"
        self._progress.fail(Failure(ErrorKind.OVERLOADED, Phase.SETUP, message))

    async def _compile(self) -> Program | None:
        if self.request.language != "typescript":
            return None
        code = self.request.code
        compiled = opening.compile_typescript(compile_at_once, code)
        if compiled is None:
            compiling = self._shared.threads.run(
                lambda: opening.compile_typescript(compile_program, code)
            )
            if not await self._progress.reach(compiling):
                compiling.cancel()
                return None
            compiled = compiling.result()
        if not isinstance(compiled, Failure):
            return compiled
        self._progress.fail(compiled)
        if self.session is not None:
            self.session.undelivered += self._cargo
        return None

    async def _try_a_sandbox(self, compiled: Program | None) -> None:
        progress, session = self._progress, self.session
        if progress.has_ended():
            return
        if session is not None and session.place is not None:
            place = session.place
            place.hold()
        else:
            place = self._shared.pool.request(self.request.tenant, self.request.limits.memory_bytes)
        try:
            if not await self._wait_for(place):
                return
            self._berth = place.berth
            assert place.berth is not None
            if isinstance(channel := place.granted.result(), Failure):
                progress.fail(channel)
            elif channel.broken.done() or await progress.reach(place.berth.renewed()):
                if not channel.broken.done():
                    await self._converse(place, channel, compiled)
                    return
                progress.fail(infrastructure_failure(Phase.STREAM, channel.broken.result()))
                if session is not None:
                    session.lose(f"its sandbox was lost: {channel.broken.result()}")
        finally:
            place.release()

    async def _wait_for(self, place: Place) -> bool:
        shared, ticket, progress = self._shared, self._ticket, self._progress
        seconds = shared.settings.queue_seconds
        while not (place.granted.done() or progress.has_ended()):
            if shared.pool.is_starting_for(place.tenant):  # which has a deadline of its own
                await progress.reach(place.granted, _LOOK_AGAIN_SECONDS)
            elif self.queue_seconds >= seconds:
                self._overload(f"no sandbox came free within {seconds} s (max_sandboxes)")
            # It may be a long wait, in which the run must not keep other tenants' runs out.
            elif ticket and not ticket.is_aside and not shared.admission.step_aside(ticket):
                self._overload("no sandbox is free, and the queue is full (max_queued_runs)")
            else:
                await self._wait_in_line(place.granted, seconds - self.queue_seconds)
        if ticket is not None and ticket.is_aside and not progress.has_ended():
            shared.admission.step_back(ticket)
            await self._be_admitted(ticket, seconds)
        return not progress.has_ended()

    def _start_over(self) -> bool:
        """If the sandbox died before it had the whole program, forget that it was ever tried."""
        failure = self._state.ending.failure if self._state.ending else None
        talk = self._conversation
        if failure is None or failure.phase != Phase.STREAM:
            return False
        if talk is not None and (talk.delivered or (self.session is not None and talk.announced)):
            return False
        self._progress, self._conversation = Progress(RunState(self.request.limit_figures)), None
        self._cargo = self.request.cargo
        if self._stopped.done():
            self._progress.fail(self._stopped.result())
        return True

    async def _converse(self, place: Place, channel: Channel, compiled: Program | None) -> None:
        request, session, shared, berth = self.request, self.session, self._shared, place.berth
        assert berth is not None
        if session is not None:
            self._cargo = session.undelivered + self._cargo
            if not session.has_state:
                self._cargo = session.first.cargo + self._cargo
        if self._cargo.refusal is not None:
            self._progress.fail(self._cargo.refusal)
            return
        if request.on_log is not None and self._feed is None:
            self._feed = LogFeed(request.on_log)
        talk = self._conversation = Conversation(
            self._progress,
            berth,
            channel,
            lambda lane: HostCalls(request, lane, shared.threads, shared.settings.host_threads),
            self._feed,
        )
        token, first = (session.token, session.first) if session else (None, request)
        await talk.hold(
            opening.build(request, self._cargo, compiled, token, first.limits.memory_bytes),
            request.limits.wall_seconds,
            shared.settings.setup_seconds,
        )
        if session is not None and talk.announced:
            self._settle_session(session, place, channel)

    def _settle_session(self, session: SessionState, place: Place, channel: Channel) -> None:
        state = self._state
        assert state.ending is not None
        session.undelivered = NO_CARGO
        if session.unreported_loss is not None:
            self.loss = session.unreported_loss
            self._state_notes.append(
                f"The session started afresh before this run, so {_AFRESH}. "
                f"Its state was lost because {self.loss}."
            )
        if state.started:  # one that never started has not shown what starting afresh means
            session.unreported_loss = None
        if state.kept:
            session.keep(place, channel, has_run=state.started)
            if state.started and not state.ending.by_program:
                self._state_notes.append("The run was interrupted. The session's state was kept.")
            return
        if session.has_state or state.started:
            self.loss = "its process ended with an earlier run"
            self._state_notes.append(
                f"The session's process ended with this run, so its state is lost: {_AFRESH}."
            )
        session.forget()

    def _result(self) -> RunResult:
        state, berth, talk = self._state, self._berth, self._conversation
        assert state.ending is not None
        return RunResult(
            value=state.ending.value,
            error=self._error(state.ending.failure),
            logs=[LogEntry(stream=stream, text=text) for stream, text in state.logs],
            exit_code=state.ending.exit_code,
            calls=talk.records if talk else [],
            files=state.returned.files,
            images=state.returned.images,
            skipped_files=self._cargo.skipped_files | state.returned.skipped,
            state_lost=self.loss is not None,
            state_note=well_formed(" ".join(self._state_notes)) or None,
            usage=Usage(
                wall_seconds=talk.wall_seconds if talk else 0,
                cpu_seconds=state.cpu_seconds,
                peak_memory_bytes=state.peak_memory_bytes,
                provider=self._shared.provider_name,
                sandbox_id=berth.custody.sandbox_id if berth else None,
                isolation=berth.isolation if berth else (),
            ),
        )

    def _error(self, failure: Failure | None) -> RunError | None:
        talk = self._conversation
        if talk is not None and talk.cleanup_problem is not None:
            message = f"the run's processes could not be proved gone: {talk.cleanup_problem}"
            if failure is not None:
                message += f". Before that: {failure.message}"
            traceback = failure.traceback if failure else None
            failure = Failure(ErrorKind.WORKER_EXIT, Phase.CLEANUP, message, traceback)
        if failure is None:
            return None
        return RunError(
            kind=failure.kind,
            phase=failure.phase,
            message=well_formed(failure.message),
            traceback=failure.traceback,
            may_have_run=talk is not None and talk.delivered and not self._state.never_spawned,
        )
