"""Retrying file operations that Windows refuses while another process has the file open."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

_Value = TypeVar("_Value")
_PAUSES_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)


def when_not_in_use(operation: Callable[[], _Value]) -> _Value:
    """Windows will not replace or remove a file that is open, nor open one as that is done.

    Our own readers, and virus scanners, hold a file for only a moment, so it is tried again.
    """
    if sys.platform == "win32":
        for pause in _PAUSES_SECONDS:
            with suppress(PermissionError):
                return operation()
            time.sleep(pause)
    return operation()
