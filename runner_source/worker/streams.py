"""A program's three streams.

Its output is unbuffered, so what was printed survives a kill and keeps its place among the output
of child processes.
"""

from __future__ import annotations

import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fcntl import ioctl
from termios import FIONREAD
from time import sleep
from typing import Any

_EMPTY = bytes(4)


class _Stream(io.FileIO):
    _latest: _Stream | None = None

    def write(self, data: Any) -> int:
        if _Stream._latest is not self:
            if _Stream._latest is not None:
                _Stream._latest._wait_until_read()
            _Stream._latest = self
        rest = memoryview(data).cast("B")
        length = len(rest)
        while rest:
            rest = rest[os.write(self.fileno(), rest) :]
        return length

    def _wait_until_read(self) -> None:
        """Two pipes have no common order, unless one is empty before the other is written."""
        try:
            for _ in range(2000):
                if ioctl(self.fileno(), FIONREAD, _EMPTY) == _EMPTY or self.seekable():
                    return
                sleep(0.00005)
        except (OSError, ValueError):  # the program has closed or replaced it
            return


@contextmanager
def buffering_lines() -> Iterator[None]:
    """Write whole lines, as to a terminal. Unbuffered, one `print` can be many system calls."""
    stdout: Any = sys.__stdout__
    _set_line_buffering(stdout, True)
    try:
        yield
    finally:
        _set_line_buffering(stdout, False)


def _set_line_buffering(stream: io.TextIOWrapper, is_on: bool) -> None:
    with suppress(OSError, ValueError, AttributeError):  # The program may have closed it.
        stream.reconfigure(line_buffering=is_on, write_through=not is_on)


def replace_stdin(data: bytes | None, folder: str) -> None:
    """Have it read as a file that was redirected there would. `None` leaves it empty."""
    if data is None:
        descriptor = os.open(os.devnull, os.O_RDONLY)
    else:
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            file.write(data)
            descriptor = os.open(file.name, os.O_RDONLY)
    if descriptor != 0:  # which it is if an earlier step closed its stdin
        os.dup2(descriptor, 0)
        os.close(descriptor)
    os.set_inheritable(0, True)
    raw = io.FileIO(0, "rb", closefd=False)
    raw.name = "<stdin>"
    text = io.TextIOWrapper(io.BufferedReader(raw), "utf-8", "surrogateescape", "\n")
    vars(text)["mode"] = "r"
    vars(sys).update(stdin=text, __stdin__=text)


def install(folder: str) -> None:
    # Opened only now: a descriptor from before would lead to a mount that is not read-only.
    replace_stdin(None, folder)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        raw = _Stream(descriptor, "wb", closefd=False)
        raw.name = f"<{name}>"
        text = io.TextIOWrapper(raw, "utf-8", "backslashreplace", "\n", write_through=True)
        vars(text)["mode"] = "w"
        setattr(sys, name, text)
        setattr(sys, f"__{name}__", text)
