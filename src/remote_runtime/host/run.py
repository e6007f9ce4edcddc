"""One live run: admitted, given a sandbox, started, ended, and cleaned up after.

Its steps run in a task that the runtime owns. Callers never cancel that task; they `stop` the run,
and each wait here gives way to the run's ending.
"""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from remote_runtime.host.berth import Berth
from remote_runtime.host.calls import HostCalls
from remote_runtime.host.channel import Channel
from remote_runtime.host.log_feed import LogFeed
from remote_runtime.host.pool import Admission, Pool
from remote_runtime.host.request import Opening, Request
from remote_runtime.host.threads import HostThreads
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase, infrastructure_failure
from remote_runtime.protocol.flow import Lane
from remote_runtime.protocol.frames import Frame, FrameType
from remote_runtime.protocol.run_state import Log, RunState
from remote_runtime.protocol.values import well_formed
from remote_runtime.results import CallRecord, LogEntry, RunError, RunResult, Usage
from remote_runtime.settings import Settings

_WALL_MARGIN_SECONDS = 0.5  # the supervisor's own verdict normally comes first
_CLEANUP_SECONDS = 10


class Run:
    def __init__(self, request: Request, settings: Settings, provider_name: str) -> None:
        self._request = request
        self._settings = settings
        self._provider_name = provider_name
        self._loop = asyncio.get_running_loop()
        self._state = RunState(request.limits.model_dump())
        self._changed = asyncio.Event()
        self._stopped: asyncio.Future[None] = self._loop.create_future()
        self._feed: LogFeed | None = None
        self._berth: Berth | None = None
        self._calls: list[CallRecord] = []
        self._cleanup_problem: str | None = None
        self._announced = self._delivered = False
        self._wall_seconds = 0.0

    def stop(self, failure: Failure) -> None:
        """End the run from outside, unless it has an ending already."""
        self._fail(failure)
        if not self._stopped.done():
            self._stopped.set_result(None)

    async def execute(self, admission: Admission, pool: Pool, threads: HostThreads) -> RunResult:
        opening = self._request.opening
        with ExitStack() as held:
            self._obey_signal(held)
            if isinstance(opening, Failure):
                self._fail(opening)
            elif await self._queue(admission, held) and (channel := await self._board(pool, held)):
                await self._converse(channel, opening, threads)
        if self._feed is not None:
            await self._feed.close(hurry=self._stopped)
        return self._result()

    def _obey_signal(self, held: ExitStack) -> None:
        def abort(reason: str) -> None:
            self.stop(Failure(ErrorKind.ABORT, Phase.ABORT, reason))

        def abort_from_any_thread(reason: str) -> None:
            with suppress(RuntimeError):  # the event loop has closed
                self._loop.call_soon_threadsafe(abort, reason)

        if (signal := self._request.signal) is not None:
            held.callback(signal._listen(abort_from_any_thread))
            if signal.reason is not None:
                abort(signal.reason)

    async def _queue(self, admission: Admission, held: ExitStack) -> bool:
        if self._has_ended():
            return False
        settings = self._settings
        if (ticket := admission.request()) is None:
            waited = f"{settings.max_queued_runs} are waiting (max_queued_runs)"
        else:
            held.callback(admission.release, ticket)
            if await self._reach(ticket, settings.queue_seconds):
                return True
            waited = f"none made room within {settings.queue_seconds:g} s (queue_seconds)"
        message = (
            f"{settings.max_concurrent_runs} runs are going (max_concurrent_runs) and {waited}"
        )
        self._fail(Failure(ErrorKind.OVERLOADED, Phase.SETUP, f"{message}; try again later"))
        return False

    async def _board(self, pool: Pool, held: ExitStack) -> Channel | None:
        """Wait for a sandbox with a live runner. One that died while idle is replaced."""
        while True:
            berth = self._berth = pool.berth_for(self._request.tenant)
            was_idle = berth.ready.done()
            with ExitStack() as place:
                berth.enter()
                place.callback(berth.leave)
                if not await self._reach(berth.ready):
                    return None
                if isinstance(channel := berth.ready.result(), Failure):
                    self._fail(channel)
                    return None
                if not channel.broken.done() and not await self._reach(berth.renewed()):
                    return None
                if not channel.broken.done():
                    held.push(place.pop_all())
                    return channel
            if not was_idle:
                self._fail(infrastructure_failure(Phase.STREAM, channel.broken.result()))
                return None

    async def _converse(self, channel: Channel, opening: Opening, threads: HostThreads) -> None:
        def receive(frame: Frame) -> None:
            if frame.type == FrameType.CREDIT:
                lane.receive_credit(frame.payload)
            for event in self._state.receive(frame):
                if not isinstance(event, Log):
                    calls.submit(event)
                elif self._feed is not None:
                    self._feed.add(event)
            is_data = frame.type in (FrameType.DATA, FrameType.STDOUT, FrameType.STDERR)
            if is_data and not calls.acknowledge(len(frame.payload)):
                channel.fail("the runner sent more than it had credit for")
            if not is_data or self._state.ending is not None:
                self._changed.set()

        def on_broken(broken: asyncio.Future[str]) -> None:
            self._fail(infrastructure_failure(Phase.STREAM, broken.result()))

        if self._request.on_log is not None:
            self._feed = LogFeed(self._request.on_log)
        lane = channel.open(receive)
        calls = HostCalls(self._request, lane, threads)
        channel.broken.add_done_callback(on_broken)
        try:
            lane.send(FrameType.START, opening.start, lambda: setattr(self, "_announced", True))
            lane.send(FrameType.DATA, opening.messages, lambda: setattr(self, "_delivered", True))
            await self._await_ending()
            lane.discard()
            calls.stop()
            if self._announced:
                await self._clean_up(channel, lane)
        finally:
            channel.broken.remove_done_callback(on_broken)
            channel.release(lane)
            self._calls = await calls.close()

    async def _await_ending(self) -> None:
        state, setup_seconds = self._state, self._settings.setup_seconds
        if not await self._until(lambda: state.started or self._has_ended(), setup_seconds):
            problem = f"the program did not start within {setup_seconds:g} s (setup_seconds)"
            self._fail(infrastructure_failure(Phase.SPAWN, problem))
        began = self._loop.time()
        # Two waits, so that a result that sat unread behind a blocked event loop still counts.
        for seconds in (self._request.limits.wall_seconds, _WALL_MARGIN_SECONDS):
            await self._until(self._has_ended, seconds)
        self._fail(state.over_limit("wall_seconds"))
        self._wall_seconds = self._loop.time() - began

    async def _clean_up(self, channel: Channel, lane: Lane) -> None:
        """Have the run's processes proved gone: by the supervisor, or else with the sandbox."""
        state, berth = self._state, self._berth
        assert berth is not None
        assert state.ending is not None
        # A program that finished is being killed already, so asking would only cost a request.
        ask_at = 1 if state.ending.by_program else 0
        for second in range(_CLEANUP_SECONDS):
            if second == ask_at and not state.closed:
                channel.kill(lane)
            if await self._until(lambda: state.closed or channel.broken.done(), 1):
                break
        if not state.closed:
            channel.fail(f"the runner did not finish a run within {_CLEANUP_SECONDS} s")
            self._cleanup_problem = await asyncio.shield(berth.ended)
        elif not state.clean:
            self._cleanup_problem = "some survived being killed, so the sandbox is retired"
            berth.retire()

    def _has_ended(self) -> bool:
        return self._state.ending is not None

    def _fail(self, failure: Failure) -> None:
        self._state.fail(failure)
        self._changed.set()

    async def _reach(self, future: asyncio.Future[Any], seconds: float | None = None) -> bool:
        """Wait for `future`. Return false if the run ends, or the time is up, first."""

        def wake(_: object) -> None:
            self._changed.set()

        if not future.done():
            future.add_done_callback(wake)
            await self._until(lambda: future.done() or self._has_ended(), seconds)
            future.remove_done_callback(wake)
        return future.done() and not self._has_ended()

    async def _until(self, condition: Callable[[], bool], seconds: float | None) -> bool:
        if not condition():
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not condition():
                        self._changed.clear()
                        await self._changed.wait()
        return condition()

    def _result(self) -> RunResult:
        state, berth = self._state, self._berth
        assert state.ending is not None
        failure = state.ending.failure
        if self._cleanup_problem is not None:
            message = f"the run's processes could not be proved gone: {self._cleanup_problem}"
            if failure is not None:
                message += f". Before that: {failure.message}"
            traceback = failure.traceback if failure else None
            failure = Failure(ErrorKind.WORKER_EXIT, Phase.CLEANUP, message, traceback)
        error = None
        if failure is not None:
            error = RunError(
                kind=failure.kind,
                phase=failure.phase,
                message=well_formed(failure.message),
                traceback=failure.traceback,
                may_have_run=self._delivered and not state.never_spawned,
            )
        return RunResult(
            value=state.ending.value,
            error=error,
            logs=[LogEntry(stream=stream, text=text) for stream, text in state.logs],
            exit_code=state.ending.exit_code,
            calls=self._calls,
            usage=Usage(
                wall_seconds=self._wall_seconds,
                cpu_seconds=state.cpu_seconds,
                peak_memory_bytes=state.peak_memory_bytes,
                provider=self._provider_name,
                sandbox_id=berth.sandbox_id if berth else None,
                isolation=berth.isolation if berth else (),
            ),
        )
