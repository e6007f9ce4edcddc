"""A run's time in one sandbox: from its `Start` until its processes are confirmed stopped."""

import asyncio
import contextvars
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from remote_runtime.host.calls import HostCalls, ThreadShare
from remote_runtime.host.codec import in_slices
from remote_runtime.host.feed import Feed
from remote_runtime.host.request import Request
from remote_runtime.host.sandbox import PooledSandbox
from remote_runtime.limits import Limits, max_decoded_bytes
from remote_runtime.protocol import events
from remote_runtime.protocol.endings import Failure, Phase, infrastructure_failure
from remote_runtime.protocol.host_side import Call, HostRun
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.state import HostState
from remote_runtime.results import CallRecord, ConnectionRecord
from remote_runtime.waiter import Waiter

CLEANUP_SECONDS = 10
_TRANSFER_SECONDS = 60  # the supervisor bounds its own work on a folder to well under this

# The supervisor enforces the wall limit, and the host's own clock is there in case it does not.
# The host waits longer where a result may be held up by a cut that it has yet to notice.
_WALL_MARGIN_SECONDS, _RESUMABLE_WALL_MARGIN_SECONDS = 0.5, 10
# A worker stops lingering by itself, unless the pending work never lets it have a turn.
_LINGER_MARGIN_SECONDS = 1


