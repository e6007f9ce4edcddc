"""The message that ends a run. It holds the program's value, or says why it failed."""

from __future__ import annotations

from remote_runtime.protocol.messages import MessageKind
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.values import encode_pieces

LastMessage = tuple[MessageKind, list[Piece]]

NO_VALUE: LastMessage = (MessageKind.RESULT, [])


def failure(**fields: object) -> LastMessage:
    return MessageKind.FAILURE, encode_pieces(fields)
