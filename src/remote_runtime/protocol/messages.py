"""Messages: what host and worker say to each other, inside a run's DATA frames.

The header gives the body's length, so a message over its limit is refused before it is buffered.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from remote_runtime.protocol.pieces import LONG_BYTES, Body, LongBody, Piece, join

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
    body: Body | None
    """`None` if it was over its limit."""


class Program(NamedTuple):
    """The body of a PROGRAM message. It travels as a map of these fields."""

    language: str
    code: str
    prelude: str
    bindings: list[dict[str, Any]] | None
    """Descriptions of the host's functions. `None` means those of the session's previous step."""
    input_messages: int
    """How many of the INPUTS messages that came before this one belong to it."""
    in_session: bool
    strict: bool
    message_bytes: int
    output_bytes: int
    body: str | None = None
    """For TypeScript, the code with its types removed."""
    declared: Sequence[str] | None = None
    """For TypeScript, the names that the code declares at its top level."""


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
        self._long: tuple[int, int, LongBody] | None = None
        self._bytes_to_come = 0  # of the long message, or of one that is being skipped

    def feed(self, data: bytes) -> Iterator[Message]:
        buffer = self._buffer
        buffer += data
        while buffer:
            if self._bytes_to_come:
                yield from self._continue()
            elif len(buffer) < _HEADER.size:
                return
            else:
                kind, call_id, length = _HEADER.unpack_from(buffer)
                end = _HEADER.size + length
                if length > self._max_bytes.get(kind, -1):
                    self._bytes_to_come = end
                    if kind in self._max_bytes:
                        yield Message(kind, call_id, None)
                elif length >= LONG_BYTES:
                    del buffer[: _HEADER.size]
                    self._long, self._bytes_to_come = (kind, call_id, LongBody()), length
                elif len(buffer) < end:
                    return
                else:
                    body = bytes(buffer[_HEADER.size : end])
                    del buffer[:end]
                    yield Message(kind, call_id, body)

    def _continue(self) -> Iterator[Message]:
        data = bytes(self._buffer[: self._bytes_to_come])
        del self._buffer[: len(data)]
        self._bytes_to_come -= len(data)
        if self._long is not None:
            kind, call_id, body = self._long
            body.append(data)
            if not self._bytes_to_come:
                self._long = None
                yield Message(kind, call_id, body)
