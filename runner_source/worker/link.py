"""A worker's connection to the host: programs in, messages out, and replies back to callers."""

from __future__ import annotations

import socket
from _thread import allocate_lock, get_ident
from asyncio import AbstractEventLoop, Future, _get_running_loop, get_running_loop
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Event

from remote_runtime.protocol.messages import Message, MessageKind, message_pieces, note_body
from remote_runtime.protocol.pieces import Piece, as_bytes
from remote_runtime.protocol.values import encode_value
from runner_source.worker import contract, interrupts
from runner_source.worker.reader import Inbox, Reader

_ENDED = Message(
    MessageKind.REPLY_ERROR, 0, encode_value(["the run that made this call has ended", {}])
)
_CALL_OVERHEAD_BYTES = 256
"""No less than what the host counts for a queued call, on top of its body."""


class Link:
    def __init__(self, data: socket.socket, control: socket.socket) -> None:
        self._data = data
        self._control = control
        self._reader = Reader(control, self._deliver)
        self._program_parts: Inbox = SimpleQueue()
        self._arrival: Future[Message] | None = None
        self._sending = allocate_lock()
        self._is_running = False
        self._chore_thread: int | None = None
        """Set from the start of a chore until that of the next step."""
        self._next_step: Event | None = None
        self._message_bytes = 0
        self._last_call_id = 0
        self._waiting: dict[int, Callable[[Message], object]] = {}
        self._overlapping_bytes = 0
        """The size of all the calls made since none was last waiting."""

    @property
    def is_inherited(self) -> bool:
        return self._reader.is_inherited

    @property
    def can_send(self) -> bool:
        """A run is going, and this is its first process."""
        return self._is_running and not self.is_inherited

    def has_incoming_data(self) -> bool:
        """Whether the first program has begun to arrive."""
        return self._reader.has_data()

    def next_message(self, loop: AbstractEventLoop | None) -> Message:
        """Wait for the next INPUTS or PROGRAM message, and have `loop` go on meanwhile."""
        while loop is not None and not loop.is_closed() and self._program_parts.empty():
            self._reader.attach(loop)
            self._arrival = loop.create_future()
            if self._program_parts.empty():  # Another thread may have been reading.
                with suppress(BaseException):  # A task can stop the loop, or call `sys.exit`.
                    loop.run_until_complete(self._arrival)
        return self._reader.wait(self._program_parts, is_interruptible=False)

    def begin(self, message_bytes: int) -> None:
        self._is_running, self._message_bytes = True, message_bytes
        self._control.send(contract.STARTED)
        if self._chore_thread is not None:
            next_step, self._next_step, self._chore_thread = self._next_step, None, None
            if next_step is not None:
                next_step.set()

    def begin_chore(self, message_bytes: int, *, holds_threads: bool) -> None:
        """Other threads run during a chore too. To their calls, it is the time between steps."""
        self._chore_thread = get_ident()
        self._next_step = self._next_step or (Event() if holds_threads else None)
        self._is_running, self._message_bytes = True, message_bytes
        self._control.send(contract.STARTED)

    def send(self, kind: MessageKind, body: list[Piece]) -> None:
        with interrupts.Allowed(False), self._sending:
            if self._is_running and not self.is_inherited:
                self._write(kind, body)

    def note(self, text: str) -> None:
        self.send(MessageKind.NOTE, [note_body(text)])

    def send_in_order(self, kind: MessageKind, body: list[Piece]) -> None:
        """As `send`, but in its place among what is printed, which travels by other pipes."""
        with interrupts.Allowed(False), self._sending:
            if self._is_running:
                self._wait_until_read()
                self._write(kind, body)
                self._wait_until_read()

    def call(self, body: list[Piece]) -> Message:
        """Send a call, and wait for its reply."""
        inbox: Inbox = SimpleQueue()
        with interrupts.Allowed(False) as was_allowed:
            self._reader.avoid_signal_handlers()
            self._send_call(body, inbox.put)
            return self._reader.wait(inbox, is_interruptible=was_allowed)

    def start_call(self, body: list[Piece]) -> Future[Message]:
        """Send a call, whose reply the running event loop will read."""
        loop = get_running_loop()
        reply: Future[Message] = loop.create_future()
        with interrupts.Allowed(False):
            self._reader.attach(loop)
            self._send_call(body, partial(_resolve, reply))
        return reply

    def finish(self, kind: MessageKind, body: list[Piece]) -> None:
        with self._sending:
            self._is_running = False
            self._write(kind, body)
        self._control.send(contract.DONE)

    def _send_call(self, body: list[Piece], on_reply: Callable[[Message], object]) -> None:
        if (next_step := self._next_step) is not None and get_ident() != self._chore_thread:
            next_step.wait()
        # The lock also keeps the ids in order on the wire, as the host requires.
        with self._sending:
            if not self._is_running or self._chore_thread is not None:
                on_reply(_ENDED)
                return
            earlier_bytes = self._overlapping_bytes if self._waiting else 0
            self._overlapping_bytes = earlier_bytes + sum(map(len, body)) + _CALL_OVERHEAD_BYTES
            if self._overlapping_bytes > self._message_bytes:
                # With this much queued, the host takes nothing more until its replies are read.
                # Any write could then block, even a `print`, and leave nobody to read them.
                self._reader.start_thread()
            self._last_call_id += 1
            self._waiting[self._last_call_id] = on_reply
            self._write(MessageKind.CALL, body, self._last_call_id)

    def _wait_until_read(self) -> None:
        self._control.send(contract.SYNC)
        self._data.recv(1)

    def _write(self, kind: MessageKind, body: list[Piece], call_id: int = 0) -> None:
        for piece in message_pieces(kind, body, call_id):
            self._data.sendall(as_bytes(piece))

    def _deliver(self, message: Message) -> None:
        if on_reply := self._waiting.pop(message.call_id, None):
            on_reply(message)
        elif message.kind in (MessageKind.INPUTS, MessageKind.PROGRAM):
            # A new step is coming, so no call that an earlier one left waiting will be answered.
            for call_id in list(self._waiting):
                self._waiting.pop(call_id)(_ENDED)
            self._program_parts.put(message)
            if (arrival := self._arrival) is not None:
                self._arrival = None
                _resolve(arrival, message)


def _resolve(future: Future[Message], reply: Message) -> None:
    """Give `future` its reply, from any thread."""
    loop = future.get_loop()
    if future.cancelled():
        return
    if loop is _get_running_loop():
        future.set_result(reply)
    else:
        with suppress(RuntimeError):  # The program has closed that event loop.
            loop.call_soon_threadsafe(_resolve, future, reply)
