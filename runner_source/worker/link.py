"""A worker's connection to the host: messages out, and replies back to whoever waits for them."""

from __future__ import annotations

import os
import socket
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable, Iterator

from remote_runtime.protocol.frames import CHUNK_BYTES
from remote_runtime.protocol.messages import Message, MessageDecoder, MessageKind, encode_message


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.incoming = self._receive()
        self._connection = connection
        self._pid = os.getpid()
        self._sending = allocate_lock()
        self._last_call_id = 0
        self._waiting: dict[int, Callable[[Message], object]] = {}
        connection.setblocking(True)

    @property
    def is_inherited(self) -> bool:
        """True in a process that the program forked, which must keep off the connection."""
        return os.getpid() != self._pid

    def send(self, kind: MessageKind, body: bytes) -> None:
        with self._sending:
            self._connection.sendall(encode_message(kind, body))

    def call(self, body: bytes, on_reply: Callable[[Message], object]) -> None:
        """Send a call. `on_reply` runs on another thread."""
        with self._sending:  # also keeps the ids in order on the wire, as the host requires
            if self._last_call_id == 0:
                # Not a `threading` thread, so that the program does not find it among its own.
                start_new_thread(self._deliver_replies, ())
            self._last_call_id += 1
            self._waiting[self._last_call_id] = on_reply
            self._connection.sendall(encode_message(MessageKind.CALL, body, self._last_call_id))

    def _deliver_replies(self) -> None:
        for reply in self.incoming:
            if on_reply := self._waiting.pop(reply.call_id, None):
                on_reply(reply)

    def _receive(self) -> Iterator[Message]:
        decoder = MessageDecoder(dict.fromkeys(MessageKind, float("inf")))
        while data := self._connection.recv(4 * CHUNK_BYTES):
            yield from decoder.feed(data)
