"""Finding and killing processes that are not our children, safely even if their ids are reused."""

import os
import select
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol


class FoundProcess(Protocol):
    def has_ended(self) -> bool: ...

    def kill(self) -> None: ...


def can_find() -> bool:
    """On Linux this needs pidfds, without which the wrong process could be killed."""
    if sys.platform == "linux":
        try:
            os.close(os.pidfd_open(os.getpid()))
        except (AttributeError, OSError):
            return False
    return True


def find(argument: str, variable: str, value: str, cleanup: ExitStack) -> list[FoundProcess]:
    """The processes that have this argument and this variable, usable until `cleanup` closes."""
    if sys.platform == "linux":
        return _find_in_proc({"cmdline": argument, "environ": f"{variable}={value}"}, cleanup)
    return find_with_psutil(argument, variable, value)


def find_with_psutil(argument: str, variable: str, value: str) -> list[FoundProcess]:
    import psutil

    found: list[FoundProcess] = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):  # It has ended, or is another user's.
            process = _PsutilProcess(pid)
            if process.has(argument, variable, value):
                found.append(process)
    return found


class _PsutilProcess:
    """psutil notes when the process started, and checks that before it acts."""

    def __init__(self, pid: int) -> None:
        import psutil

        self._process = psutil.Process(pid)

    def has(self, argument: str, variable: str, value: str) -> bool:
        process = self._process
        return argument in process.cmdline() and process.environ().get(variable) == value

    def has_ended(self) -> bool:
        import psutil

        try:
            return not self._process.is_running() or self._process.status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)

    def kill(self) -> None:
        import psutil

        with suppress(psutil.Error):
            self._process.kill()


if sys.platform == "linux":

    class _PidfdProcess:
        def __init__(self, pid: int, cleanup: ExitStack) -> None:
            self._descriptor = os.pidfd_open(pid)
            cleanup.callback(os.close, self._descriptor)

        def has_ended(self) -> bool:
            exits = select.poll()
            exits.register(self._descriptor, select.POLLIN)
            return bool(exits.poll(0))

        def kill(self) -> None:
            with suppress(OSError):
                signal.pidfd_send_signal(self._descriptor, signal.SIGKILL)

    def _find_in_proc(entries: dict[str, str], cleanup: ExitStack) -> list[FoundProcess]:
        found: list[FoundProcess] = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(ProcessLookupError):
                if _has_entries(pid, entries):
                    process = _PidfdProcess(int(pid), cleanup)
                    # Asked again, since the pid may have changed hands before it was opened.
                    if _has_entries(pid, entries):
                        found.append(process)
        return found

    def _has_entries(pid: str, entries: dict[str, str]) -> bool:
        """`entries` maps a file in the process's /proc folder to a text that it must list."""
        try:
            return all(
                entry.encode() in Path("/proc", pid, file).read_bytes().split(b"\0")
                for file, entry in entries.items()
            )
        except OSError:
            return False
