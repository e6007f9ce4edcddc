"""Large values in pieces, on their way out and on their way in.

Copying one in a single step would hold up the event loop, and double its memory.
"""

from __future__ import annotations

from collections.abc import Iterable
from io import BytesIO
from typing import Union

Piece = Union[bytes, str]
"""Text is ASCII, so its length and its slices are those of its bytes."""

LONG_BYTES = 64 * 1024
"""Shorter pieces are better joined."""


def as_bytes(piece: Piece) -> bytes:
    return piece.encode() if isinstance(piece, str) else piece


def join(pieces: Iterable[Piece]) -> bytes:
    # Calling `as_bytes` for each would slow every message.
    return b"".join([piece.encode() if isinstance(piece, str) else piece for piece in pieces])


class LongBody:
    """A message's body, gathered as it arrives.

    What follows its first newline is kept apart, so that a value's one attachment needs no copy.
    """

    def __init__(self) -> None:
        self._line, self._rest = BytesIO(), BytesIO()
        self._newline = b""

    def append(self, data: bytes) -> None:
        if not self._newline:
            head, self._newline, data = data.partition(b"\n")
            self._line.write(head)
        self._rest.write(data)

    def parts(self) -> tuple[bytes, bytes, bytes]:
        """As `bytes.partition` gives them."""
        return self._line.getvalue(), self._newline, self._rest.getvalue()

    def __len__(self) -> int:
        return self._line.tell() + len(self._newline) + self._rest.tell()

    def __bytes__(self) -> bytes:
        return b"".join(self.parts())


Body = Union[bytes, LongBody]


def split_body(body: Body) -> tuple[bytes, bytes]:
    """Return a value's document and its attachments."""
    document, _, attachments = body.parts() if isinstance(body, LongBody) else body.partition(b"\n")
    return document, attachments
