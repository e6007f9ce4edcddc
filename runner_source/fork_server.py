"""The process that workers are forked from, and that ends their trees.

It never sees a run's data, so no worker inherits any. It adopts orphans, so whatever a dead worker
leaves behind becomes its child. It kills only its own children, whose ids cannot have been reused,
so it works down a tree a generation at a time.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds slow conversions to enums.
import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from runner_source import folders, processes
from runner_source.confinement import cgroup, loopback
from runner_source.confinement.walls import Walls
from runner_source.fork_orders import NOTICE, ORDER, PREPARED, Notice, NoticeKind, Order, OrderKind
from runner_source.worker import lifecycle, startup

_MAX_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ForkServer:
    def __init__(self, walls: Walls, supervisor: socket.socket) -> None:
        self._walls = walls.guarding(os.getpid(), os.getppid(), os.getpgrp())
        if walls.seccomp:
            self._walls.filter()  # built once, here, for every worker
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
        gc.freeze()  # so that no collection has to go over the runner's modules
        gc.enable()  # before preloading, or its garbage would be frozen into every worker
        try:
            startup.prepare(self._walls.policy)
        except startup.PreloadError as error:
            self._supervisor.sendall(str(error).encode(errors="replace"))
            return
        os.set_blocking(self._wake_writer, False)
        signal.set_wakeup_fd(self._wake_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        gc.freeze()  # or each worker's first collection would copy every page
        try:
            with suppress(ConnectionError):
                self._supervisor.sendall(PREPARED)
                while self._step():
                    pass
        finally:
            for pid in self._living.values():
                self._kill(pid)
            processes.end_children(patience_seconds=3)
            cgroup.remove_all(self._walls.policy.cgroup)
            folders.remove(self._walls.policy.folder)

    def _step(self) -> bool:
        connection = self._supervisor.fileno()
        if self._outgoing:
            with suppress(BlockingIOError):
                del self._outgoing[: self._supervisor.send(self._outgoing, socket.MSG_DONTWAIT)]
        readable, _, _ = select.select(
            [connection, self._wake_reader],
            [connection] if self._outgoing else [],
            [],
            0.002 if self._exited else None,
        )
        if self._wake_reader in readable:
            os.read(self._wake_reader, 4096)
            self._reap()
        if connection in readable:
            record, descriptors, _, _ = socket.recv_fds(self._supervisor, ORDER.size, 6)
            if not record:
                return False
            order = Order(*ORDER.unpack(record))
            if order.kind == OrderKind.FORK:
                self._fork(order, descriptors)
            elif order.kind == OrderKind.MAKE_SOCKETS:
                _make_sockets(descriptors)
            elif order.worker in self._living:
                self._kill(self._living[order.worker])
        if self._exited:
            self._sweep()
        return True

    def _fork(self, order: Order, descriptors: list[int]) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            self._tell(Notice(NoticeKind.NOT_FORKED, order.worker, status=error.errno or 1))
        else:
            if pid == 0:
                self._become_worker(order, descriptors)
            self._living[order.worker] = pid
            self._tell(Notice(NoticeKind.FORKED, order.worker, pid))
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_worker(self, order: Order, descriptors: list[int]) -> None:
        try:
            signal.set_wakeup_fd(-1)
            _signal.signal(signal.SIGCHLD, _signal.SIG_DFL)
            self._supervisor.close()
            os.close(self._wake_reader)
            os.close(self._wake_writer)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            lifecycle.live(self._walls, order, descriptors)
        except BaseException as error:
            os.write(2, f"the runner lost control of the program: {error!r}\n".encode())
        finally:
            os._exit(1)

    def _kill(self, pid: int) -> None:
        below = [] if self._walls.adopts_orphans else processes.tree(pid, adopts=False)
        processes.kill([-pid, pid, *(process.pid for process in below)])

    def _reap(self) -> None:
        numbers = {pid: number for number, pid in self._living.items()}
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
                if pid == 0:
                    return
                if (number := numbers.get(pid)) is None:
                    continue
                if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    self._tell(Notice(NoticeKind.STOPPED_OR_CONTINUED, number))
                    continue
                self._exited[number] = self._living.pop(number)
                status = os.waitstatus_to_exitcode(status)
                used = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _MAX_RSS_UNIT
                self._tell(Notice(NoticeKind.EXITED, number, pid, status, *used))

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
                self._tell(Notice(NoticeKind.GONE, number))
            self._exited.clear()

    def _tell(self, notice: Notice) -> None:
        self._outgoing += NOTICE.pack(*notice)


def _make_sockets(descriptors: list[int]) -> None:
    """In a child, since a process can never leave a user namespace that it has joined."""
    with suppress(OSError):  # The supervisor then gets no sockets.
        if (pid := os.fork()) == 0:
            try:
                loopback.send_sockets(descriptors[0], descriptors[1:])
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
    for descriptor in descriptors:
        os.close(descriptor)
