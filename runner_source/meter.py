"""What a run has used, as seen from outside it, and which limit that passes."""

from __future__ import annotations

from typing import Any

from runner_source import processes
from runner_source.processes import Process


def task_ceiling(process_limit: int) -> int:
    """Threads and unreaped processes are not `processes`, but they hold process ids too."""
    return max(4096, 8 * process_limit)


class Meter:
    def __init__(self, limits: dict[str, Any]) -> None:
        self.cpu_seconds = 0.0
        self.peak_memory_bytes = 0
        self.exceeded: str | None = None
        """The first limit that was passed."""
        self._limits = limits
        self._cpu_by_pid: dict[int, float] = {}
        self._observed_cpu_seconds = 0.0

    def observe(self, tree: list[Process]) -> None:
        alive = [process for process in tree if process.alive]
        self.check("processes", len(alive))
        if sum(process.threads for process in tree) > task_ceiling(self._limits["processes"]):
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
        reported = sum(process.cpu_seconds + process.reaped_cpu_seconds for process in tree)
        self.record(max(reported, self._observed_cpu_seconds), memory)

    def record(self, cpu_seconds: float, memory_bytes: int) -> None:
        self.cpu_seconds = max(self.cpu_seconds, cpu_seconds)
        self.peak_memory_bytes = max(self.peak_memory_bytes, memory_bytes)
        self.check("memory_bytes", memory_bytes)
        self.check("cpu_seconds", cpu_seconds)

    def check(self, limit: str, used: float) -> None:
        if self.exceeded is None and used > self._limits[limit]:
            self.exceeded = limit
