"""A worker's connection to the host: programs in, messages out, and replies back to callers."""

from __future__ import annotations

import os
import socket
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from remote_runtime.protocol.messages import Message, MessageDecoder, MessageKind, encode_message
from remote_runtime.protocol.values import encode_value
from runner_source.worker import contract, interrupts

_ENDED = Message(
    MessageKind.REPLY_ERROR, 0, encode_value(["the run that made this call has ended", {}])
)


class Link:
    def __init__(self, data: socket.socket, control: socket.socket) -> None:
        self._data = data
        self._control = control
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

    def next_message(self) -> Message | None:
        """Wait for the next part of a program. `None`: the supervisor has gone."""
        return self._from_reader.get() if self._last_call_id else next(self._incoming, None)

    def begin(self) -> None:
        self._is_running = True
        self._control.send(contract.STARTED)

    def send(self, kind: MessageKind, body: bytes) -> None:
        with interrupts.allowed(False), self._sending:
            if self._is_running and not self.is_inherited:
                self._data.sendall(encode_message(kind, body))

    def call(self, body: bytes, on_reply: Callable[[Message], object]) -> None:
        """Send a call. `on_reply` runs on another thread."""
        # The lock also keeps the ids in order on the wire, as the host requires.
        with interrupts.allowed(False), self._sending:
            if not self._is_running:
                on_reply(_ENDED)
                return
            if self._last_call_id == 0:
                # Not a `threading` thread, so that the program does not find it among its own.
                start_new_thread(self._deliver, ())
            self._last_call_id += 1
            self._waiting[self._last_call_id] = on_reply
            self._data.sendall(encode_message(MessageKind.CALL, body, self._last_call_id))

    def finish(self, kind: MessageKind, body: bytes) -> None:
        with self._sending:
            self._is_running = False
            self._data.sendall(encode_message(kind, body))
        self._control.send(contract.DONE)

    def fail_waiting_calls(self) -> None:
        """Release the threads of an earlier run that still wait for replies."""
        for call_id in list(self._waiting):
            self._waiting.pop(call_id, lambda _: None)(_ENDED)

    def _deliver(self) -> None:
        for message in self._incoming:
            if message.kind in (MessageKind.INPUTS, MessageKind.PROGRAM):
                self._from_reader.put(message)
            elif on_reply := self._waiting.pop(message.call_id, None):
                on_reply(message)
        self._from_reader.put(None)

    def _receive(self) -> Iterator[Message]:
        current_run = None
        while header := self._read(contract.RECORD.size):
            run, length = contract.RECORD.unpack(header)
            if run != current_run:
                current_run = run
                decoder = MessageDecoder(dict.fromkeys(MessageKind, float("inf")))
            yield from decoder.feed(self._read(length))

    def _read(self, length: int) -> bytes:
        data = b""
        while len(data) < length and (more := self._control.recv(length - len(data))):
            data += more
        return data if len(data) == length else b""
