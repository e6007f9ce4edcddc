"""What a run has used, as seen from outside it, and which limits that passes."""

from __future__ import annotations

import asyncio
import math
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from remote_runtime.protocol.supervisor_side import SupervisedRun
from runner_source import folders, processes
from runner_source.confinement.walls import Walls
from runner_source.processes import Process
from runner_source.supervisor.workers import Worker

_SLACK = 1 / 64
"""The share of a limit by which the machine's use may move before a quick run is searched."""
_COUNTERS = ThreadPoolExecutor(max_workers=16)
"""Not the loop's own threads, which work on folders can keep busy for long."""


class Meter:
    """`own_disk_bytes` is how much of the run's folder is not charged to its program."""

    def __init__(self, run: SupervisedRun, worker: Worker, own_disk_bytes: int) -> None:
        self.cpu_seconds = 0.0
        self.peak_memory_bytes = 0
        self._run = run
        self._worker = worker
        self._limits = run.start.limits
        self._own_disk_bytes = own_disk_bytes
        # Threads and unreaped processes are not `processes`, but they hold process ids too.
        self._task_ceiling = max(4096, 8 * self._limits["processes"])
        # A session's step is charged from the last look of the step before it, so it pays for
        # whatever ran in between.
        earlier = worker.last_tree
        self._is_first_step = not earlier
        self._earlier_cpu_seconds = self._observed_cpu_seconds = _reported_cpu_seconds(earlier)
        self._cpu_by_pid = {process.pid: process.cpu_seconds for process in earlier}

    def set_backstops(self, walls: Walls) -> None:
        """Have the kernel bound what can happen between two looks."""
        limits, pid = self._limits, self._worker.pid
        in_session = self._run.start.session is not None
        self._worker.holdings.begin()
        cgroup = self._worker.cgroup
        if (
            cgroup
            and cgroup.limit_bytes is not None
            and cgroup.limit_bytes < limits["memory_bytes"]
        ):
            self.limit_cgroup()
        backstops = {
            resource.RLIMIT_CORE: 0,
            # Generous, because thread stacks and allocators reserve far more than they touch.
            resource.RLIMIT_DATA: limits["memory_bytes"] + 2**31,
            resource.RLIMIT_FSIZE: limits["disk_bytes"]
            + self._own_disk_bytes
            + folders.ENTRY_BYTES,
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

    def limit_cgroup(self) -> None:
        """A limit is lowered once the program has started. A kill before then is a failed start."""
        cgroup = self._worker.cgroup
        if cgroup is not None and not cgroup.set_limit(int(self._limits["memory_bytes"])):
            self._run.exceed("memory_bytes")

    def observe_kills(self) -> None:
        if self._worker.cgroup is not None and self._worker.cgroup.has_run_out():
            self._run.exceed("memory_bytes")

    async def observe(self) -> None:
        tree = self._worker.look()
        alive = [process for process in tree if process.alive]
        is_shell = self._run.start.language == "shell"  # the worker above it is not the program's
        self._check("processes", len(alive) - is_shell)
        if sum(process.threads for process in tree) > self._task_ceiling:
            self._run.exceed("processes")

        slack_bytes = min(self._limits["memory_bytes"], self._limits["disk_bytes"]) * _SLACK
        await self._worker.holdings.look_if_changed(tree, slack_bytes)
        memory_bytes = await self._memory_bytes(alive)
        cgroup = self._worker.cgroup
        if cgroup is not None and cgroup.usage_bytes() > memory_bytes:
            memory_bytes = max(memory_bytes, cgroup.held_bytes())

        # A child's time reaches its parent only if it is waited for, so keep our own sum as well.
        for process in tree:
            before = self._cpu_by_pid.get(process.pid, 0.0)
            is_new_process = process.cpu_seconds < before  # the id was used again
            self._observed_cpu_seconds += process.cpu_seconds - (0 if is_new_process else before)
            self._cpu_by_pid[process.pid] = process.cpu_seconds
        self._record(max(_reported_cpu_seconds(tree), self._observed_cpu_seconds), memory_bytes)

    def observe_exit(self) -> None:
        """The kernel's peak is that of the worker's whole life, so it suits only a first step."""
        worker = self._worker
        self._record(worker.cpu_seconds, worker.peak_memory_bytes if self._is_first_step else 0)

    def observe_disk(self, folder_bytes: int) -> None:
        holdings = self._worker.holdings
        used_bytes = max(folder_bytes + holdings.deleted_bytes, holdings.estimated_disk_bytes)
        self._check("disk_bytes", used_bytes - self._own_disk_bytes)

    async def _memory_bytes(self, alive: list[Process]) -> int:
        held_bytes = self._worker.holdings.memory_bytes
        most_bytes = held_bytes + sum(process.resident_bytes for process in alive)
        # Forks share most of their pages, and what is held may be resident too. Counting each page
        # once is slow, so it is done only when it tells.
        if most_bytes <= self.peak_memory_bytes or (len(alive) == 1 and not held_bytes):
            return most_bytes
        if len(alive) > 1:  # in a thread, since with very many maps even one count takes long
            parts = await asyncio.get_running_loop().run_in_executor(
                _COUNTERS, _proportional, alive
            )
        else:
            parts = [*map(processes.resident, alive)]
        total_bytes = sum(part.total_bytes for part in parts)
        shared_bytes = sum(part.shared_bytes for part in parts)
        return total_bytes + max(0, held_bytes - shared_bytes)

    def _record(self, total_cpu_seconds: float, memory_bytes: int) -> None:
        self.cpu_seconds = max(self.cpu_seconds, total_cpu_seconds - self._earlier_cpu_seconds)
        self.peak_memory_bytes = max(self.peak_memory_bytes, memory_bytes)
        self._check("memory_bytes", memory_bytes)
        self._check("cpu_seconds", self.cpu_seconds)

    def _check(self, limit: str, used: float) -> None:
        if used > self._limits[limit]:
            self._run.exceed(limit)


def _proportional(alive: list[Process]) -> list[processes.Resident]:
    return [processes.proportional(process) for process in alive]


def _reported_cpu_seconds(tree: list[Process]) -> float:
    return sum(process.cpu_seconds + process.reaped_cpu_seconds for process in tree)
