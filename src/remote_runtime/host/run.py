"""One run: admitted, given a slot in a sandbox, carried out there, and turned into a result.

This happens in a task that the runtime owns. Callers never cancel that task. They `stop` the run,
and each wait here gives way to that.
"""

import asyncio
import sys
import weakref
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from remote_runtime.host import telemetry
from remote_runtime.host.admission import Admission, QueueEntry
from remote_runtime.host.attempt import Attempt
from remote_runtime.host.connection import Connection
from remote_runtime.host.feed import Feed
from remote_runtime.host.notices import NO_NOTICE
from remote_runtime.host.orders import program_for, start_for
from remote_runtime.host.request import Request
from remote_runtime.host.result import notes_on_source, result_of, usage_of
from remote_runtime.host.sandbox import PooledSandbox
from remote_runtime.host.session import DIED_BETWEEN_STEPS, Loss, SessionState
from remote_runtime.host.slot import Slot
from remote_runtime.protocol.endings import ErrorKind, Failure, FailureError, Phase
from remote_runtime.protocol.host_side import HostRun
from remote_runtime.protocol.messages import uncalled_functions_note
from remote_runtime.results import RunResult

if TYPE_CHECKING:
    from remote_runtime.host.engine import Engine
    from remote_runtime.languages import typescript

_SANDBOXES_TRIED = 3
_LOOK_AGAIN_SECONDS = 1

# Host functions inherit this, so a run that one of them starts can tell that it is nested. It is
# weak because timers inherit it too, and the event loop keeps even cancelled ones for long.
_enclosing_run: ContextVar["weakref.ref[Run] | None"] = ContextVar("enclosing_run", default=None)


