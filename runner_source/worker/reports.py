"""The last message of a run."""

from __future__ import annotations

from remote_runtime.protocol.messages import MessageKind
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.values import encode_pieces

Report = tuple[MessageKind, list[Piece]]

NO_VALUE: Report = (MessageKind.RESULT, [])


def failure(**fields: object) -> Report:
    return MessageKind.FAILURE, encode_pieces(fields)
