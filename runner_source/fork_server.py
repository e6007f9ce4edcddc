"""The process that workers are forked from, and that ends their trees.

It never sees a run's data, so no worker inherits any. It adopts orphans, so whatever a dead worker
leaves behind becomes its child. It kills only its own children, whose ids cannot have been reused,
and so works down a tree a generation at a time.

Requests and reports are fixed-size records, each naming a worker by the supervisor's number.
"""

from __future__ import annotations

import gc
import os
import select
import signal
import socket
import struct
import sys
import traceback
from contextlib import suppress

from runner_source import folders, processes
from runner_source.confinement.walls import Walls
from runner_source.worker import lifecycle

FORK, KILL = 1, 2
REQUEST = struct.Struct("qq")
"""Kind and number. `FORK` carries the worker's stdout, stderr, data and control descriptors."""

FORKED, EXITED, GONE = 1, 2, 3
REPORT = struct.Struct("qqqdq")
"""Kind, number, a figure, CPU seconds and peak memory. The figure is the process id (or minus the
error number) for `FORKED`, and the status for `EXITED`. `GONE`: its whole tree has been reaped."""

_MAX_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def folder_of(walls: Walls, number: int) -> str:
    return os.path.join(walls.policy.folder, f"run-{number}")


def start(walls: Walls) -> socket.socket:
    """Fork the server, and return the supervisor's end of its connection."""
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        try:
            ours.close()
            _ForkServer(walls, theirs).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    theirs.close()
    return ours


class _ForkServer:
    def __init__(self, walls: Walls, supervisor: socket.socket) -> None:
        self._walls = walls
        self._supervisor = supervisor
        self._outgoing = bytearray()
        self._living: dict[int, int] = {}  # number to process id
        self._exited: dict[int, int] = {}
        self._wake_reader, self._wake_writer = os.pipe()

    def serve(self) -> None:
        # The host's pipes must close with the supervisor. Stderr stays open until we are done.
        empty = os.open(os.devnull, os.O_RDWR)
        os.dup2(empty, 0)
        os.dup2(empty, 1)
        os.close(empty)
        self._walls.adopt_orphans()
        os.set_blocking(self._wake_writer, False)
        signal.set_wakeup_fd(self._wake_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        gc.freeze()  # or each worker's first collection would copy every page
        try:
            with suppress(ConnectionError):
                while self._step():
                    pass
        finally:
            for number in list(self._living):
                self._kill(number)
            processes.end_children(patience_seconds=3)
            folders.remove(self._walls.policy.folder)

    def _step(self) -> bool:
        connection = self._supervisor.fileno()
        readable, writable, _ = select.select(
            [connection, self._wake_reader],
            [connection] if self._outgoing else [],
            [],
            0.005 if self._exited else None,
        )
        if writable:
            with suppress(BlockingIOError):
                del self._outgoing[: self._supervisor.send(self._outgoing, socket.MSG_DONTWAIT)]
        if connection in readable:
            request, descriptors, _, _ = socket.recv_fds(self._supervisor, REQUEST.size, 4)
            if not request:
                return False
            kind, number = REQUEST.unpack(request)
            if kind == FORK:
                self._fork(number, descriptors)
            else:
                self._kill(number)
        if self._wake_reader in readable:
            os.read(self._wake_reader, 4096)
            self._reap()
        if self._exited:
            self._sweep()
        return True

    def _fork(self, number: int, descriptors: list[int]) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            self._report(FORKED, number, -(error.errno or 1))
        else:
            if pid == 0:
                self._become_worker(number, descriptors)
            self._living[number] = pid
            self._report(FORKED, number, pid)
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_worker(self, number: int, descriptors: list[int]) -> None:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._supervisor.close()
            os.close(self._wake_reader)
            os.close(self._wake_writer)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            lifecycle.live(self._walls, folder_of(self._walls, number), *descriptors)
        except BaseException as error:
            os.write(2, f"the runner lost control of the program: {error!r}\n".encode())
        finally:
            os._exit(1)

    def _kill(self, number: int) -> None:
        if pid := self._living.get(number):
            below = [] if self._walls.adopts_orphans else processes.tree(pid, adopts=False)
            processes.kill([-pid, pid, *(process.pid for process in below)])

    def _reap(self) -> None:
        numbers = {pid: number for number, pid in self._living.items()}
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
                if pid == 0:
                    return
                if pid in numbers:
                    self._exited[numbers[pid]] = self._living.pop(numbers[pid])
                    self._report(
                        EXITED,
                        numbers[pid],
                        os.waitstatus_to_exitcode(status),
                        usage.ru_utime + usage.ru_stime,
                        usage.ru_maxrss * _MAX_RSS_UNIT,
                    )

    def _sweep(self) -> None:
        """Kill what exited workers left behind, and report them gone once there is nothing."""
        if self._walls.adopts_orphans:
            strays = set(processes.children(os.getpid())) - set(self._living.values())
        else:
            trees = (processes.tree(pid, adopts=False) for pid in self._exited.values())
            strays = {process.pid for tree in trees for process in tree if process.alive}
        processes.kill(strays)
        if not strays:
            for number in self._exited:
                self._report(GONE, number)
            self._exited.clear()

    def _report(
        self, kind: int, number: int, figure: int = 0, cpu: float = 0, peak: int = 0
    ) -> None:
        self._outgoing += REPORT.pack(kind, number, figure, cpu, peak)
