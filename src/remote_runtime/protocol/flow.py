"""Who may send what next.

Control frames go first. Runs then take turns, a chunk each. A run may have `WINDOW_BYTES` in
flight, and its receiver returns credit as it consumes them, so one slow run never stalls another.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from remote_runtime.protocol.frames import CHUNK_BYTES, FrameType, encode_frame

WINDOW_BYTES = 1024 * 1024


class Lane:
    """One run's share of a channel: what it has yet to send, and the credit on both sides."""

    def __init__(self, outbox: Outbox, run: int) -> None:
        self.run = run
        self.queued_bytes = 0
        self._outbox = outbox
        self._queue: deque[tuple[int, memoryview, Callable[[], object] | None]] = deque()
        self._credit: float = WINDOW_BYTES
        self._owed = 0

    def send(
        self, frame_type: int, data: bytes, on_sent: Callable[[], object] | None = None
    ) -> None:
        """Queue `data`. `on_sent` is called when its last chunk leaves the outbox."""
        self._queue.append((frame_type, memoryview(data), on_sent))
        self.queued_bytes += len(data)
        self._outbox._schedule(self)

    def finish(self, frame_type: int, payload: bytes) -> None:
        """Queue a last frame. What remains is bounded, so it no longer waits for credit."""
        self._credit = float("inf")
        self.send(frame_type, payload)

    def discard(self) -> None:
        self._queue.clear()
        self.queued_bytes = 0

    def receive_credit(self, payload: bytes) -> None:
        self._credit += int.from_bytes(payload[:4], "big")
        self._outbox._schedule(self)

    def acknowledge(self, consumed_bytes: int) -> None:
        """Return credit to the other side, in amounts that are worth a frame."""
        self._owed += consumed_bytes
        if self._owed >= WINDOW_BYTES // 4:
            self._outbox.send_control(FrameType.CREDIT, self.run, self._owed.to_bytes(4, "big"))
            self._owed = 0

    @property
    def _ready(self) -> bool:
        return bool(self._queue) and self._credit > 0

    def _take_chunk(self) -> bytes:
        frame_type, data, on_sent = self._queue.popleft()
        chunk = data[:CHUNK_BYTES]
        self._credit -= len(chunk)
        self.queued_bytes -= len(chunk)
        if len(data) > CHUNK_BYTES:
            self._queue.appendleft((frame_type, data[CHUNK_BYTES:], on_sent))
        elif on_sent is not None:
            on_sent()
        return encode_frame(frame_type, self.run, chunk)


class Outbox:
    """Everything that one side has yet to write. `on_ready` is called when there is more."""

    def __init__(self, on_ready: Callable[[], object] = lambda: None) -> None:
        self._on_ready = on_ready
        self._control: list[bytes] = []
        self._turns: deque[Lane] = deque()
        self._scheduled: set[Lane] = set()

    def send_control(self, frame_type: int, run: int = 0, payload: bytes = b"") -> None:
        self._control.append(encode_frame(frame_type, run, payload))
        self._on_ready()

    def take(self) -> bytes:
        """Return whole frames to write next, few enough that a control frame never waits long."""
        lines, self._control = self._control, []
        size = 0
        while self._turns and size < 2 * CHUNK_BYTES:
            lane = self._turns.popleft()
            self._scheduled.remove(lane)
            if lane._ready:
                lines.append(lane._take_chunk())
                size += len(lines[-1])
                self._schedule(lane)
        return b"".join(lines)

    def _schedule(self, lane: Lane) -> None:
        if lane._ready and lane not in self._scheduled:
            self._scheduled.add(lane)
            self._turns.append(lane)
            self._on_ready()