class Attempt:
    def __init__(
        self,
        sandbox: PooledSandbox,
        limits: Limits,
        request: Request,
        thread_share: Callable[[str | None], ThreadShare],
        feed: Feed | None,
        *,
        is_script: bool,
        on_started: Callable[[], object] | None,
    ) -> None:
        ceilings = {**vars(limits), "decoded_bytes": max_decoded_bytes(limits)}
        self.outcome = HostRun(ceilings, is_script=is_script)
        self.wall_seconds = 0.0
        self.call_records: list[CallRecord] = []
        self.connection_records: list[ConnectionRecord] = []
        self.cleanup_problem: str | None = None
        self._sandbox = sandbox
        self._connection = sandbox.connection
        self._limits = limits
        self._feed = feed
        self._on_started = on_started
        self._loop = asyncio.get_running_loop()
        self._lane = self._connection.open_lane(self._receive)
        self._request = request
        self._thread_share = thread_share
        self._calls: HostCalls | None = None
        """Made at the first call, which most runs never come to."""
        self._context = contextvars.copy_context()
        self._sent_at: float | None = None
        self._was_stopped = self._is_receiving_files = False
        self._waiter = Waiter()

    @property
    def run_id(self) -> int:
        return self._lane.run

    def stop(self, failure: Failure) -> None:
        """End the run from outside. Its cleanup will not wait for a cut to be mended."""
        self._was_stopped = True
        self.outcome.fail(failure)
        self._waiter.notify()

    async def carry_out(
        self, start: events.Start, files: list[Piece], messages: list[Piece], setup_seconds: float
    ) -> None:
        self._connection.lost.add_done_callback(self._on_connection_lost)
        try:
            self._connection.writer.send_at_once(
                partial(self.outcome.send, self._lane, start, files, messages, self._on_sent)
            )
            await self._await_ending(setup_seconds)
            self._lane.discard()
            if self._calls is not None:
                self._calls.stop()
            if self.outcome.state is not HostState.UNSENT:
                await self._clean_up(transfer_seconds=max(setup_seconds, _TRANSFER_SECONDS))
        finally:
            self._connection.lost.remove_done_callback(self._on_connection_lost)
            self._connection.close_lane(self._lane)
            if self._calls is not None:
                self.call_records = await self._calls.close()
        await in_slices(self.outcome.decode_result())

    def _on_sent(self) -> None:
        self._sent_at = self._loop.time()

    def _receive(self, event: events.Event) -> None:
        for item in self.outcome.receive(event):
            if isinstance(item, Call):
                self._calls = self._calls or self._context.run(self._new_calls)
                self._calls.submit(item)
            elif self._feed is not None:
                self._feed.add(item)
        if isinstance(event, events.Started) and self.outcome.state is HostState.RUNNING:
            if self._on_started is not None:
                self._on_started()
        elif isinstance(event, events.Files):  # they come with `End`, which needs no credit
            self._is_receiving_files = True
        elif isinstance(event, events.Chunk):
            self._acknowledge(len(event.data))
        self._waiter.notify()

    def _new_calls(self) -> HostCalls:
        threads = self._thread_share(self._request.tenant)
        return HostCalls(self._request, self._lane, threads, self._connection.writer)

    def _acknowledge(self, received_bytes: int) -> None:
        if self._calls is None:
            self._lane.acknowledge(received_bytes)
        elif not self._calls.acknowledge(received_bytes):
            self._connection.fail("the runner sent more than it had credit for")

    def _on_connection_lost(self, _: object) -> None:
        self.outcome.lose_connection(self._sandbox.reason_lost)
        self._waiter.notify()

    def _has_ending(self) -> bool:
        return self.outcome.ending is not None

    async def _await_ending(self, setup_seconds: float) -> None:
        run = self.outcome
        if not await self._give_runner(
            lambda: run.state is HostState.RUNNING or self._has_ending(), setup_seconds
        ):
            problem = f"the program did not start within {setup_seconds:g} s (setup_seconds)"
            run.fail(infrastructure_failure(Phase.SPAWN, problem))
        deadline = self._loop.time() + self._limits.wall_seconds
        await self._waiter.until(
            lambda: self._has_ending() or bool(run.pending_work), self._limits.wall_seconds
        )
        if not self._has_ending():
            await self._await_late_ending(deadline)
        if self._sent_at is not None:  # not from `Started`, which can come as late as the result
            self.wall_seconds = self._loop.time() - self._sent_at

    async def _await_late_ending(self, deadline: float) -> None:
        """Wait for a run that is lingering, or has had all of its wall time."""
        run, limits = self.outcome, self._limits
        if not await self._give_runner(
            lambda: self._has_ending() or not run.pending_work,
            min(limits.linger_seconds, limits.wall_seconds) + _LINGER_MARGIN_SECONDS,
        ):
            run.run_out_of_time("linger_seconds")
        is_resumable = self._connection.is_resumable
        margin_seconds = _RESUMABLE_WALL_MARGIN_SECONDS if is_resumable else _WALL_MARGIN_SECONDS
        if not (
            await self._waiter.until(self._has_ending, max(0, deadline - self._loop.time()))
            or await self._give_runner(self._has_ending, margin_seconds)
        ):
            run.run_out_of_time("wall_seconds")

    async def _clean_up(self, transfer_seconds: float) -> None:
        """Have the run's processes stopped: by the supervisor, or else with the whole sandbox."""
        run, began = self.outcome, self._loop.time()
        assert run.ending is not None

        def is_closed() -> bool:
            return run.is_closed

        # A program that finished is being killed already, so asking at once would waste a request.
        if run.ending.by_program:
            await self._waiter.until(is_closed, 1)
        if not run.is_closed:
            self._connection.send(run.stop_request(), self._lane.run)
        while not await self._give_runner(is_closed, CLEANUP_SECONDS):
            waited_seconds = self._loop.time() - began
            if self._is_receiving_files and waited_seconds < transfer_seconds:
                self._is_receiving_files = False
            elif self._connection.may_be_cut and self._sandbox.is_shared:
                self._leave_to_supervisor()
                return
            else:
                self._connection.fail(f"the runner did not end a run within {waited_seconds:.0f} s")
        if run.end is None:
            if run.ending.failure and self.wall_seconds >= self._limits.wall_seconds:
                # A failure that late is the supervisor's interrupt, which only `End` would tell.
                run.run_out_of_time("wall_seconds")
            run.returned.skipped.summarize("the sandbox was lost before all its files were back")
            self.cleanup_problem = await asyncio.shield(self._sandbox.ended)
        elif not run.end.is_clean:
            self.cleanup_problem = "some survived being killed, so the sandbox is retired"
            self._sandbox.retire()

    def _leave_to_supervisor(self) -> None:
        """Destroying the sandbox would stop this run, but others there may yet outlive the cut."""
        stop = replace(self.outcome.stop_request(), keep_session=False, return_files=False)
        self._connection.send(stop, self._lane.run)
        self.cleanup_problem = "the connection is cut, so they will be stopped once it is restored"
        self.outcome.lose_connection(self.cleanup_problem)
        self._sandbox.retire()

    async def _give_runner(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Give the runner this long to meet `condition`, not counting time that is not its own.

        That is time in which the connection is cut or the event loop is blocked. Waiting in slices
        leaves both out, since a slice counts for no more than its length.
        """
        slice_seconds = min(seconds / 10, 1)
        # A runner can cause cuts itself, so they excuse it for only so long.
        excused_until = self._loop.time() + 2 * self._connection.runner_patience_seconds
        while not await self._waiter.until(condition, slice_seconds):
            is_excused = self._connection.may_be_cut and self._loop.time() < excused_until
            if self._was_stopped or not is_excused:
                seconds -= slice_seconds
            if seconds <= 0:
                return False
        return True
