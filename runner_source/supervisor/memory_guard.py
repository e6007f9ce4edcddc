"""Ends the run or session that holds the most, before the sandbox as a whole runs out of memory.

Left to the kernel, that can end everything: Kubernetes has one kill for want of memory take the
whole container. So a reserve is kept free, and the sandbox is looked at more often the nearer it
is to that. Nothing is looked at while nothing can grow.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NamedTuple

from remote_runtime.protocol import events
from remote_runtime.protocol.state import SupervisorState
from remote_runtime.protocol.supervisor_side import SupervisorCore
from runner_source import machine
from runner_source.supervisor.run import Run
from runner_source.supervisor.run_folder import RunFolder
from runner_source.supervisor.workers import Worker, WorkerState
from runner_source.supervisor.workspace import Workspace

_MOST_RESERVE_BYTES = 256 * 2**20
_FASTEST_BYTES_A_SECOND = 8 * 2**30
"""About what four processors can fill."""
_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS = 0.002, 0.25


def reserve_bytes(ceiling_bytes: int) -> int:
    """What is kept free, for programs to grow into between a look and the kill that follows it."""
    return min(ceiling_bytes // 8, _MOST_RESERVE_BYTES)


class _Holder(NamedTuple):
    """A run that is in no session, or a session with the step that it has going, if any."""

    folder: RunFolder
    workers: list[Worker]
    run: Run | None
    workspace: Workspace | None


class MemoryGuard:
    """`stated_bytes` is the provider's ceiling. `ceiling_bytes` is lower on a smaller machine."""

    def __init__(
        self,
        stated_bytes: int,
        ceiling_bytes: int,
        core: SupervisorCore,
        sessions: Mapping[int | None, Workspace],
        start_task: Callable[[Coroutine[Any, Any, object]], None],
    ) -> None:
        self._stated_bytes = stated_bytes
        self._ceiling_bytes = ceiling_bytes
        self._core = core
        self._sessions = sessions
        self._start_task = start_task
        self._usual_threshold_bytes = ceiling_bytes - reserve_bytes(ceiling_bytes)
        self._threshold_bytes = self._usual_threshold_bytes
        """Something is ended when the sandbox holds more than this."""
        self._ending: dict[RunFolder, _Holder] = {}
        """Those that have been ended, and whose memory may not be free yet."""
        self._removing: set[RunFolder] = set()
        self._pause_seconds = _LEAST_PAUSE_SECONDS
        self._next_look: asyncio.TimerHandle | None = None

    def watch(self) -> None:
        """Call when work arrives. It sets a timer at most, so a quick run pays for no look."""
        if self._next_look is None:
            self._next_look = asyncio.get_running_loop().call_later(self._pause_seconds, self._look)

    def _look(self) -> None:
        self._next_look = None
        self._ending = {key: each for key, each in self._ending.items() if not self._is_freed(each)}
        if not self._ending:
            self._threshold_bytes = self._usual_threshold_bytes
        held = machine.held_memory(self._stated_bytes)
        if held is None:
            self._pause_seconds = _MOST_PAUSE_SECONDS
            return
        if held.total_bytes > self._threshold_bytes:
            self._end_largest(held)
        seconds = (self._threshold_bytes - held.total_bytes) / _FASTEST_BYTES_A_SECOND
        self._pause_seconds = min(max(seconds, _LEAST_PAUSE_SECONDS), _MOST_PAUSE_SECONDS)
        has_jobs = any(each.background and each.interpreters for each in self._sessions.values())
        if self._core.runs or self._core.requests or has_jobs:
            self.watch()

    def _holders(self) -> list[_Holder]:
        runs = {run.worker.folder: run for run in self._core.runs.values() if isinstance(run, Run)}
        sessions = [
            _Holder(each.folder, [*each.interpreters.values()], runs.pop(each.folder, None), each)
            for each in self._sessions.values()
            if not each.is_closed
        ]
        alone = [_Holder(folder, [run.worker], run, None) for folder, run in runs.items()]
        return [holder for holder in (*sessions, *alone) if holder.folder not in self._ending]

    def _end_largest(self, held: machine.HeldMemory) -> None:
        sizes = [(*_measure(holder, held), holder) for holder in self._holders()]
        if not sizes:
            return
        process_bytes, file_bytes, holder = max(sizes, key=lambda size: size[0] + size[1])
        # If it is the files that hold the memory, ending the processes would free little.
        loses_files = file_bytes > process_bytes
        if holder.run is not None:
            holder.run.loses_files = loses_files
            holder.run.exceed(events.LARGEST_IN_SANDBOX)
        elif holder.workspace is not None:
            holder.workspace.was_largest = True
            if loses_files:
                holder.workspace.is_closed = True
                self._removing.add(holder.folder)
                self._start_task(self._remove_files(holder.workspace))
        for worker in holder.workers:
            worker.kill_at_once()
        # Freeing memory takes a while. Meanwhile another is ended only if the use goes on rising.
        self._threshold_bytes = (held.total_bytes + self._ceiling_bytes) // 2
        self._ending[holder.folder] = holder

    async def _remove_files(self, workspace: Workspace) -> None:
        is_quiet = await workspace.end_processes()
        await workspace.folder.remove(is_quiet=is_quiet)
        self._removing.remove(workspace.folder)

    def _is_freed(self, holder: _Holder) -> bool:
        has_ended = holder.run is None or holder.run.state is SupervisorState.ENDED
        is_gone = all(worker.state is WorkerState.GONE for worker in holder.workers)
        return has_ended and is_gone and holder.folder not in self._removing


def _measure(holder: _Holder, held: machine.HeldMemory) -> tuple[int, int]:
    """The memory in its processes, and in its files. Those hold some only on a tmpfs."""
    file_bytes = min(holder.folder.estimate_bytes(), held.shared_bytes)
    return sum(worker.estimate_memory_bytes() for worker in holder.workers), file_bytes
