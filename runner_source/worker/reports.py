"""The last message of a run."""

from __future__ import annotations

from remote_runtime.protocol.messages import MessageKind
from remote_runtime.protocol.values import encode_value

Report = tuple[MessageKind, bytes]

NO_VALUE: Report = (MessageKind.RESULT, b"")


def failure(**fields: object) -> Report:
    return MessageKind.FAILURE, encode_value(fields)
