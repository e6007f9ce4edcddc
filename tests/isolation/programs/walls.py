"""Asks the kernel what surrounds this process."""

import ctypes
import os
import re
import struct
from pathlib import Path

MOST_LANDLOCK_LAYERS = 16


def landlock_layers():
    """The kernel does not say, but a child can count how many more it may add."""
    if (pid := os.fork()) == 0:
        libc = ctypes.CDLL(None)
        libc.prctl(38, *map(ctypes.c_long, (1, 0, 0, 0)))
        ruleset = libc.syscall(444, struct.pack("Q", 1), ctypes.c_long(8), 0)
        os._exit(sum(libc.syscall(446, ruleset, 0) != 0 for _ in range(MOST_LANDLOCK_LAYERS)))
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main():
    """Each of these differs from the host's if, and only if, the wall is there."""
    return {
        "bubblewrap": os.readlink("/proc/self/ns/pid"),
        "mount-namespace": os.path.samefile("/tmp", os.environ["HOME"]),
        "landlock": landlock_layers(),
        "seccomp": re.findall(r"Seccomp.*", Path("/proc/self/status").read_text()),
    }
