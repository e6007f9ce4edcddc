"""Finding, measuring and ending process trees."""

from __future__ import annotations

import math
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from runner_source.kernel_files import SHORT_FILE_BYTES, number_after, read

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_HAS_PROC = os.path.exists("/proc/self/stat")
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    alive: bool
    """False for one that has exited and waits to be reaped."""
    stopped: bool
    threads: int
    cpu_seconds: float
    reaped_cpu_seconds: float
    resident_bytes: int
    live_task: int
    """The id under which /proc shows its memory: its own, unless its first thread has exited."""


class Resident(NamedTuple):
    total_bytes: int
    shared_bytes: int
    """The part of it that is in shared maps, memory files or a tmpfs."""


def tree(root: int, *, adopts: bool) -> list[Process]:
    """List `root` and its descendants, parents first.

    If `root` adopts its orphans, that is all of them. If not, its process group stands in.
    """
    if adopts and _LISTS_CHILDREN:
        return _walk([root], _read_process, _children_of)
    table = {process.pid: process for process in _all_processes()}
    by_parent: dict[int, list[int]] = {}
    for process in table.values():
        by_parent.setdefault(process.parent, []).append(process.pid)
    roots = [root, *(process.pid for process in table.values() if process.group == root)]
    return _walk(roots, table.get, lambda parent: by_parent.get(parent.pid, []))


class LoneProcess:
    """A quicker look at a tree that is usually one thread. Opening its files is most of a look."""

    def __init__(self, pid: int, *, adopts: bool) -> None:
        self._pid = pid
        self._files: list[int] = []
        try:
            for name in ("stat", f"task/{pid}/children") if adopts else ():
                self._files.append(os.open(f"/proc/{pid}/{name}", os.O_RDONLY))
        except OSError:
            self.close()

    def look(self) -> list[Process] | None:
        """Return what `tree` would, or `None` if that could be more than this one process."""
        if not self._files:
            return None
        try:
            status, children = [os.pread(file, SHORT_FILE_BYTES, 0) for file in self._files]
        except OSError:  # It has gone.
            return None
        process = None if children else _parse_process(self._pid, status)
        return [process] if process is not None and process.threads == 1 else None

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())


def apart_from(pids: Iterable[int], listed: list[Process]) -> list[Process]:
    """Leave these processes, and their descendants, out of what `tree` gave."""
    left_out = set(pids)
    for process in listed:
        if process.parent in left_out:
            left_out.add(process.pid)
    return [process for process in listed if process.pid not in left_out]


def children(pid: int) -> list[int]:
    if not _LISTS_CHILDREN:
        return [process.pid for process in _all_processes() if process.parent == pid]
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            found += map(int, read(f"/proc/{pid}/task/{thread}/children").split())
    return found


def resident(process: Process) -> Resident:
    status = read(f"/proc/{process.live_task}/status")
    if not status and not _HAS_PROC:
        return Resident(process.resident_bytes, 0)
    labels = (b"VmRSS:", b"RssShmem:")
    return Resident(*((number_after(status, label) or 0) * 1024 for label in labels))


def proportional(process: Process) -> Resident:
    """Resident memory, with each shared page split between the processes that share it."""
    rollup = read(f"/proc/{process.live_task}/smaps_rollup")
    if (total_kib := number_after(rollup, b"Pss:")) is None:
        return resident(process)
    return Resident(total_kib * 1024, (number_after(rollup, b"Pss_Shmem:") or 0) * 1024)


def has_memory(process: Process) -> bool:
    """False from the moment that it begins to exit."""
    return read(f"/proc/{process.live_task}/statm")[:1] not in (b"", b"0")


def written_bytes(process: Process) -> float:
    """All that it and its reaped children have written. Infinite if that is hidden from us."""
    counts = read(f"/proc/{process.pid}/io")
    if not counts and has_memory(process):
        return math.inf
    return max(number_after(counts, label) or 0 for label in (b"wchar:", b"write_bytes:"))


def lifetime_usage(pid: int) -> tuple[float, int] | None:
    """A live process's exact CPU seconds and peak memory, unless it has had children.

    Their peak is told only to whoever reaps this process.
    """
    peak_kib = re.search(rb"VmHWM:\s*(\d+)", read(f"/proc/{pid}/status"))
    childrens_page_faults = read(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, 9)[8:9]
    if peak_kib and childrens_page_faults == [b"0"]:
        with suppress(OSError):
            cpu_clock = ~pid << 3 | 2  # as `clock_getcpuclockid` makes it
            return time.clock_gettime(cpu_clock), int(peak_kib[1]) * 1024
    return None


