"""`sys.stdout` and `sys.stderr` for a program.

They are unbuffered, so what was printed survives a kill and keeps its place among the output of
child processes.
"""

from __future__ import annotations

import io
import os
import sys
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


def install() -> None:
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        raw = _Stream(descriptor, "wb", closefd=False)
        raw.name = f"<{name}>"
        text = io.TextIOWrapper(raw, "utf-8", "backslashreplace", "\n", write_through=True)
        vars(text)["mode"] = "w"
        setattr(sys, name, text)
        setattr(sys, f"__{name}__", text)
