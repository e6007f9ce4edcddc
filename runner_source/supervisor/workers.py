"""The supervisor's handle on one worker: its processes, and what it says of itself."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING

from remote_runtime.protocol.supervisor_side import SupervisedRun
from remote_runtime.waiter import Waiter
from runner_source import processes
from runner_source.confinement.broker import Broker
from runner_source.confinement.walls import Walls
from runner_source.fork_orders import Notice, NoticeKind, Order, OrderKind
from runner_source.supervisor.hidden_use import HiddenUse
from runner_source.supervisor.parking import Parking
from runner_source.supervisor.pipes import Pipes
from runner_source.supervisor.run_folder import RunFolder
from runner_source.supervisor.selector import READ, selector
from runner_source.worker import contract
from runner_source.worker.contract import Kind

if TYPE_CHECKING:
    from runner_source.supervisor.relay import Relay

_NEW_PROCESSES_SECONDS = 1
_KILL_SECONDS = 4
_SMALL_BYTES = 128 * 2**20


class WorkerState(Enum):
    STARTING = auto()
    READY = auto()
    """It has confined itself."""
    EXITED = auto()
    GONE = auto()
    """Its whole tree has been reaped."""


class Worker:
    """One worker, from before its fork. It tells the run that it is assigned to what it does."""

    def __init__(
        self,
        number: int,
        kind: Kind,
        folder: RunFolder | None,
        namespaces: Sequence[int],
        walls: Walls,
        server: socket.socket,
        relay: Relay | None,
    ) -> None:
        self.kind = kind
        self.relay = relay
        self.language = "python"
        self.namespaces: list[int] = []
        """Handles on the network that it has made for its session."""
        self.broker: Broker | None = None
        self.earlier_jobs: set[int] = set()
        """The processes that it had when its step began, which that step's ending must spare."""
        self.latest_use = {"memory_bytes": 0, "processes": 0}
        """What it adds, by its last look, to the use of its session's other interpreters."""
        self.state = WorkerState.STARTING
        self.waiter = Waiter()
        self.on_sync: Callable[[], object] = lambda: None
        self.parking = Parking(self)
        self.last_tree: list[processes.Process] = []
        self.pid = 0
        """The interpreter's."""
        self.top_pid = 0
        """That of the fork server's child: the interpreter, or else its reaper."""
        self.status: int | None = None
        self.cpu_seconds = 0.0
        self.peak_memory_bytes = 0
        self.cgroup = walls.cgroup_of(number)
        self._number = number
        self._adopts_orphans = walls.adopts_orphans
        self._server = server
        self._run: SupervisedRun | None = None
        self._refusal: tuple[str, bool] | None = None  # the reason, and whether spawning failed
        self._is_closed = self._has_run = False
        self._lone_process: processes.LoneProcess | None = None
        self.pipes = Pipes()
        with self.pipes.handing_over() as descriptors:
            self.folder = folder or RunFolder(walls, number)
            order = Order(
                OrderKind.FORK, number, self.folder.number, self.folder.work_number, *kind
            )
            order.send(server, [*descriptors, *namespaces])
        self.hidden_use = HiddenUse(walls, self.folder.path)

    @property
    def is_ready(self) -> bool:
        return self.state is WorkerState.READY

    @property
    def has_exited(self) -> bool:
        return self.state in (WorkerState.EXITED, WorkerState.GONE)

    @property
    def was_alone(self) -> bool:
        """At the last look, the interpreter had no other process with it."""
        return len(self.last_tree) == 1 + self.kind.has_reaper

    def is_dead(self) -> bool:
        """Asks the kernel, since the fork server's notice of an exit may still be on its way."""
        return self.has_exited or self.pipes.has_hung_up()

    def assign(self, run: SupervisedRun | None) -> None:
        self._run = run
        if run is not None and self.state is WorkerState.STARTING:
            self.pipes.send_empty_record()  # so that it skips its warm-up
        self._tell_run_of_exit()

    def look(self) -> list[processes.Process]:
        """A reaper is listed as if it had exited, since only its children's CPU time counts."""
        if self._lone_process is None and len(self.last_tree) == 1 and not self._is_closed:
            self._lone_process = processes.LoneProcess(self.top_pid, adopts=self._adopts_orphans)
        alone = self._lone_process.look() if self._lone_process else None
        self.last_tree = alone or processes.tree(self.top_pid, adopts=self._adopts_orphans)
        if self.kind.has_reaper and self.last_tree:
            self.last_tree[0] = self.last_tree[0]._replace(alive=False, threads=0)
        return self.last_tree

    def forget_use_by_children(self) -> None:
        """They have been ended. Any that are left will be counted at its next look."""
        own_bytes = sum(each.resident_bytes for each in self.last_tree if each.pid == self.pid)
        own_bytes += self.hidden_use.memory_bytes
        memory_bytes = min(self.latest_use["memory_bytes"], own_bytes)
        self.latest_use = {"memory_bytes": memory_bytes, "processes": 0}

    def estimate_memory_bytes(self) -> int:
        """What its tree holds now. Only its meter has time to count the pages that forks share."""
        if not self.is_ready:
            return 0
        own = self.own_processes()
        largest_bytes = max((process.resident_bytes for process in own), default=0)
        unseen_bytes = self.hidden_use.memory_bytes + self.hidden_use.deleted_bytes
        metered_bytes = self.latest_use["memory_bytes"] if len(own) > 1 else 0
        return max(largest_bytes + unseen_bytes, metered_bytes)

    def own_processes(self) -> list[processes.Process]:
        return processes.tree(self.top_pid, adopts=self._adopts_orphans)[self.kind.has_reaper :]

    # Its process. Only forking and killing go through the fork server, so a step never does.

    def interrupt(self) -> None:
        targets = [self.pid, *self._new_processes()] if self.earlier_jobs else [-self.pid]
        processes.kill(targets, signal.SIGINT)

    async def end_new_processes(self) -> None:
        """If they will not end, kill it too."""
        deadline = time.monotonic() + _NEW_PROCESSES_SECONDS
        while pids := self._new_processes():
            processes.kill(pids)
            if time.monotonic() > deadline:
                await self.kill()
                return
            await asyncio.sleep(0.002)

    def _new_processes(self) -> list[int]:
        new = processes.apart_from(self.earlier_jobs, self.own_processes())
        return [process.pid for process in new if process.alive and process.pid != self.pid]

    def clear_beneath(self) -> bool:
        """Kill the children of an interpreter that is stopped. Return whether none is left."""
        return processes.clear_beneath(self.pid, self.top_pid, adopts=self._adopts_orphans)

    async def kill(self) -> bool:
        """Return whether its whole tree is confirmed gone."""
        if self._adopts_orphans and self.is_ready and self.pid == self.top_pid and self.was_alone:
            processes.kill([self.pid])  # the fork server will still end whatever that leaves
        else:
            self.order_kill()
        return await self.waiter.until(lambda: self.state is WorkerState.GONE, _KILL_SECONDS)

    def kill_at_once(self) -> None:
        """Stop it from growing, without waiting for the fork server to get the processor."""
        if self.is_ready:
            processes.kill([self.pid])
        self.order_kill()

    def kill_if_alone(self, worker_pids: set[int]) -> bool:
        """Kill a small worker that has no children. Return whether nothing of it can still run.

        There is then no need to wait while the kernel frees its memory, which is most of its death.
        """
        is_alone = self._adopts_orphans and self.is_ready and self.was_alone
        # While a fork is under way, its worker could not be told from a stray child of this one.
        usage = processes.lifetime_usage(self.pid) if is_alone and all(worker_pids) else None
        if usage is None or usage[1] > _SMALL_BYTES:
            return False
        self.cpu_seconds, self.peak_memory_bytes = usage
        processes.kill([self.pid])
        # It can fork no more. Any child that it made since the last look is either still its own,
        # or has passed to the fork server.
        if processes.children(self.pid):
            return False
        siblings = processes.children(self.last_tree[0].parent)
        return self.pid in siblings and worker_pids.issuperset(siblings)

    async def discard(self) -> bool:
        """Kill a spare, and remove its folder."""
        self.close()
        is_gone = await self.kill()
        await self.folder.remove(is_quiet=is_gone)
        return is_gone

    def close(self) -> None:
        self._is_closed = True
        if self.relay is not None:
            self.relay.end_streams()
        if self._lone_process is not None:
            self._lone_process.close()
        self.hidden_use.close()
        self.pipes.close()
        self._remove_cgroup()

    def _remove_cgroup(self) -> None:
        """Not before it is closed, because its run may still ask the cgroup why it died."""
        if self.cgroup is not None and self._is_closed and self.state is WorkerState.GONE:
            self.cgroup.remove()

    def receive_notice(self, notice: Notice) -> None:
        if notice.kind == NoticeKind.FORKED:
            self.pid = self.top_pid = notice.pid
            if not self._is_closed:
                selector().watch(self.pipes.control, READ, self._read_control)
        elif notice.kind == NoticeKind.NOT_FORKED:
            self.state, self._refusal = WorkerState.GONE, (os.strerror(notice.status), True)
        elif notice.kind == NoticeKind.STOPPED_OR_CONTINUED:
            self.parking.kill_if_woken()
        elif notice.kind == NoticeKind.EXITED:
            if not self._is_closed:
                self._read_control()  # what it wrote last may not have been read yet
            self.state, self.status = WorkerState.EXITED, notice.status
            self.cpu_seconds, self.peak_memory_bytes = notice.cpu_seconds, notice.peak_memory_bytes
        elif notice.kind == NoticeKind.GONE:
            self.state = WorkerState.GONE
            self._remove_cgroup()
        self._tell_run_of_exit()
        self.waiter.notify()

    def order_kill(self) -> None:
        if not self.has_exited:
            Order(OrderKind.KILL, self._number).send(self._server)

    def _tell_run_of_exit(self) -> None:
        if self._run is not None and self.has_exited:
            reason = f"it exited with status {self.status}"
            if self._has_run:
                reason = "the session's process died while it was idle"
            reason, is_spawn_failure = self._refusal or (reason, True)
            self._run.reject(reason, is_spawn_failure=is_spawn_failure)
            self._run.program_over()

    def _read_control(self) -> None:
        received, handles = self.pipes.read_control(with_handles=self.state is WorkerState.STARTING)
        if len(handles) >= 2:
            handles, self.namespaces = handles[:-2], handles[-2:]
        for listener in handles:
            relay = self.relay.answer if self.relay else None
            broker = self.broker = Broker(
                listener, self.own_processes, self.folder.path, self.hidden_use, relay
            )
            self.hidden_use.note_broker()
            selector().watch(listener, READ, partial(_answer_referral, broker))
        self._act_on_control(received)
        self.waiter.notify()

    def _act_on_control(self, received: bytes) -> None:
        if self.state is WorkerState.STARTING and received.startswith(contract.READY):
            self.state, received = WorkerState.READY, received[1:]
            if self.kind.has_reaper:
                self.pid = next(iter(processes.children(self.top_pid)), self.pid)
            if self.kind.node_heap_mib:
                self.pipes.send_empty_record()
        # Once a program has run, it could have forged these.
        if received.startswith((contract.FAILED, contract.UNAVAILABLE)) and not self._has_run:
            reason = received[1:].decode(errors="replace")
            self._refusal = (reason, received.startswith(contract.FAILED))
            return
        if contract.STOPPED_OR_CONTINUED in received:
            self.parking.kill_if_woken()
        if self._run is not None:
            if contract.STARTED in received:
                self._has_run = True
                self._run.program_started()
            if contract.DONE in received and self._run.has_started:
                self._run.program_over()
            if contract.SYNC in received:
                self.on_sync()


def _answer_referral(broker: Broker) -> None:
    if not broker.answer():
        selector().ignore(broker.listener)
