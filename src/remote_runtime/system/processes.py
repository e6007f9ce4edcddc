"""Finding programs, starting them apart from the host, and ending them with their helpers."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

# It leads the process group of a command, and kills the group when its input ends. The host holds
# the other end of that input, so the command cannot outlive the host, however the host ends.
_WATCHDOG = ("/bin/sh", "-c", "read line; kill -s KILL 0")


def find_program(command: str) -> str | None:
    """As `shutil.which`, but it never prefers the working folder, as that does on Windows.

    A program's files may have been saved there, and one of them could be called `docker.exe`.
    """
    if sys.platform == "win32":
        known = os.environ.get("PATHEXT", ".EXE;.CMD").lower().split(os.pathsep)
        endings = [""] if command.lower().endswith(tuple(filter(None, known))) else known
        folders = [""] if os.path.dirname(command) else filter(os.path.isabs, os.get_exec_path())
        paths = (os.path.join(folder, command + end) for folder in folders for end in endings)
        return next(filter(os.path.isfile, paths), None)
    return shutil.which(command)


def start_apart(
    argv: Sequence[str | Path], *, outlives_host: bool = False, **options: Any
) -> "subprocess.Popen[bytes]":
    """Start it away from the host's terminal and folder, so that Ctrl-C reaches the host alone."""
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        if outlives_host:
            # The host may be in a job that ends with it. Not every job lets a process leave.
            with suppress(PermissionError):
                leaving = flags | subprocess.CREATE_BREAKAWAY_FROM_JOB
                return subprocess.Popen(argv, bufsize=0, cwd="/", creationflags=leaving, **options)
        return subprocess.Popen(argv, bufsize=0, cwd="/", creationflags=flags, **options)
    return subprocess.Popen(argv, bufsize=0, cwd="/", start_new_session=True, **options)


def resume_with_helpers(child: "subprocess.Popen[bytes]") -> None:
    """Send SIGCONT to the group of a child from `start_apart`, in case it has been stopped."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGCONT)


def kill_with_helpers(child: "subprocess.Popen[bytes]") -> None:
    """Kill a child that leads its own group, and what it has started."""
    if child.returncode is not None:  # It has been reaped, so its id may be another's.
        return
    if sys.platform == "win32":
        import psutil

        helpers = []
        with suppress(psutil.Error):
            if child.poll() is None:
                helpers = psutil.Process(child.pid).children(recursive=True)
        with suppress(OSError):
            child.kill()
        for helper in helpers:
            with suppress(psutil.Error):
                helper.kill()
    else:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)


@contextmanager
def running(
    argv: Sequence[str], folder: Path, variables: Mapping[str, str], output: IO[bytes]
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command until the block is left, and then kill it and its helpers.

    If the host is killed, so is the command, except on Windows, where it runs to its end.
    """
    null = subprocess.DEVNULL
    options: dict[str, Any] = {"stdin": null, "stdout": output, "stderr": output, "cwd": folder}
    if sys.platform == "win32":
        # Much of Windows fails to load without this variable.
        variables = {"SYSTEMROOT": os.environ["SYSTEMROOT"], **variables}
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with subprocess.Popen(argv, env=variables, creationflags=flags, **options) as command:
            try:
                yield command
            finally:
                kill_with_helpers(command)
    else:
        with (
            subprocess.Popen(
                _WATCHDOG, stdin=subprocess.PIPE, stdout=null, stderr=null, env={}, process_group=0
            ) as watchdog,
            subprocess.Popen(argv, env=variables, process_group=watchdog.pid, **options) as command,
        ):
            try:
                yield command
            finally:
                kill_with_helpers(watchdog)


def has_crashed(status: int) -> bool:
    """Whether the system ended a child: with a signal, or on Windows with an exception's code."""
    return status >= 0xC0000000 if sys.platform == "win32" else status < 0