class _NotSentError(Exception):
    """The run has ended before any of it was sent to a sandbox."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Run:
    def __init__(self, request: Request, engine: "Engine", session: SessionState | None) -> None:
        self.request = request
        self.session = session
        self.loss: Loss | None = None
        """What the session lost, if this run's result is the one to say so."""
        self.notice = NO_NOTICE
        """The session's pending notice, which this run's result reports."""
        self._saving_notice = NO_NOTICE
        self.queue_seconds = 0.0
        self.is_over = asyncio.Event()
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._stopped: asyncio.Future[Failure] = self._loop.create_future()
        self._uploads = request.uploads
        self._queue_entry: QueueEntry | None = None
        self._releases: list[Callable[[], object]] = []
        """They give back what it has taken. A list costs a step less than an `ExitStack`."""
        self._feed: Feed | None = None
        self._sandbox: PooledSandbox | None = None
        self._attempt: Attempt | None = None
        self._state_notes: list[str] = []
        self._packages_key: str | None = None
        self._saving_failure: Failure | None = None
        self._nested_turns: Admission | None = None

    def stop(self, failure: Failure) -> None:
        """End the run from outside, unless it has an ending already."""
        if not self._stopped.done():
            self._stopped.set_result(failure)
        if self._attempt is not None:
            self._attempt.stop(failure)

    def abort(self, reason: str) -> None:
        """As `stop`, but from any thread."""
        failure = Failure(ErrorKind.ABORT, Phase.ABORT, reason)
        with suppress(RuntimeError):  # the event loop has closed
            self._loop.call_soon_threadsafe(self.stop, failure)

    async def execute(self) -> RunResult:
        try:
            if (signal := self.request.signal) is not None:
                self._releases.append(signal._listen(self.abort))
                if signal.reason is not None:
                    self.stop(Failure(ErrorKind.ABORT, Phase.ABORT, signal.reason))
            self._raise_if_ended()
            await self._take_turns()
            compiled = await self._compile() if self.request.language == "typescript" else None
            outcome = await self._try_sandboxes(compiled)
            if self.session is not None and outcome.may_have_run:
                await self._conclude(self.session, outcome)
        except (_NotSentError, FailureError) as error:
            outcome = HostRun(vars(self.request.limits))
            outcome.fail(error.failure)
        finally:
            while self._releases:
                self._releases.pop()()
        if self._feed is not None:
            await self._feed.close(self._stopped)
        return result_of(
            outcome,
            self._attempt,
            self._uploads,
            source_notes=notes_on_source(self.request, outcome, self._engine.settings),
            loss=self.loss,
            state_notes=self._state_notes,
            notice=self.notice + self._saving_notice,
            saving_failure=self._saving_failure,
            usage=usage_of(outcome, self._attempt, self._sandbox, self._engine.provider.name),
        )

    # Waiting.

    def _raise_if_ended(self) -> None:
        if failure := self._stopped.result() if self._stopped.done() else self._uploads.refusal:
            raise _NotSentError(failure)

    async def _wait_for(self, future: asyncio.Future[Any], seconds: float | None = None) -> None:
        if not future.done():
            awaited = [future, self._stopped]
            await asyncio.wait(awaited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        self._raise_if_ended()

    async def _do_unless_stopped(self, work: Coroutine[Any, Any, object]) -> None:
        task = asyncio.create_task(work)
        try:
            await self._wait_for(task)
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        task.result()

    async def _wait_in_line(self, turn: asyncio.Future[Any], seconds: float | None) -> None:
        began, provider = self._loop.time(), self._engine.provider.name
        telemetry.count_queued(1, provider)
        try:
            await self._wait_for(turn, seconds)
        finally:
            telemetry.count_queued(-1, provider)
            self.queue_seconds += self._loop.time() - began

    async def _take_turns(self) -> None:
        """Wait for the session's earlier steps, and then for the runtime to have room."""
        if (session := self.session) is not None:
            await self._be_admitted(self._join(session.turns), None)
            session.begin_use()
            self._releases.append(session.end_use)
            session.notice_lost_sandbox()
        outer = reference() if (reference := _enclosing_run.get()) else None
        _enclosing_run.set(weakref.ref(self))
        attempt = outer._attempt if outer and outer._engine is self._engine else None
        if outer and attempt and not attempt.outcome.ending:
            await self._take_nested_turn(outer)
        else:
            self._queue_entry = self._join(self._engine.admission)
            await self._be_admitted(self._queue_entry, self._engine.settings.queue_seconds)

    async def _take_nested_turn(self, outer: "Run") -> None:
        """Start a run that one of `outer`'s host functions has asked for.

        `outer` is waiting for it, so on a full runtime the two would deadlock. Such runs therefore
        take turns in its stead, unless the runtime has room for them sooner.
        """
        admission, seconds = self._engine.admission, self._engine.settings.queue_seconds
        turns = outer._nested_turns = outer._nested_turns or Admission(1, sys.maxsize)
        if (lent := self._join(turns)).is_admitted:
            return
        own = self._join(admission)
        either: asyncio.Future[None] = self._loop.create_future()

        def on_answer(admitted: asyncio.Future[bool]) -> None:
            if admitted.result() and not either.done():
                either.set_result(None)

        lent.admitted.add_done_callback(on_answer)
        own.admitted.add_done_callback(on_answer)
        await self._wait_in_line(either, seconds)
        if lent.is_admitted:
            admission.release(own)
        elif own.is_admitted:
            turns.release(lent)
            self._queue_entry = own
        else:
            raise _overloaded(f"no run made room within {seconds} s (queue_seconds)")

    def _join(self, admission: Admission) -> QueueEntry:
        entry = admission.request(self.request.tenant)
        self._releases.append(partial(admission.release, entry))
        return entry

    async def _be_admitted(self, entry: QueueEntry, seconds: float | None) -> None:
        if not entry.admitted.done():
            await self._wait_in_line(entry.admitted, seconds)
        if not entry.admitted.done():
            raise _overloaded(f"no run made room within {seconds} s (queue_seconds)")
        if not entry.admitted.result():
            raise _overloaded("the queue is full (max_queued_runs)")

    async def _wait_for_slot(self, slot: Slot) -> None:
        engine, entry = self._engine, self._queue_entry
        seconds = engine.settings.queue_seconds
        while not slot.granted.done():
            if engine.pool.is_starting_for(slot.tenant):  # which has a deadline of its own
                await self._wait_for(slot.granted, _LOOK_AGAIN_SECONDS)
            elif self.queue_seconds >= seconds:
                raise _overloaded(
                    f"no sandbox came free within {seconds} s ({engine.pool.growth_limit})"
                )
            # It may be a long wait, in which the run must not keep other tenants' runs out.
            elif entry and not entry.is_aside and not engine.admission.step_aside(entry):
                raise _overloaded("no sandbox is free, and the queue is full (max_queued_runs)")
            else:
                await self._wait_in_line(slot.granted, seconds - self.queue_seconds)
        if entry is not None and entry.is_aside:
            engine.admission.step_back(entry)
            await self._be_admitted(entry, seconds)

    async def _wait_for_sign_of_life(self, connection: Connection) -> None:
        """A program sent to a runner that has given up on us could not be safely sent again."""
        if connection.is_stale:
            connection.ping()
            deadline = self._loop.time() + self._engine.settings.setup_seconds
            while (
                connection.is_stale and not connection.lost.done() and self._loop.time() < deadline
            ):
                await self._wait_for(connection.lost, 0.01)

    # Running.

    async def _compile(self) -> "typescript.Program":
        from remote_runtime.host.compiling import NoThreadError, compile_typescript

        threads, in_session = self._engine.threads, self.session is not None
        try:
            compiled = await compile_typescript(
                self.request, threads, self._wait_for, in_session=in_session
            )
        except NoThreadError as error:
            raise _overloaded(str(error)) from None
        if not isinstance(compiled, Failure):
            return compiled
        if self.session is not None:
            self.session.undelivered += self._uploads
        raise _NotSentError(compiled)

    async def _try_sandboxes(self, compiled: "typescript.Program | None") -> HostRun:
        """Try again if the program never ran because its sandbox or its interpreter had died."""
        for tries_left in reversed(range(_SANDBOXES_TRIED)):
            self._attempt, self._uploads = None, self.request.uploads
            self._raise_if_ended()
            if self.session is not None and self.session.named is not None:
                await self._do_unless_stopped(self.session.named.catch_up())
            try:
                outcome = await self._try_a_sandbox(compiled)
            except FailureError as error:
                is_lost = self._sandbox is not None and self._sandbox.connection.lost.done()
                if self.session is not None:
                    self.session.notice_lost_sandbox()
                if tries_left and (is_lost or error.failure.kind is ErrorKind.CONFLICT):
                    continue
                raise
            failure = outcome.ending and outcome.ending.failure
            if outcome.may_have_run or not failure or self._sandbox is None:
                break
            if failure.phase == Phase.STREAM:
                # Destroying it is usually quick, and frees capacity that the next one may need.
                await asyncio.wait([self._sandbox.ended], timeout=_LOOK_AGAIN_SECONDS)
            elif failure.phase != Phase.SPAWN or self.loss != DIED_BETWEEN_STEPS:
                break
        return outcome

    async def _try_a_sandbox(self, compiled: "typescript.Program | None") -> HostRun:
        request, session = self.request, self.session
        slot = session.slot if session else None
        slot = slot or self._engine.pool.request(request.tenant, request.limits.memory_bytes)
        try:
            await self._wait_for_slot(slot)
            sandbox = self._sandbox = slot.sandbox
            if (failure := sandbox.readiness.result()) is not None:
                raise _NotSentError(failure)
            await self._wait_for_sign_of_life(sandbox.connection)
            if not sandbox.connection.lost.done():
                await self._wait_for(sandbox.renewed())
            if session is not None and session.needs_restoring:
                await self._restore(session, slot)
            if self._may_need_packages:
                await self._do_unless_stopped(self._provide_packages(sandbox))
            outcome = await self._carry_out(slot, compiled)
            if session is not None and (outcome.end is not None or outcome.may_have_run):
                self.loss, self._state_notes = session.settle(request, outcome, slot)
            elif session is not None and (outcome.is_closed or sandbox.connection.lost.done()):
                session.lose("its sandbox could not be reached")
            return outcome
        finally:
            if session is None or not (session.slot is slot or slot.is_leaving):
                slot.release()

    async def _restore(self, session: SessionState, slot: Slot) -> None:
        if (refusal := session.first.uploads.refusal) is not None:
            raise _NotSentError(refusal)
        session.occupy(slot)
        await self._do_unless_stopped(session.restore(self.request))

    @property
    def _may_need_packages(self) -> bool:
        if self.session is not None:
            return self.session.packages.key is not None
        return bool(self.request.packages or self.request.asked_packages)

    async def _provide_packages(self, sandbox: PooledSandbox) -> None:
        from remote_runtime.host.packages.needs import PackageNeeds

        needs = PackageNeeds(sandbox, self._engine.settings, self.session)
        self._packages_key = await needs.provide_for(self.request)

    async def _conclude(self, session: SessionState, outcome: HostRun) -> None:
        """Nothing stops this: a step that has run is saved, whoever is still waiting for it."""
        self.notice = session.take_notice(self.request.language)
        if session.named is not None:
            conclusion = await session.named.conclude(self.request, outcome)
            self._saving_failure, self._saving_notice = conclusion

    async def _carry_out(self, slot: Slot, compiled: "typescript.Program | None") -> HostRun:
        request, session, engine, sandbox = self.request, self.session, self._engine, slot.sandbox
        uploads = self._uploads = session.uploads_for(request) if session else request.uploads
        self._raise_if_ended()
        limits = sandbox.fit(request.limits)
        start = start_for(request, session, sandbox, self._packages_key)
        last = program_for(request, session, start, len(uploads.inputs), compiled)
        if (request.on_log, request.on_output) != (None, None) and self._feed is None:
            self._feed = Feed(request.on_log, request.on_output)
        attempt = self._attempt = Attempt(
            sandbox,
            limits,
            request,
            engine.thread_share,
            self._feed,
            is_script=start.is_script,
            on_started=partial(session.note_step_started, slot) if session else None,
        )
        if compiled is not None and session is None:
            attempt.outcome.idle_note = uncalled_functions_note(compiled.uncalled) or ""
        files, messages = [*chain(*uploads.files)], [*chain(*uploads.inputs), *last]
        async with self._network(sandbox.connection, attempt):
            await attempt.carry_out(start, files, messages, engine.settings.setup_seconds)
        return attempt.outcome

    def _network(
        self, connection: Connection, attempt: Attempt
    ) -> AbstractAsyncContextManager[None]:
        if not self._engine.settings.allowed_hosts:
            return nullcontext()
        from remote_runtime.host.network.egress import serving

        return serving(self._engine.dialer, connection, attempt, self.session)


def _overloaded(why: str) -> _NotSentError:
    message = f"there is no capacity: {why}; try again later, or raise that limit"
    return _NotSentError(Failure(ErrorKind.OVERLOADED, Phase.SETUP, message))
