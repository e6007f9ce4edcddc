"""The supervisor's handles on workers, and its stock of spares."""

from __future__ import annotations

import asyncio
import os
import socket
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress

from runner_source import fork_server
from runner_source.confinement.broker import Broker
from runner_source.confinement.walls import Walls
from runner_source.worker import lifecycle

_SPARES = 2


class Worker:
    """One worker, from before its fork. `on_change` is called when one of its fields changes."""

    def __init__(self, number: int, walls: Walls, request: Callable[..., None]) -> None:
        self.folder = fork_server.folder_of(walls, number)
        self.on_change: Callable[[], object] = lambda: None
        self.pid = 0
        self.started = self.done = self.gone = False
        self.status: int | None = None
        self.cpu_seconds = 0.0
        self.peak_memory_bytes = 0
        self.spawn_error: str | None = None
        self._number = number
        self._request = request
        self._ready = self._closed = False
        self._loop = asyncio.get_running_loop()
        with ExitStack() as ours, ExitStack() as theirs:
            pairs = []
            for make in (os.pipe, os.pipe, _socket_pair, _socket_pair):
                near, far = make()
                ours.callback(self._release, near)
                theirs.callback(os.close, far)
                os.set_blocking(near, False)
                pairs.append((near, far))
            os.mkdir(self.folder, 0o700)
            request(fork_server.FORK, number, [far for _, far in pairs])
            self._descriptors = ours.pop_all()
        self.stdout, self.stderr, self.data, self._control = (near for near, _ in pairs)

    def kill(self) -> None:
        self._request(fork_server.KILL, self._number)

    def close(self) -> None:
        self._closed = True
        self._descriptors.close()

    def receive_report(self, kind: int, figure: int, cpu_seconds: float, peak_bytes: int) -> None:
        if kind == fork_server.FORKED and figure > 0:
            self.pid = figure
            if not self._closed:
                self._loop.add_reader(self._control, self._read_control)
        elif kind == fork_server.FORKED:
            self.spawn_error, self.gone = os.strerror(-figure), True
        elif kind == fork_server.EXITED:
            self.status, self.cpu_seconds, self.peak_memory_bytes = figure, cpu_seconds, peak_bytes
        else:
            self.gone = True
        self.on_change()

    def _read_control(self) -> None:
        connection = socket.socket(fileno=self._control)
        try:
            said, listeners, _, _ = socket.recv_fds(connection, 1024, 0 if self._ready else 1)
        except BlockingIOError:
            return
        except OSError:
            said, listeners = b"", []
        finally:
            connection.detach()
        if said.startswith(lifecycle.FAILED) and not self._ready:
            self.spawn_error = said[1:].decode(errors="replace")
        else:
            self._ready = True
            self.started = self.started or lifecycle.STARTED in said
            self.done = lifecycle.DONE in said
        for listener in listeners:
            self._descriptors.callback(self._release, listener)
            self._loop.add_reader(listener, self._answer, Broker(listener, self.pid, self.folder))
        if self.done or not said:
            self._loop.remove_reader(self._control)
        self.on_change()

    def _answer(self, broker: Broker) -> None:
        if not broker.answer():
            self._loop.remove_reader(broker.listener)

    def _release(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        self._loop.remove_writer(descriptor)
        os.close(descriptor)


class Workers:
    """Hands out workers, which are forked and confined ahead of need."""

    def __init__(self, walls: Walls, server: socket.socket, on_lost: Callable[[], None]) -> None:
        self._walls = walls
        self._server = server
        self._on_lost = on_lost
        self._reports = bytearray()
        self._last_number = 0
        self._by_number: dict[int, Worker] = {}
        self._spares: deque[Worker] = deque()
        asyncio.get_running_loop().add_reader(server, self._read_reports)

    def take(self) -> Worker:
        while self._spares:
            spare = self._spares.popleft()
            if spare.status is None and not spare.gone:
                return spare
            spare.close()
        return self._fork()

    def restock(self) -> None:
        with suppress(OSError):  # `take` will meet the same fault, and it has a run to tell
            while len(self._spares) < _SPARES:
                self._spares.append(self._fork())

    def _fork(self) -> Worker:
        self._last_number += 1
        worker = Worker(self._last_number, self._walls, self._request)
        self._by_number[self._last_number] = worker
        return worker

    def _request(self, kind: int, number: int, descriptors: list[int] | None = None) -> None:
        # This may block, but only briefly: the fork server itself never blocks.
        record = fork_server.REQUEST.pack(kind, number)
        with suppress(ConnectionError):  # `_read_reports` sees the loss
            if descriptors:
                socket.send_fds(self._server, [record], descriptors)
            else:
                self._server.sendall(record)

    def _read_reports(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._server.recv(65536)
        if not data:
            asyncio.get_running_loop().remove_reader(self._server)
            self._on_lost()
        self._reports += data
        whole = len(self._reports) - len(self._reports) % fork_server.REPORT.size
        for kind, number, *figures in fork_server.REPORT.iter_unpack(self._reports[:whole]):
            self._by_number[number].receive_report(kind, *figures)
            if self._by_number[number].gone:
                del self._by_number[number]
        del self._reports[:whole]


def _socket_pair() -> tuple[int, int]:
    near, far = socket.socketpair()
    return near.detach(), far.detach()
