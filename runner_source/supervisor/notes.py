"""Notes on what a program leaves behind that only the supervisor can see, in any language."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from remote_runtime.protocol.events import MAX_STREAMS
from runner_source import kernel_files, processes
from runner_source.walk import walk

_LISTED_NAMES = 5
_ENTRIES_LOOKED_AT = 50
_COMMAND_LOOKS = 10
# The runner's own files, and temporary ones that nobody expects to see again.
_UNREMARKABLE = re.compile(
    r"work-\d+|program(-\d+)?\.(py|sh)|\.shell-\d+(\.sh|\.new)?"
    r"|\.gitconfig|\.\w+_history|node_modules|node-compile-cache|__pycache__"
    r"|tmp\w{8}|tmp\.\w{10}|sem\.(mp|loky)-.*|psm_\w{8}"
)
_LIBRARYS_FOLDER = re.compile(r"\..*|(pymp|matplotlib|pytest-of|pip|joblib|loky)[-_].*")
_POOL_HELPER = re.compile(rb"multiprocessing\.|\.loky\.")

ON_CLOSED_LOOPBACK = (
    "A socket was refused, even for 127.0.0.1. This sandbox cannot give a session a network of its "
    "own, and from its loopback a program could reach the provider's daemon or other machines."
)
ON_TOO_MANY_CONNECTIONS = (
    f"A connection failed, because {MAX_STREAMS} were open already. Have fewer open at once."
)
ON_BLOCKED_START = (
    "The run could not start, because work in the background blocked its interpreter."
)
ON_DROPPED_FILES = "The files were removed and not returned, because they filled the memory."
ON_LOST_JOBS = "The background jobs of this run's language were ended with its process."


def on_ended_processes(
    tree: list[processes.Process], interpreter: int, *, in_session: bool
) -> str | None:
    """Call before they are ended.

    Python's forks and helpers are left to the worker, which knows the idle ones from the rest.
    """
    others = [process for process in tree if process.alive and process.pid != interpreter]
    own_command = kernel_files.read(f"/proc/{interpreter}/cmdline") if others else b""
    commands = []
    for process in others[:_ENTRIES_LOOKED_AT]:
        command = _command_of(process)
        is_pythons = command == own_command or _POOL_HELPER.search(command)
        if command and not is_pythons and not _has_been_signalled(process.pid):
            program, *arguments = command.decode(errors="replace").rstrip("\0").split("\0")
            commands.append(f"`{' '.join([os.path.basename(program), *arguments]):.80}`")
    if not commands:
        return None
    remedy = " Only a session that was opened with `background=True` keeps them." * in_session
    return f"These background processes were ended with the run: {_listed(commands)}.{remedy}"


class StrayFiles:
    """Files in a run's home and temporary folder, which unlike its working folder is not returned.

    A session is told of each only once.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._told: set[str] = set()

    def are_absent_from(self, top_names: list[str]) -> bool:
        return not self._told and all(map(_UNREMARKABLE.fullmatch, top_names))

    def note(self) -> str | None:
        names: set[str] = set()
        with suppress(OSError):
            names.update(islice(filter(None, self._look()), _ENTRIES_LOOKED_AT))
        new_names, self._told = sorted(names - self._told), names
        if not new_names:
            return None
        return (
            f"Files under /tmp or the home folder do not come back: {_listed(new_names)}. "
            "To have one returned, write it in the working folder, by a relative name."
        )

    def _look(self) -> Iterator[str | None]:
        with os.scandir(self._folder) as entries:
            for entry in islice(entries, _ENTRIES_LOOKED_AT):
                if _UNREMARKABLE.fullmatch(entry.name):
                    continue
                if entry.is_file(follow_symlinks=False):
                    yield entry.name
                elif entry.is_dir(follow_symlinks=False) and not _LIBRARYS_FOLDER.fullmatch(
                    entry.name
                ):
                    for inner in islice(walk(entry.path), _ENTRIES_LOOKED_AT):
                        # An empty one may be only the place where a granted file is mounted.
                        has_data = stat.S_ISREG(inner.status.st_mode) and inner.status.st_size
                        yield f"{entry.name}/{inner.prefix}{inner.name}" if has_data else None


def _command_of(process: processes.Process) -> bytes:
    """It is empty for a process that is exiting, and for a moment while one starts a program."""
    for _ in range(_COMMAND_LOOKS):
        if command := kernel_files.read(f"/proc/{process.pid}/cmdline"):
            return command
        if not processes.has_memory(process):
            return b""
        time.sleep(0.001)
    return kernel_files.read(f"/proc/{process.pid}/comm").strip()


def _has_been_signalled(pid: int) -> bool:
    """The program has ended it, but it has not yet had the processor to die."""
    return bool(
        re.search(rb"(ShdPnd|SigPnd):\s*0*[1-9a-f]", kernel_files.read(f"/proc/{pid}/status"))
    )


def _listed(names: list[str]) -> str:
    listed = ", ".join(f"{name:.200}" for name in names[:_LISTED_NAMES])
    return listed + ", and more" * (len(names) > _LISTED_NAMES)
