"""Messages: what host and worker say to each other, inside a run's DATA frames.

The header gives the body's length, so a message over its limit is refused before it is buffered.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from remote_runtime.protocol.pieces import LONG_BYTES, Piece, join

_HEADER = struct.Struct(">BqQ")


class MessageKind(IntEnum):
    INPUTS = 1
    PROGRAM = 2
    CALL = 3
    REPLY = 4
    REPLY_ERROR = 5
    RESULT = 6
    FAILURE = 7
    IMAGE = 8
    FILE = 9
    SKIPPED = 10
    AWAITED_REPLY = 11
    """A reply from a function that gave the host something to await."""


class Message(NamedTuple):
    kind: int
    call_id: int
    body: bytearray | None
    """`None` if it was over its limit."""


def encode_message(kind: int, body: bytes = b"", call_id: int = 0) -> bytes:
    return _HEADER.pack(kind, call_id, len(body)) + body


def message_pieces(kind: int, body: list[Piece], call_id: int = 0) -> list[Piece]:
    """As `encode_message`, for a body in pieces."""
    length = sum(map(len, body))
    pieces = [_HEADER.pack(kind, call_id, length), *body]
    return pieces if length >= LONG_BYTES else [join(pieces)]


class MessageDecoder:
    """Takes bytes split anywhere, and gives messages. Kinds not in `max_bytes` are skipped."""

    def __init__(self, max_bytes: Mapping[int, float]) -> None:
        self._max_bytes = max_bytes
        self._buffer = bytearray()
        self._bytes_to_skip = 0

    def feed(self, data: bytes) -> Iterator[Message]:
        self._buffer += data
        while buffer := self._buffer:
            if self._bytes_to_skip:
                skipped = min(self._bytes_to_skip, len(buffer))
                del buffer[:skipped]
                self._bytes_to_skip -= skipped
            if len(buffer) < _HEADER.size:
                return
            kind, call_id, length = _HEADER.unpack_from(buffer)
            end = _HEADER.size + length
            if length > self._max_bytes.get(kind, -1):
                self._bytes_to_skip = end
                if kind in self._max_bytes:
                    yield Message(kind, call_id, None)
            elif len(buffer) < end:
                return
            elif length >= LONG_BYTES:  # the buffer itself is handed over, uncopied
                self._buffer = buffer[end:]
                del buffer[end:], buffer[: _HEADER.size]
                yield Message(kind, call_id, buffer)
            else:
                body = buffer[_HEADER.size : end]
                del buffer[:end]
                yield Message(kind, call_id, body)
