"""Finds the cgroup that has been delegated to this process, and makes one in it for a sandbox.

Being able to write to a cgroup does not make it ours: root can write to all of them, and a
desktop's user owns many that systemd manages.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

_TOP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_HOST_LEAF = "remote-runtime-host"
_MARKS = ("trusted.delegate", "user.delegate")


def delegated() -> Path | None:
    """Return a cgroup of version 2 that is ours to divide, and that has the memory controller."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            if line.startswith("0::/"):
                own = _TOP / line.removeprefix("0::/")
                # Under systemd's `DelegateSubgroup`, or once we have moved, it is the one above.
                if own != _TOP and (_is_marked(own.parent) or own.name == _HOST_LEAF):
                    own = own.parent
                if _is_marked(own) and _lists_memory(own, "controllers"):
                    return own
    return None


def make(parent: Path, name: str) -> str:
    """Make a sandbox's cgroup, in which the runner will make one for each worker."""
    is_version_2 = (parent / "cgroup.controllers").exists()
    if not (is_version_2 or (parent / "memory.limit_in_bytes").exists()):
        raise OSError(f"{parent} is not a memory cgroup")
    if is_version_2 and not _lists_memory(parent, "subtree_control"):
        _move_host_aside(parent)
        (parent / "cgroup.subtree_control").write_text("+memory")
    path = parent / name
    path.mkdir()
    try:
        if is_version_2:
            (path / "cgroup.subtree_control").write_text("+memory")
    except OSError:
        path.rmdir()
        raise
    return str(path)


def remove(path: str) -> None:
    """The runner removes it, unless it was killed."""
    for folder, _, _ in os.walk(path, topdown=False):
        with suppress(FileNotFoundError):
            os.rmdir(folder)


def _move_host_aside(parent: Path) -> None:
    """Version 2 lets a cgroup hold processes or divide its memory, but not both."""
    pids = (parent / "cgroup.procs").read_text().split()
    if not all(map(_is_host_or_its_child, pids)):
        raise OSError(f"{parent} holds other programs' processes")
    for pid in pids:
        (parent / _HOST_LEAF).mkdir(exist_ok=True)
        (parent / _HOST_LEAF / "cgroup.procs").write_text(pid)


def _is_host_or_its_child(pid: str) -> bool:
    parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
    return os.getpid() in (int(pid), int(parent))


def _is_marked(cgroup: Path) -> bool:
    if sys.platform == "linux":
        for mark in _MARKS:
            with suppress(OSError):
                return os.getxattr(cgroup, mark) == b"1"
    return False


def _lists_memory(cgroup: Path, name: str) -> bool:
    return "memory" in (cgroup / f"cgroup.{name}").read_text().split()
