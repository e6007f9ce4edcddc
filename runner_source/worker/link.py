"""A worker's connection to the host: programs in, messages out, and replies back to callers."""

from __future__ import annotations

import os
import select
import socket
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from remote_runtime.protocol.messages import Message, MessageDecoder, MessageKind, message_pieces
from remote_runtime.protocol.pieces import Piece, as_bytes
from remote_runtime.protocol.values import encode_value
from runner_source.worker import contract, interrupts

_ANY_SIZE = dict.fromkeys(map(int, MessageKind), float("inf"))
_ENDED = Message(
    MessageKind.REPLY_ERROR, 0, encode_value(["the run that made this call has ended", {}])
)


class Link:
    def __init__(self, data: socket.socket, control: socket.socket) -> None:
        self._data = data
        self._control = control
        self._records = open(control.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._incoming = self._receive()
        self._from_reader: SimpleQueue[Message | None] = SimpleQueue()
        self._pid = os.getpid()
        self._sending = allocate_lock()
        self._is_running = False
        self._last_call_id = 0
        self._waiting: dict[int, Callable[[Message], object]] = {}

    @property
    def is_inherited(self) -> bool:
        """True in a process that the program forked, which must keep off the connection."""
        return os.getpid() != self._pid

    def has_news(self) -> bool:
        """Whether the first program has begun to arrive."""
        poll = select.poll()
        poll.register(self._control, select.POLLIN)
        return bool(poll.poll(0))

    def next_message(self) -> Message | None:
        """Wait for the next part of a program. `None`: the supervisor has gone."""
        return self._from_reader.get() if self._last_call_id else next(self._incoming, None)

    def begin(self) -> None:
        self._is_running = True
        self._control.send(contract.STARTED)

    def send(self, kind: MessageKind, body: list[Piece]) -> None:
        with interrupts.Allowed(False), self._sending:
            if self._is_running and not self.is_inherited:
                self._write(kind, body)

    def call(self, body: list[Piece], on_reply: Callable[[Message], object]) -> None:
        """Send a call. `on_reply` runs on another thread."""
        # The lock also keeps the ids in order on the wire, as the host requires.
        with interrupts.Allowed(False), self._sending:
            if not self._is_running:
                on_reply(_ENDED)
                return
            if self._last_call_id == 0:
                # Not a `threading` thread, so that the program does not find it among its own.
                start_new_thread(self._deliver, ())
            self._last_call_id += 1
            self._waiting[self._last_call_id] = on_reply
            self._write(MessageKind.CALL, body, self._last_call_id)

    def finish(self, kind: MessageKind, body: list[Piece]) -> None:
        with self._sending:
            self._is_running = False
            self._write(kind, body)
        self._control.send(contract.DONE)

    def fail_waiting_calls(self) -> None:
        """Release the threads of an earlier run that still wait for replies."""
        for call_id in list(self._waiting):
            self._waiting.pop(call_id, lambda _: None)(_ENDED)

    def _write(self, kind: MessageKind, body: list[Piece], call_id: int = 0) -> None:
        for piece in message_pieces(kind, body, call_id):
            self._data.sendall(as_bytes(piece))

    def _deliver(self) -> None:
        for message in self._incoming:
            if message.kind in (MessageKind.INPUTS, MessageKind.PROGRAM):
                self._from_reader.put(message)
            elif on_reply := self._waiting.pop(message.call_id, None):
                on_reply(message)
        self._from_reader.put(None)

    def _receive(self) -> Iterator[Message]:
        current_run = None
        while len(header := self._records.read(contract.RECORD.size)) == contract.RECORD.size:
            run, length = contract.RECORD.unpack(header)
            if run != current_run:
                current_run, decoder = run, MessageDecoder(_ANY_SIZE)
            yield from decoder.feed(self._records.read(length))
