"""What a session holds between its runs: a parked worker in some sandbox, or news of its loss."""

import asyncio
import itertools
from typing import Any

from remote_runtime.host import conversation, opening
from remote_runtime.host.admission import Admission
from remote_runtime.host.channel import Channel
from remote_runtime.host.pool import Place
from remote_runtime.host.request import NO_CARGO, Request
from remote_runtime.protocol.frames import Frame, FrameType, unpack_fields

_tokens = itertools.count(1)


class SessionState:
    def __init__(self, first: Request, idle_seconds: float, max_queued_runs: int) -> None:
        self.first = first
        """Its cargo goes ahead of the first run, and again whenever the session starts afresh."""
        self.turns = Admission(1, max_queued_runs)
        self.token = next(_tokens)
        """How the supervisor knows the worker."""
        self.place: Place | None = None
        self.undelivered = NO_CARGO
        """That of runs whose source was refused. It goes with the next, as if they had started."""
        self.has_state = False
        self.unreported_loss: str | None = None
        self._idle_seconds = idle_seconds
        self._channel: Channel | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._releases: set[asyncio.Task[None]] = set()

    def begin_run(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._channel is not None and self._channel.is_stale:
            self.lose("the host was unresponsive for too long")

    def end_run(self) -> None:
        if self.place is not None:
            reason = f"it expired after {self._idle_seconds:g} s idle (session_idle_seconds)"
            self._timer = asyncio.get_running_loop().call_later(
                self._idle_seconds, self.lose, reason
            )

    def keep(self, place: Place, channel: Channel, *, has_run: bool) -> None:
        self.has_state = self.has_state or has_run
        if self.place is None:
            self.place, self._channel = place, channel
            place.is_a_sessions = True
            place.hold()
            channel.broken.add_done_callback(self._on_broken)

    def lose(self, reason: str | None) -> None:
        """Let go of the worker. With a `reason`, the next result tells of it."""
        if self.has_state and reason is not None:
            self.unreported_loss = reason
        if self._timer is not None:
            self._timer.cancel()
        if self.place is not None and self._channel is not None:
            self.place.hold()
            task = asyncio.create_task(self._release(self.place, self._channel, self.token))
            self._releases.add(task)
            task.add_done_callback(self._releases.discard)
        self.forget()

    def forget(self) -> None:
        """The worker is gone, or is on its way out."""
        if self.place is not None and self._channel is not None:
            self._channel.broken.remove_done_callback(self._on_broken)
            self.place.release()
        self.place = self._channel = None
        self.has_state = False
        self.token = next(_tokens)

    async def close(self) -> None:
        self.lose(None)
        if self._releases:
            await asyncio.wait(self._releases)

    def _on_broken(self, broken: asyncio.Future[str]) -> None:
        if not self.turns.running:
            self.lose(f"its sandbox was lost: {broken.result()}")

    async def _release(self, place: Place, channel: Channel, token: int) -> None:
        """End the worker, by way of a run that is killed before it has a program."""
        clean: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

        def receive(frame: Frame) -> None:
            if frame.type == FrameType.END and not clean.done():
                clean.set_result((unpack_fields(frame.payload) or {}).get("clean") is True)

        lane = channel.open(receive)
        try:
            lane.send(
                FrameType.START,
                opening.start_payload(self.first, token, self.first.limits.memory_bytes),
                lambda: channel.kill(lane, keep=False, delivered=False, files=False),
            )
            events: list[asyncio.Future[Any]] = [clean, channel.broken]
            await asyncio.wait(
                events,
                timeout=conversation.CLEANUP_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if not (clean.done() and clean.result()) and place.berth is not None:
                place.berth.retire()
        finally:
            channel.release(lane)
            place.release()
