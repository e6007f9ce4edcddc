"""The Linux calls that `os` lacks. Anywhere else, each raises `OSError`."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

try:
    import ctypes
except ImportError:  # a Python built without libffi
    _AVAILABLE = False
else:
    _AVAILABLE = sys.platform == "linux"

AT_FDCWD = -100
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38


@cache
def _libc() -> Any:
    if not _AVAILABLE:
        raise OSError(errno.ENOSYS, "this needs Linux, and a Python with ctypes")
    libc = ctypes.CDLL(None, use_errno=True)
    for function in ("capset", "fflush", "mount", "unshare"):
        hasattr(libc, function)  # looked up now, and not by every fork
    return libc


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call a C library function that returns -1 on failure."""
    libc = _libc()
    words = [ctypes.c_long(item) if isinstance(item, int) else item for item in arguments]
    result: int = getattr(libc, function)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def has_function(function: str) -> bool:
    return _AVAILABLE and hasattr(_libc(), function)


def works_in_a_fork(attempt: Callable[[], object]) -> bool:
    """Try something that could not be undone in this process."""
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            attempt()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(pid, 0)[1] == 0


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def address_of(data: bytes) -> int:
    """Valid for as long as `data` is referenced."""
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def flush_c_streams() -> None:
    if _AVAILABLE:
        _libc().fflush(None)
