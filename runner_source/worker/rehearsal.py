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
    encode_message,
    message_pieces,
)
from remote_runtime.protocol.values import decode_value, encode_value
from runner_source.worker.python import Python

_REQUEST = {
    "code": "[len('a') + 1]",
    "prelude": "",
    "bindings": [],
    "in_session": True,  # so that no exit function is run
    "strict": False,
    "output_bytes": 1024,
}
_MESSAGE = encode_message(MessageKind.PROGRAM, encode_value(_REQUEST))


def perform(python: Python) -> None:
    for message in MessageDecoder({MessageKind.PROGRAM: len(_MESSAGE)}).feed(_MESSAGE):
        message_pieces(*python.run(decode_value(message.body or b""), {}, os.devnull))
    del linecache.cache[os.devnull]
