"""The process that workers are forked from, and that ends their trees.

It never sees a run's data, so no worker inherits any. It adopts orphans, so whatever a dead worker
leaves behind becomes its child. It signals only processes whose ids cannot have been reused: its
own children, and those of a stopped worker. So it works down a tree a generation at a time.

Orders and reports are fixed-size records, each naming a worker by the supervisor's number.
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
from enum import IntEnum

from runner_source import folders, linux, processes
from runner_source.confinement.walls import Walls
from runner_source.worker import lifecycle, surroundings
from runner_source.worker.contract import Kind


class Order(IntEnum):
    FORK = 1
    """Carries the worker's stdout, stderr, data and control descriptors. The figure is its kind."""
    KILL = 2
    """The figure is 1 if it is small enough for this process to spend time on its memory."""
    INTERRUPT = 3
    PARK = 4
    """Stop the worker where it is, and kill everything beneath it."""
    RESUME = 5


class Report(IntEnum):
    FORKED = 1
    """The figure is the process id, or minus the error number."""
    EXITED = 2
    """The figure is the status."""
    GONE = 3
    """Its whole tree has been reaped."""
    PARKED = 4


ORDER = struct.Struct("qqq")
"""The order, the worker's number and a figure."""
REPORT = struct.Struct("qqqdq")
"""The report, the worker's number, a figure, CPU seconds and peak memory."""

_MAX_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_PREPARED = b"\n"


def start(walls: Walls) -> socket.socket:
    """Fork the server, and return the supervisor's end of its connection once it is prepared."""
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
    if (answer := ours.recv(4096)) != _PREPARED:
        raise surroundings.PreloadError(answer.decode(errors="replace") or "preloading crashed")
    return ours


class _ForkServer:
    def __init__(self, walls: Walls, supervisor: socket.socket) -> None:
        self._walls = walls
        self._supervisor = supervisor
        self._outgoing = bytearray()
        self._living: dict[int, int] = {}  # number to process id
        self._exited: dict[int, int] = {}
        self._stopped: set[int] = set()
        self._parking: set[int] = set()
        self._parked: set[int] = set()
        self._wake_reader, self._wake_writer = os.pipe()

    def serve(self) -> None:
        # The host's pipes must close with the supervisor. Stderr stays open until we are done.
        empty = os.open(os.devnull, os.O_RDWR)
        os.dup2(empty, 0)
        os.dup2(empty, 1)
        os.close(empty)
        self._walls.adopt_orphans()
        try:
            surroundings.prepare(self._walls.policy)
        except surroundings.PreloadError as error:
            self._supervisor.sendall(str(error).encode(errors="replace"))
            return
        os.set_blocking(self._wake_writer, False)
        signal.set_wakeup_fd(self._wake_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        gc.freeze()  # or each worker's first collection would copy every page
        try:
            with suppress(ConnectionError):
                self._supervisor.sendall(_PREPARED)
                while self._step():
                    pass
        finally:
            for number in self._living:
                self._obey(Order.KILL, number)
            processes.end_children(patience_seconds=3)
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
            0.002 if self._exited or self._parking else None,
        )
        if self._wake_reader in readable:
            os.read(self._wake_reader, 4096)
            self._reap()
        if connection in readable:
            record, descriptors, _, _ = socket.recv_fds(self._supervisor, ORDER.size, 4)
            if not record:
                return False
            order, number, figure = ORDER.unpack(record)
            if order == Order.FORK:
                self._fork(number, Kind(figure), descriptors)
            elif number in self._living:
                self._obey(order, number, figure)
        if self._exited:
            self._sweep()
        for number in self._parking & self._stopped:
            self._clear_beneath(number)
        return True

    def _fork(self, number: int, kind: Kind, descriptors: list[int]) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            self._report(Report.FORKED, number, -(error.errno or 1))
        else:
            if pid == 0:
                self._become_worker(number, kind, descriptors)
            self._living[number] = pid
            self._report(Report.FORKED, number, pid)
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_worker(self, number: int, kind: Kind, descriptors: list[int]) -> None:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._supervisor.close()
            os.close(self._wake_reader)
            os.close(self._wake_writer)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            lifecycle.live(self._walls, kind, number, descriptors)
        except BaseException as error:
            os.write(2, f"the runner lost control of the program: {error!r}\n".encode())
        finally:
            os._exit(1)

    def _obey(self, order: int, number: int, figure: int = 0) -> None:
        pid = self._living[number]
        if order == Order.KILL:
            below = [] if self._walls.adopts_orphans else processes.tree(pid, adopts=False)
            if figure:
                with suppress(OSError):
                    linux.kill_and_help(pid)
            processes.kill([-pid, pid, *(process.pid for process in below)])
        elif order == Order.INTERRUPT:
            processes.kill([-pid], signal.SIGINT)
        elif order == Order.PARK:
            self._parking.add(number)
            processes.kill([pid], signal.SIGSTOP)
        else:
            self._parked.discard(number)
            self._stopped.discard(number)
            processes.kill([pid], signal.SIGCONT)

    def _reap(self) -> None:
        numbers = {pid: number for number, pid in self._living.items()}
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
                if pid == 0:
                    return
                if (number := numbers.get(pid)) is None:
                    continue
                if os.WIFSTOPPED(status):
                    self._stopped.add(number)
                    continue
                self._stopped.discard(number)
                if not os.WIFCONTINUED(status):
                    self._exited[number] = self._living.pop(number)
                    self._parking.discard(number)
                    self._parked.discard(number)
                    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _MAX_RSS_UNIT
                    self._report(
                        Report.EXITED, number, os.waitstatus_to_exitcode(status), cpu, peak
                    )
                elif number in self._parked:  # it woke itself, and nothing watches it now
                    self._obey(Order.KILL, number)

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
                self._report(Report.GONE, number)
            self._exited.clear()

    def _clear_beneath(self, number: int) -> None:
        pid, adopts = self._living[number], self._walls.adopts_orphans
        below = processes.tree(pid, adopts=adopts)[1:]
        alive = [process for process in below if process.alive]
        processes.kill(process.pid for process in alive if process.parent == pid or not adopts)
        # A child that died during that look may have handed the worker children that it missed.
        seen = {process.pid for process in below}
        if not alive and (not adopts or seen.issuperset(processes.children(pid))):
            self._parking.remove(number)
            self._parked.add(number)
            self._report(Report.PARKED, number)

    def _report(
        self, report: Report, number: int, figure: int = 0, cpu: float = 0, peak: int = 0
    ) -> None:
        self._outgoing += REPORT.pack(report, number, figure, cpu, peak)
