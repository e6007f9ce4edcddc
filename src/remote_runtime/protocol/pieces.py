"""Bytes that are to be sent, left in the pieces that they came in.

Copying a large value into one piece would hold up the event loop, and double its memory.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Union

Piece = Union[bytes, str]
"""Text is ASCII, so its length and its slices are those of its bytes."""

LONG_BYTES = 64 * 1024
"""Shorter pieces are better joined."""


def as_bytes(piece: Piece) -> bytes:
    return piece.encode() if isinstance(piece, str) else piece


def join(pieces: Iterable[Piece]) -> bytes:
    return b"".join(map(as_bytes, pieces))
