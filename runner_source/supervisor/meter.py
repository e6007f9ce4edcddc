"""What a worker has used, in a run or between two, and which limits that passes."""

from __future__ import annotations

import asyncio
import math
import resource
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from runner_source import folders, processes
from runner_source.confinement.walls import Walls
from runner_source.processes import Process
from runner_source.supervisor.workers import Worker

_SLACK_SHARE = 1 / 64
"""The share of a limit by which the machine's use may move before a quick run is searched."""
_COUNTING_THREADS = ThreadPoolExecutor(max_workers=16)
"""Not the loop's own threads, which work on folders can keep busy for long."""


class Meter:
    """`own_disk_bytes` is how much of the folder is not charged. `exceed` hears of each limit.

    The session's `neighbours`, its other interpreters, count towards memory, processes and disk.
    """

    def __init__(
        self,
        worker: Worker,
        limits: Mapping[str, Any],
        own_disk_bytes: int,
        exceed: Callable[[str], None],
        neighbours: Callable[[], list[Worker]],
        *,
        is_between_steps: bool = False,
    ) -> None:
        self.cpu_seconds = 0.0
        self.peak_memory_bytes = 0
        self._exceed = exceed
        self._is_between_steps = is_between_steps
        self._neighbours = neighbours
        self._worker = worker
        self._limits = limits
        self._own_disk_bytes = own_disk_bytes
        # Threads and unreaped processes are not `processes`, but they hold process ids too.
        self._task_ceiling = max(4096, 8 * self._limits["processes"])
        # A session's step is charged from the last look of the step before it, so it pays for
        # whatever ran in between.
        earlier = worker.last_tree
        self._is_first_step = not earlier
        self._earlier_cpu_seconds = self._observed_cpu_seconds = _reported_cpu_seconds(earlier)
        self._cpu_by_pid = {process.pid: process.cpu_seconds for process in earlier}

    @property
    def _free_disk_bytes(self) -> int:
        return self._own_disk_bytes + self._worker.folder.staging_bytes

    def set_backstops(self, walls: Walls, *, in_session: bool) -> None:
        """Have the kernel bound what can happen between two looks."""
        limits, pid = self._limits, self._worker.pid
        self._worker.hidden_use.begin()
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
            + self._free_disk_bytes
            + folders.ENTRY_BYTES,
        }
        if not in_session:  # where it would add up
            backstops[resource.RLIMIT_CPU] = math.ceil(limits["cpu_seconds"]) + 1
        if walls.private_mounts:  # only in its own user namespace is this the run's alone
            backstops[resource.RLIMIT_NPROC] = self._task_ceiling + 1
        for kind, value in backstops.items() if hasattr(resource, "prlimit") else ():
            try:
                # A session's next run may have higher limits, and a hard one can never rise.
                soft, hard = resource.prlimit(pid, kind) if in_session else (None, value)
                if soft != value:
                    resource.prlimit(pid, kind, (value, hard))
            except (ValueError, OSError):  # A lower one is already in force.
                continue

    def limit_cgroup(self) -> None:
        """A limit is lowered once the program has started. A kill before then is a failed start."""
        cgroup = self._worker.cgroup
        if cgroup is not None and not cgroup.set_limit(int(self._limits["memory_bytes"])):
            self._exceed("memory_bytes")

    def observe_kills(self) -> None:
        if self._worker.cgroup is not None and self._worker.cgroup.has_run_out():
            self._exceed("memory_bytes")

    async def observe(self) -> None:
        tree = self._worker.look()
        alive = [process for process in tree if process.alive]
        is_shell = self._worker.language == "shell"  # the worker above it is not the program's
        self._check_shared("processes", len(alive) - is_shell)
        self._worker.latest_use["processes"] = max(0, len(alive) - 1)
        if sum(process.threads for process in tree) > self._task_ceiling:
            self._exceed("processes")

        slack_bytes = min(self._limits["memory_bytes"], self._limits["disk_bytes"]) * _SLACK_SHARE
        await self._worker.hidden_use.look_if_changed(tree, slack_bytes)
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
        self._check("disk_bytes", self.disk_bytes(folder_bytes))

    def disk_bytes(self, folder_bytes: int) -> int:
        hidden_uses = [worker.hidden_use for worker in (self._worker, *self._neighbours())]
        counted_bytes = folder_bytes + sum(each.deleted_bytes for each in hidden_uses)
        estimates = (each.estimated_disk_bytes for each in hidden_uses)
        return max(counted_bytes, *estimates) - self._free_disk_bytes

    async def _memory_bytes(self, alive: list[Process]) -> int:
        held_bytes = self._worker.hidden_use.memory_bytes
        most_bytes = held_bytes + sum(process.resident_bytes for process in alive)
        # Forks share most of their pages, and what is held may be resident too. Counting each page
        # once is slow, so it is done only when it tells.
        if most_bytes <= self.peak_memory_bytes or (len(alive) == 1 and not held_bytes):
            return most_bytes
        if len(alive) > 1:  # in a thread, since with very many maps even one count takes long
            parts = await asyncio.get_running_loop().run_in_executor(
                _COUNTING_THREADS, _proportional, alive
            )
        else:
            parts = [*map(processes.resident, alive)]
        total_bytes = sum(part.total_bytes for part in parts)
        shared_bytes = sum(part.shared_bytes for part in parts)
        return total_bytes + max(0, held_bytes - shared_bytes)

    def _record(self, total_cpu_seconds: float, memory_bytes: int) -> None:
        self.cpu_seconds = max(self.cpu_seconds, total_cpu_seconds - self._earlier_cpu_seconds)
        self.peak_memory_bytes = max(self.peak_memory_bytes, memory_bytes)
        self._check_shared("memory_bytes", memory_bytes)
        self._worker.latest_use["memory_bytes"] = memory_bytes
        self._check("cpu_seconds", self.cpu_seconds)

    def _check_shared(self, limit: str, used: int) -> None:
        """Between steps every interpreter has a meter, and it is the largest one's that objects."""
        others = [each.latest_use[limit] for each in self._neighbours()]
        if not self._is_between_steps or used >= max(others, default=0):
            used += sum(others)
        self._check(limit, used)

    def _check(self, limit: str, used: float) -> None:
        if used > self._limits[limit]:
            self._exceed(limit)


def _proportional(alive: list[Process]) -> list[processes.Resident]:
    return [processes.proportional(process) for process in alive]


def _reported_cpu_seconds(tree: list[Process]) -> float:
    return sum(process.cpu_seconds + process.reaped_cpu_seconds for process in tree)
