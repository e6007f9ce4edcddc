"""A dry run, which a spare makes while it has nothing else to do.

A forked process copies each page that it first writes to, and Python writes to every object that it
uses. This pays for that ahead of the real program.
"""

from __future__ import annotations

import linecache
import os

from remote_runtime.protocol.messages import (
    MessageDecoder,
    MessageKind,
    Program,
    encode_message,
    message_pieces,
)
from remote_runtime.protocol.values import decode_value, encode_value
from runner_source.worker.python import Python

_PROGRAM = Program(
    language="python",
    code="[len('a') + 1]",
    prelude="",
    bindings=None,
    input_messages=0,
    in_session=True,  # Outside a session, the exit functions would run.
    strict=False,
    message_bytes=1024,
    output_bytes=1024,
)
_MESSAGE = encode_message(MessageKind.PROGRAM, encode_value(_PROGRAM._asdict()))


def run(python: Python) -> None:
    for message in MessageDecoder({MessageKind.PROGRAM: len(_MESSAGE)}).feed(_MESSAGE):
        program = Program(**decode_value(message.body or b""))
        message_pieces(*python.run(program, {}, os.devnull))
    python.forget_last_value()
    del linecache.cache[os.devnull]
