"""Reading and writing the kernel's small files: those under /proc, and those of cgroups."""

from __future__ import annotations

import os
from functools import cache

SHORT_FILE_BYTES = 4096


def read(path: str) -> bytes:
    """A file that is missing or closed to us is empty."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            parts = []
            while part := os.read(file, SHORT_FILE_BYTES):
                parts.append(part)
            return b"".join(parts)
        finally:
            os.close(file)
    except OSError:  # the process has gone
        return b""


def read_often(path: str) -> bytes:
    """As `read`, for a short file that every run needs. Opening it would be most of the cost."""
    try:
        return os.pread(_kept_open(path), SHORT_FILE_BYTES, 0)
    except OSError:
        return b""


def write(path: str, value: bytes) -> None:
    file = os.open(path, os.O_WRONLY)
    try:
        os.write(file, value)
    finally:
        os.close(file)


def number_after(text: bytes, label: bytes) -> int | None:
    """Return the number on the line that starts with `label`."""
    words = (b"\n" + text).partition(b"\n" + label)[2].split(None, 1)
    return int(words[0]) if words else None


@cache
def _kept_open(path: str) -> int:
    return os.open(path, os.O_RDONLY)