def if_stopped(pid: int) -> Process | None:
    """Return the process if a signal has stopped all of its threads."""
    process = _read_process(pid) if _HAS_PROC else next(iter(tree(pid, adopts=False)), None)
    if process is None or process.threads == 1:
        return process if process and process.stopped else None
    with suppress(OSError):
        tasks = [read(f"/proc/{pid}/task/{task}/stat") for task in os.listdir(f"/proc/{pid}/task")]
        if all(task.rpartition(b") ")[2][:1] in b"TtZ" for task in tasks):
            return process
    return None


def clear_beneath(stopped_pid: int, top_pid: int, *, adopts: bool) -> bool:
    """Kill a stopped process's children, whose ids it cannot free for reuse while it is stopped.

    Their own children then pass to `top_pid`, which is that process or the reaper above it, and are
    killed in turn. So call this again until it returns true: nothing is left.
    """
    kept = {stopped_pid, top_pid}
    below = [process for process in tree(top_pid, adopts=adopts) if process.pid not in kept]
    alive = [process for process in below if process.alive]
    kill(process.pid for process in alive if process.parent in kept or not adopts)
    # A child that died during that look may have handed over children that the look missed.
    seen = kept.union(process.pid for process in below)
    return not alive and (not adopts or seen.issuperset(children(top_pid)))


def kill(pids: Iterable[int], signal_number: int = signal.SIGKILL) -> None:
    """A negative number stands for a process group."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal_number)


def end_children(patience_seconds: float) -> None:
    """Kill and reap this process's children, and the orphans that it adopts meanwhile."""
    deadline = time.monotonic() + patience_seconds
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            kill(children(os.getpid()))
            time.sleep(0.001)


def _walk(
    roots: list[int],
    describe: Callable[[int], Process | None],
    children_of: Callable[[Process], list[int]],
) -> list[Process]:
    found: dict[int, Process] = {}
    queue = list(roots)
    for pid in queue:
        process = None if pid in found else describe(pid)
        if process is not None:
            found[pid] = process
            queue += children_of(process)
    return list(found.values())


def _children_of(parent: Process) -> list[int]:
    if parent.threads > 1:
        return children(parent.pid)
    return list(map(int, read(f"/proc/{parent.pid}/task/{parent.pid}/children").split()))


def _all_processes() -> list[Process]:
    if _HAS_PROC:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return [process for process in map(_read_process, pids) if process is not None]
    columns = [f"-o{name}=" for name in ("pid", "ppid", "pgid", "stat", "time", "rss")]
    listing = subprocess.run(["ps", "-A", *columns], capture_output=True, text=True).stdout
    return [
        Process(
            *(int(pid), int(up), int(group), state[0] != "Z", state[0] == "T"),
            *(1, _parse_seconds(cpu), 0, int(kib) * 1024, int(pid)),
        )
        for pid, up, group, state, cpu, kib in map(str.split, listing.splitlines())
    ]


def _parse_seconds(text: str) -> float:
    """Read `[[days-]hours:]minutes:seconds`."""
    parts = reversed(text.replace("-", ":").split(":"))
    return sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400)))


def _read_process(pid: int) -> Process | None:
    return _parse_process(pid, read(f"/proc/{pid}/stat"))


def _parse_process(pid: int, status: bytes) -> Process | None:
    fields = status.rpartition(b")")[2].split(None, 22)
    if not fields:
        return None
    user, system, reaped_user, reaped_system = map(int, fields[11:15])
    threads, pages, task = int(fields[17]), int(fields[21]), pid
    if fields[0] == b"Z" and threads > 1:  # only its first thread has exited
        with suppress(OSError, IndexError):
            task = max(map(int, os.listdir(f"/proc/{pid}/task")), key=lambda tid: tid != pid)
            pages = int(read(f"/proc/{pid}/task/{task}/statm").split()[1])
    return Process(
        pid=pid,
        parent=int(fields[1]),
        group=int(fields[2]),
        alive=fields[0] != b"Z" or threads > 1,
        stopped=fields[0] in b"Tt",
        threads=threads,
        cpu_seconds=(user + system) / _TICKS_A_SECOND,
        reaped_cpu_seconds=(reaped_user + reaped_system) / _TICKS_A_SECOND,
        resident_bytes=pages * PAGE_BYTES,
        live_task=task,
    )
