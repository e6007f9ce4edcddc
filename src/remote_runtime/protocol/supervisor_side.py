"""The supervisor's part in the protocol, without any of its processes or files.

The real supervisor and the fake sandbox both subclass these two classes, so the fake cannot drift
from the protocol. A subclass does the work, and tells its `SupervisedRun` what came of it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from hmac import compare_digest

from remote_runtime.protocol import events
from remote_runtime.protocol.frames import FrameDecoder, FrameError
from remote_runtime.protocol.state import SUPERVISOR, Local, SupervisorState
from remote_runtime.protocol.wire import Wire

# An interrupt answers these. The others could still hold after it, so they end the process.
_LIMITS_THAT_SPARE_THE_INTERPRETER = {"wall_seconds", "cpu_seconds", "output_bytes"}
_STARTED = (SupervisorState.RUNNING, SupervisorState.STOPPING, SupervisorState.FINISHED)


class SupervisorCore(ABC):
    """Hands each event from the host to the run or the method that it is for."""

    def __init__(self, wire: Wire, secret: str = "") -> None:
        self.wire = wire
        self.runs: dict[int, SupervisedRun] = {}
        self.requests: dict[int, Callable[[events.Event], None]] = {}
        """What receives the events of each request that is going."""
        self._secret = secret
        self._needs_secret = False

    @abstractmethod
    def start_run(self, run_id: int, start: events.Start) -> None:
        """Make a `SupervisedRun`, and see it through to its end."""

    @abstractmethod
    def start_request(self, request_id: int, request: events.Request) -> None:
        """Enter it in `requests`, and answer it."""

    @abstractmethod
    def handle(self, event: events.Event) -> None:
        """Act on an event that belongs to no run."""

    def receive(self, data: bytes) -> None:
        for run_id, event in self.wire.receive(data):
            if run_id in self.runs:
                self.runs[run_id].receive(event)
            elif isinstance(event, events.Start):
                # The host could have missed `Hello` until now, and no program could impersonate it.
                self._needs_secret = True
                self.start_run(run_id, event)
            elif run_id in self.requests:
                self.requests[run_id](event)
            elif isinstance(event, events.Request):
                self.start_request(run_id, event)
            elif run_id == 0:
                self.handle(event)

    def admit(self, first_line: bytes) -> bool:
        """Change to a new transport, if its first line shows that it is the host's latest."""
        with suppress(FrameError):
            for request in map(events.decode, FrameDecoder().feed(first_line)):
                if isinstance(request, events.Resume):
                    is_host = request.secret.isascii() and compare_digest(
                        request.secret, self._secret
                    )
                    return (is_host or not self._needs_secret) and self.wire.resume(request)
        return False


class SupervisedRun(ABC):
    def __init__(self, core: SupervisorCore, run_id: int, start: events.Start) -> None:
        self.state = SupervisorState.RECEIVING
        self.start = start
        self.stop: events.Stop | None = None
        self.lane = core.wire.open_lane(run_id)
        self._core = core
        self._exceeded_limits: list[str] = []
        self._rejection: tuple[str, bool] | None = None
        core.runs[run_id] = self

    @abstractmethod
    def take_chunk(self, chunk: events.Chunk) -> None:
        """Use the host's data or files, and acknowledge them on the lane once they are used."""

    @abstractmethod
    def on_change(self) -> None:
        """Called when the state, or what may be kept, could have changed."""

    @property
    def has_started(self) -> bool:
        return self.state in _STARTED

    @property
    def may_keep_folder(self) -> bool:
        """A folder that is over its limit goes, or no later step could run in it."""
        is_wanted = self.start.session is not None and (not self.stop or self.stop.keep_session)
        return is_wanted and "disk_bytes" not in self._exceeded_limits

    @property
    def may_keep_interpreter(self) -> bool:
        is_spared = _LIMITS_THAT_SPARE_THE_INTERPRETER.issuperset(self._exceeded_limits)
        return self.may_keep_folder and is_spared

    def receive(self, event: events.Event) -> None:
        if isinstance(event, events.Chunk):
            self.take_chunk(event)
        elif isinstance(event, events.Stop):
            self.stop = event
            self._advance(events.Stop)

    def program_started(self) -> None:
        """`Started` leaves with the program's first output, or else at `program_goes_on`."""
        if events.Started in SUPERVISOR[self.state]:
            self._core.wire.outbox.hold_control(events.Started.frame_type, self.lane.run, b"{}")
            self._advance(events.Started)

    def program_goes_on(self) -> None:
        self._core.wire.outbox.on_ready()

    def program_over(self) -> None:
        self._advance(Local.PROGRAM_OVER)

    def exceed(self, limit: str) -> None:
        if limit not in self._exceeded_limits:
            self._exceeded_limits.append(limit)
            self._advance(Local.FAULT)

    def reject(self, reason: str, *, is_spawn_failure: bool) -> None:
        """Say why the program cannot start. The first reason is the one that the host hears."""
        if self.state is SupervisorState.RECEIVING:
            self._rejection = (reason, is_spawn_failure)
            self._advance(Local.FAULT)

    def end(self, end: events.End) -> None:
        """Send the last event, behind all that is in the lane."""
        end.limit = next(iter(self._exceeded_limits), None)
        if self._rejection is not None and not self.has_started:
            reason, is_spawn_failure = self._rejection
            end = events.Rejected(**vars(end), reason=reason, is_spawn_failure=is_spawn_failure)
        self.state = SUPERVISOR[self.state][type(end)]  # any other order is a bug on this side
        self.lane.finish(end.frame_type, end.payload())
        self._core.wire.close_lane(self.lane)
        del self._core.runs[self.lane.run]

    def _advance(self, cause: object) -> None:
        self.state = SUPERVISOR[self.state].get(cause, self.state)
        self.on_change()
