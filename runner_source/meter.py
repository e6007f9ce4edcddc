"""What a run has used, as seen from outside it, and which limit that passes."""

from __future__ import annotations

import math
import resource
from contextlib import suppress
from typing import Any

from runner_source import folders, processes
from runner_source.confinement.walls import Walls
from runner_source.processes import Process


class Meter:
    def __init__(self, limits: dict[str, Any], *, own_processes: int) -> None:
        self.cpu_seconds = 0.0
        self.peak_memory_bytes = 0
        self.exceeded: list[str] = []
        """The limits that were passed, in order."""
        self._limits = limits
        self._own_processes = own_processes
        # Threads and unreaped processes are not `processes`, but they hold process ids too.
        self._task_ceiling = max(4096, 8 * limits["processes"])
        self._earlier_cpu_seconds = 0.0
        self._cpu_by_pid: dict[int, float] = {}
        self._observed_cpu_seconds = 0.0

    def set_backstops(self, pid: int, free_bytes: int, walls: Walls, in_session: bool) -> None:
        """Have the kernel bound what can happen between two looks."""
        limits = self._limits
        backstops = {
            resource.RLIMIT_CORE: 0,
            # Generous, because thread stacks and allocators reserve far more than they touch.
            resource.RLIMIT_DATA: limits["memory_bytes"] + 2**31,
            resource.RLIMIT_FSIZE: limits["disk_bytes"] + free_bytes + folders.ENTRY_BYTES,
        }
        if not in_session:  # where it would add up
            backstops[resource.RLIMIT_CPU] = math.ceil(limits["cpu_seconds"]) + 1
        if walls.private_mounts:  # only in its own user namespace is this the run's alone
            backstops[resource.RLIMIT_NPROC] = self._task_ceiling + 1
        for kind, value in backstops.items() if hasattr(resource, "prlimit") else ():
            with suppress(ValueError, OSError):  # a lower one is already in force
                # A session's next run may have higher limits, and a hard one can never rise.
                hard = resource.prlimit(pid, kind)[1] if in_session else value
                resource.prlimit(pid, kind, (value, hard))

    def discount(self, tree: list[Process]) -> None:
        """Leave out the CPU time of a session's earlier runs."""
        self._earlier_cpu_seconds = self._observed_cpu_seconds = _reported_cpu_seconds(tree)
        self._cpu_by_pid = {process.pid: process.cpu_seconds for process in tree}

    def observe(self, tree: list[Process]) -> None:
        alive = [process for process in tree if process.alive]
        self.check("processes", len(alive) - self._own_processes)
        if sum(process.threads for process in tree) > self._task_ceiling:
            self.check("processes", float("inf"))

        memory = sum(process.resident_bytes for process in alive)
        if len(alive) > 1 and memory > self.peak_memory_bytes:
            # Forks share most of their pages. Counting those once is slow, so only when it tells.
            memory = sum(map(processes.proportional_bytes, alive))

        # A child's time reaches its parent only if it is waited for, so keep our own sum as well.
        for process in tree:
            before = self._cpu_by_pid.get(process.pid, 0.0)
            is_new_process = process.cpu_seconds < before  # the id was used again
            self._observed_cpu_seconds += process.cpu_seconds - (0 if is_new_process else before)
            self._cpu_by_pid[process.pid] = process.cpu_seconds
        self.record(max(_reported_cpu_seconds(tree), self._observed_cpu_seconds), memory)

    def record(self, cpu_seconds: float, memory_bytes: int) -> None:
        cpu_seconds -= self._earlier_cpu_seconds
        self.cpu_seconds = max(self.cpu_seconds, cpu_seconds)
        self.peak_memory_bytes = max(self.peak_memory_bytes, memory_bytes)
        self.check("memory_bytes", memory_bytes)
        self.check("cpu_seconds", cpu_seconds)

    def check(self, limit: str, used: float) -> None:
        if used > self._limits.get(limit, 0) and limit not in self.exceeded:
            self.exceeded.append(limit)


def _reported_cpu_seconds(tree: list[Process]) -> float:
    return sum(process.cpu_seconds + process.reaped_cpu_seconds for process in tree)
