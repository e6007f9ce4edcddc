"""Writing to a descriptor that may be a pipe, a file or a terminal."""

import errno
import os
import select
import sys


def write_some(descriptor: int, data: memoryview, seconds: float) -> int | None:
    """Return how many bytes were written, or `None` if there was no room for `seconds`.

    Windows cannot wait for room in a pipe, so there it blocks until the reader reads or goes.
    """
    if sys.platform == "win32":
        # A file object gives a console UTF-8 as text, where `os.write` would use its code page.
        with open(descriptor, "wb", buffering=0, closefd=False) as file:
            return file.write(data)
    if not select.select([], [descriptor], [], seconds)[1]:
        return None
    try:
        return os.write(descriptor, data[: select.PIPE_BUF])  # Any more might not fit at once.
    except BlockingIOError:
        return 0


def is_reader_gone(error: OSError) -> bool:
    is_windows_equivalent = sys.platform == "win32" and error.errno == errno.EINVAL
    return is_windows_equivalent or isinstance(error, BrokenPipeError)
