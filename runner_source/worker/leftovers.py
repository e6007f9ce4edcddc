"""What an exiting interpreter would do for a program, short of waiting for anything."""

from __future__ import annotations

import atexit
import gc
import io
import os
import stat
import sys
from _thread import get_ident
from contextlib import suppress
from types import CodeType

from runner_source import linux
from runner_source.worker.interrupts import frames_from


def run_exit_functions() -> None:
    if helpers := sys.modules.get("multiprocessing.util"):
        atexit.unregister(helpers._exit_function)
    atexit._run_exitfuncs()


def busy_threads(program_folder: str) -> set[int]:
    """The other threads that are in a program's own code, or in a thread pool's job."""

    def is_work(code: CodeType) -> bool:
        in_a_pool = code.co_name == "run" and code.co_filename.endswith("futures/thread.py")
        return in_a_pool or os.path.dirname(code.co_filename) == program_folder

    return {
        thread
        for thread, top in sys._current_frames().items()
        if thread != get_ident() and any(is_work(frame.f_code) for frame in frames_from(top))
    }


def is_childless() -> bool:
    """Whether this process has no children, living or dead."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return True
    return False


def flush() -> None:
    """Write out what is buffered for the two streams, and for files that were never closed."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # the program may have put anything there
            stream.flush()
    linux.flush_c_streams()
    if _has_open_files():
        writers = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        for candidate in gc.get_objects():
            if type(candidate) in writers:
                with suppress(Exception):
                    if _is_worth_flushing(candidate.fileno()):
                        candidate.flush()


def _has_open_files() -> bool:
    """Looking through every object is slow, so first see whether there is anything to find."""
    try:
        return any(_is_worth_flushing(int(number)) for number in os.listdir("/dev/fd"))
    except OSError:
        return True


def _is_worth_flushing(descriptor: int) -> bool:
    """A file, or a copy of one of the two streams. Any other pipe might never take the data."""
    try:
        status = os.fstat(descriptor)
        if descriptor <= 2 or not stat.S_ISFIFO(status.st_mode):
            return stat.S_ISREG(status.st_mode)
        return any(os.path.samestat(status, os.fstat(stream)) for stream in (1, 2))
    except OSError:
        return False
