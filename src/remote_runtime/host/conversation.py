"""A run's time on a channel: from its START until its processes are proved gone."""

import asyncio
from collections.abc import Callable

from remote_runtime.host.berth import Berth
from remote_runtime.host.calls import HostCalls
from remote_runtime.host.channel import Channel
from remote_runtime.host.log_feed import LogFeed
from remote_runtime.host.opening import Opening
from remote_runtime.host.progress import Progress
from remote_runtime.protocol.endings import ErrorKind, Phase, infrastructure_failure
from remote_runtime.protocol.flow import Lane
from remote_runtime.protocol.frames import Frame, FrameType
from remote_runtime.protocol.run_state import Log
from remote_runtime.results import CallRecord

CLEANUP_SECONDS = 10

# The supervisor's own verdict normally comes first. Several short waits, not one long one, so that
# a result that sat unread behind a blocked event loop still counts.
_WALL_MARGIN_SECONDS = [0.05] * 10
_CREDITED = (FrameType.DATA, FrameType.STDOUT, FrameType.STDERR)


class Conversation:
    def __init__(
        self,
        progress: Progress,
        berth: Berth,
        channel: Channel,
        make_calls: Callable[[Lane], HostCalls],
        feed: LogFeed | None,
    ) -> None:
        self.announced = False
        """START was sent."""
        self.delivered = False
        """All of the program was sent."""
        self.wall_seconds = 0.0
        self.records: list[CallRecord] = []
        self.cleanup_problem: str | None = None
        self._progress = progress
        self._state = progress.state
        self._berth = berth
        self._channel = channel
        self._feed = feed
        self._loop = asyncio.get_running_loop()
        self._is_receiving_files = False
        self._delivered_at = 0.0
        self._lane = channel.open(self._receive)
        self._calls = make_calls(self._lane)

    async def hold(self, opening: Opening, wall_seconds: float, setup_seconds: float) -> None:
        lane = self._lane
        self._channel.broken.add_done_callback(self._on_broken)
        try:
            lane.send(FrameType.START, opening.start, lambda: setattr(self, "announced", True))
            for file in opening.files:
                lane.send(FrameType.FILES, file)
            lane.send_pieces(FrameType.DATA, opening.messages, self._on_delivered)
            await self._await_ending(wall_seconds, setup_seconds)
            lane.discard()
            self._calls.stop()
            if self.announced:
                await self._clean_up(setup_seconds)
        finally:
            self._channel.broken.remove_done_callback(self._on_broken)
            self._channel.release(lane)
            self.records = await self._calls.close()

    def _on_delivered(self) -> None:
        self.delivered, self._delivered_at = True, self._loop.time()

    def _receive(self, frame: Frame) -> None:
        if frame.type == FrameType.CREDIT:
            self._lane.receive_credit(frame.payload)
        elif frame.type == FrameType.FILES:
            self._is_receiving_files = True
        for event in self._state.receive(frame):
            if not isinstance(event, Log):
                self._calls.submit(event)
            elif self._feed is not None:
                self._feed.add(event)
        if frame.type in _CREDITED and not self._calls.acknowledge(len(frame.payload)):
            self._channel.fail("the runner sent more than it had credit for")
        if frame.type not in _CREDITED or self._progress.has_ended():
            self._progress.notify()

    def _on_broken(self, broken: asyncio.Future[str]) -> None:
        self._progress.fail(infrastructure_failure(Phase.STREAM, broken.result()))

    async def _await_ending(self, wall_seconds: float, setup_seconds: float) -> None:
        progress, state = self._progress, self._state
        if not await progress.until(lambda: state.started or progress.has_ended(), setup_seconds):
            problem = f"the program did not start within {setup_seconds:g} s (setup_seconds)"
            progress.fail(infrastructure_failure(Phase.SPAWN, problem))
        for seconds in (wall_seconds, *_WALL_MARGIN_SECONDS):
            if await progress.until(progress.has_ended, seconds):
                break
        else:
            progress.fail(state.over_limit("wall_seconds"))
        if self.delivered:  # not from STARTED, which can reach us as late as the result does
            self.wall_seconds = self._loop.time() - self._delivered_at

    async def _clean_up(self, transfer_seconds: float) -> None:
        """Have the run's processes proved gone: by the supervisor, or else with the sandbox."""
        state, channel = self._state, self._channel
        assert state.ending is not None
        # A program that finished is being killed already, so asking would only cost a request.
        ask_at = 1 if state.ending.by_program else 0
        waited, patience = 0, CLEANUP_SECONDS
        while waited < patience and not (state.closed or channel.broken.done()):
            if waited == ask_at:
                self._ask_to_stop()
            await self._progress.until(lambda: state.closed or channel.broken.done(), 1)
            waited += 1
            if self._is_receiving_files and waited < transfer_seconds:
                patience, self._is_receiving_files = waited + CLEANUP_SECONDS, False
        if not state.closed:
            channel.fail(f"the runner did not finish a run within {waited} s")
            state.returned.skipped["..."] = "the sandbox was lost before all its files were back"
            self.cleanup_problem = await asyncio.shield(self._berth.ended)
        elif not state.clean:
            self.cleanup_problem = "some survived being killed, so the sandbox is retired"
            self._berth.retire()

    def _ask_to_stop(self) -> None:
        failure = self._state.ending.failure if self._state.ending else None
        self._channel.kill(
            self._lane,
            keep=failure is None or failure.phase != Phase.DISPOSAL,
            delivered=self.delivered,
            files=failure is None or failure.kind != ErrorKind.ABORT,
        )
