"""One live run: admitted, given a sandbox, held to its ending, and turned into a result.

Its steps run in a task that the runtime owns. Callers never cancel that task; they `stop` the run,
and each wait here gives way to the run's ending.
"""

import asyncio
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass

from remote_runtime.host import opening
from remote_runtime.host.berth import Berth
from remote_runtime.host.calls import HostCalls
from remote_runtime.host.channel import Channel
from remote_runtime.host.conversation import Conversation
from remote_runtime.host.log_feed import LogFeed
from remote_runtime.host.pool import Admission, Pool
from remote_runtime.host.progress import Progress
from remote_runtime.host.request import Cargo, Request
from remote_runtime.host.session import SessionState
from remote_runtime.host.threads import HostThreads
from remote_runtime.languages.typescript import Program
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase, infrastructure_failure
from remote_runtime.protocol.run_state import RunState
from remote_runtime.protocol.values import well_formed
from remote_runtime.results import LogEntry, RunError, RunResult, Usage
from remote_runtime.settings import Settings

_AFRESH = "earlier variables and files are gone"

# Host functions inherit this, so a run that one of them starts can tell that it is nested.
_enclosing_run: ContextVar["Run | None"] = ContextVar("enclosing_run", default=None)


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
        self._shared = shared
        self._loop = asyncio.get_running_loop()
        self._state = RunState(request.limits.model_dump())
        self._progress = Progress(self._state)
        self._stopped: asyncio.Future[None] = self._loop.create_future()
        self._cargo = request.cargo
        self._feed: LogFeed | None = None
        self._berth: Berth | None = None
        self._conversation: Conversation | None = None
        self._state_notes: list[str] = []
        self._has_lent_its_place = False

    def stop(self, failure: Failure) -> None:
        """End the run from outside, unless it has an ending already."""
        self._progress.fail(failure)
        if not self._stopped.done():
            self._stopped.set_result(None)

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
                if not self._progress.has_ended() and (channel := await self._board(held)):
                    await self._converse(channel, compiled)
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
        outer = _enclosing_run.get()
        _enclosing_run.set(self)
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
        settings = self._shared.settings
        if (ticket := admission.request()) is None:
            why = f"{settings.max_queued_runs} runs are waiting already (max_queued_runs)"
        else:
            held.callback(admission.release, ticket)
            if await self._progress.reach(ticket, seconds):
                return True
            why = f"no run made room within {settings.queue_seconds:g} s (queue_seconds)"
        message = f"there is no capacity: {why}; try again later, or raise max_concurrent_runs"
        self._progress.fail(Failure(ErrorKind.OVERLOADED, Phase.SETUP, message))
        return False

    async def _compile(self) -> Program | None:
        if self.request.language != "typescript":
            return None
        compiling = self._shared.threads.run(lambda: opening.compile_typescript(self.request.code))
        if not await self._progress.reach(compiling):
            compiling.cancel()
        elif isinstance(compiled := compiling.result(), Failure):
            self._progress.fail(compiled)
            if self.session is not None:
                self.session.undelivered += self._cargo
        else:
            return compiled
        return None

    async def _board(self, held: ExitStack) -> Channel | None:
        """Wait for a sandbox with a live runner. One that died while idle is replaced."""
        progress, session = self._progress, self.session
        while True:
            berth = (session and session.berth) or self._shared.pool.berth_for(self.request.tenant)
            self._berth, was_idle = berth, berth.ready.done()
            with ExitStack() as place:
                berth.enter()
                place.callback(berth.leave)
                if not await progress.reach(berth.ready):
                    return None
                if isinstance(channel := berth.ready.result(), Failure):
                    progress.fail(channel)
                    return None
                if not channel.broken.done() and not await progress.reach(berth.renewed()):
                    return None
                if not channel.broken.done():
                    held.push(place.pop_all())
                    return channel
            if session is not None:
                session.lose(f"its sandbox was lost: {channel.broken.result()}")
            if not was_idle:
                progress.fail(infrastructure_failure(Phase.STREAM, channel.broken.result()))
                return None

    async def _converse(self, channel: Channel, compiled: Program | None) -> None:
        request, session, shared, berth = self.request, self.session, self._shared, self._berth
        assert berth is not None
        if session is not None:
            self._cargo = session.undelivered + self._cargo
            if not session.has_state:
                self._cargo = session.first.cargo + self._cargo
        if self._cargo.refusal is not None:
            self._progress.fail(self._cargo.refusal)
            return
        if request.on_log is not None:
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
            self._settle_session(session, berth, channel)

    def _settle_session(self, session: SessionState, berth: Berth, channel: Channel) -> None:
        state = self._state
        assert state.ending is not None
        session.undelivered = Cargo()
        if session.unreported_loss is not None:
            self.loss = session.unreported_loss
            self._state_notes.append(
                f"The session started afresh before this run, so {_AFRESH}. "
                f"Its state was lost because {self.loss}."
            )
        if state.started:  # one that never started has not shown what starting afresh means
            session.unreported_loss = None
        if state.kept:
            session.keep(berth, channel, has_run=state.started)
            if state.started and not state.ending.by_program:
                self._state_notes.append("The run was interrupted. The session's state was kept.")
            return
        if session.has_state or state.started:
            self.loss = "its process ended with an earlier run"
            self._state_notes.append(
                f"The session's process ended with this run, so its state is lost: {_AFRESH}."
            )
        session.note_death()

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
