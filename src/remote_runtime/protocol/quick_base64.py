"""Base64 for frames.

The standard library's is most of the cost of moving a large value. So long lines go to pybase64,
which the host always has, and which a sandbox may have.
"""

from __future__ import annotations

from binascii import a2b_base64, b2a_base64
from functools import cache
from typing import Any

_LONG_BYTES = 8 * 1024


def encode_line(raw: bytes) -> bytes:
    if len(raw) >= _LONG_BYTES and (library := _library()):
        encoded: bytes = library.b64encode(raw)
        return encoded + b"\n"
    return b2a_base64(raw)


def decode_line(line: bytes) -> bytes:
    """Raise `ValueError` unless `line`, which has no newline, is base64 and nothing else."""
    if len(line) >= _LONG_BYTES and (library := _library()):
        raw: bytes = library.b64decode(line, validate=True)
    else:
        raw = a2b_base64(line)
    # Python 3.9 skips foreign characters and has no strict mode. The length gives them away.
    if (len(raw) + 2) // 3 * 4 != len(line):
        raise ValueError("it is not base64")
    return raw


@cache
def _library() -> Any:
    try:
        import pybase64
    except ImportError:
        return None
    return pybase64
