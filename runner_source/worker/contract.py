"""What passes between the supervisor and a worker, in any language.

A worker writes its messages to its data socket. On its control socket it writes the single bytes
below, and reads records of the host's bytes. Each record names its run, so that a session's worker
can drop a message that the end of a run cut short.
"""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

READY = b"r"
"""It is confined. This carries the broker's listener, if there is one, and then the two
namespaces of a network that it has made."""
FAILED = b"f"
"""It cannot start. The reason follows."""
UNAVAILABLE = b"u"
"""The sandbox lacks what its language needs. The reason follows."""
STARTED = b"s"
DONE = b"d"
SYNC = b"o"
"""It waits for a byte on its data socket, which says that its output so far has been read."""
STOPPED_OR_CONTINUED = b"c"
"""A reaper says this of the interpreter beneath it, which the fork server cannot see."""

PROXY = ("127.0.0.254", 3128)
"""Where programs are told that their HTTP proxy is. Nothing listens there: see `relay`."""

RECORD = struct.Struct(">II")
"""A run's id, and the length of what follows."""
EMPTY_RECORD = RECORD.pack(0, 0)
"""Node gets one ahead of its program, since its first read is slow. To a Python worker that is
still starting, it says that a program is waiting."""
READ_BYTES = 120 * 1024
"""How many of the host's bytes either side reads at once. From 128 KiB up, malloc would map new
memory for every read."""


class Kind(NamedTuple):
    """What a worker is forked to be. Shell programs are run by a Python worker."""

    node_heap_mib: int = 0
    """0 for a Python worker."""
    has_reaper: bool = False
    """It forks the interpreter, and stays above it to reap its orphans."""
    has_loopback: bool = False
    """It is a session's, where that gives it other walls than a run has."""
    has_packages: bool = False
    """It can read a view, in which the supervisor puts an environment as `CURRENT_PACKAGES`."""


CURRENT_PACKAGES = "current"

SCRIPT_NAME = re.compile(r"\.program(-\d+)?\.(py|sh)")
"""A script's file in the working folder. The supervisor removes it when the script has ended."""


def staging_folder_name(language: str) -> str:
    """Beside the working folder, it holds an interpreter's variables on their way in or out."""
    return f".saved-{language}"


def work_folder_name(number: int) -> str:
    return f"work-{number}"
