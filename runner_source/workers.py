"""The supervisor's handles on workers, and its stock of spares."""

from __future__ import annotations

import asyncio
import os
import select
import socket
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from runner_source import folders, fork_server
from runner_source.confinement.broker import Broker
from runner_source.confinement.walls import Walls
from runner_source.exchange import Exchange
from runner_source.fork_server import Order, Report
from runner_source.worker import contract
from runner_source.worker.contract import Kind

_SPARES = 2
_RESTOCK_SECONDS = 0.001
_PYTHON = Kind()


class Worker:
    """One worker, from before its fork. `on_change` is called when one of its fields changes."""

    def __init__(self, number: int, kind: Kind, walls: Walls, send: Callable[..., None]) -> None:
        self.kind = kind
        self.folder = walls.policy.run_folder(number)
        self.on_change: Callable[[], object] = lambda: None
        self.on_sync: Callable[[], object] = lambda: None
        self.on_output: Callable[[int], object] | None = None
        """Is given whichever of `stdout`, `stderr` and `data` has something to be read."""
        self.unread = bytearray()
        """Records that it has yet to take. A run that ends leaves them, so that none is cut."""
        self.pid = 0
        self.ready = self.started = self.done = self.parked = self.gone = False
        self.status: int | None = None
        self.cpu_seconds = 0.0
        self.peak_memory_bytes = 0
        self.refusal: dict[str, str] = {}
        """Why it could not start, as fields of END."""
        self._number = number
        self._send = send
        self._closed = self._has_run = False
        self._heard: set[int] = set()
        self._loop = asyncio.get_running_loop()
        work = os.path.join(self.folder, contract.work_folder_name(number))
        self.exchange = Exchange(work)
        with ExitStack() as ours, ExitStack() as theirs:
            pairs = []
            for make in (os.pipe, os.pipe, _socket_pair, _socket_pair):
                near, far = make()
                ours.callback(self._release, near)
                theirs.callback(os.close, far)
                os.set_blocking(near, False)
                pairs.append((near, far))
            os.mkdir(self.folder, 0o700)
            os.mkdir(work)
            send(Order.FORK, number, kind.node_heap_mib, [far for _, far in pairs])
            self._descriptors = ours.pop_all()
        self.stdout, self.stderr, self.data, self.control = (near for near, _ in pairs)
        self._outputs = select.poll()
        for descriptor in (self.stdout, self.stderr, self.data):
            self._outputs.register(descriptor, select.POLLIN)
        self.listen([self.stdout, self.stderr, self.data])

    @property
    def has_exited(self) -> bool:
        return self.status is not None or self.gone

    def is_dead(self) -> bool:
        """Asks the kernel, since the fork server's report of an exit may still be on its way."""
        poll = select.poll()
        poll.register(self.control, 0)  # a hang-up is reported unasked
        return self.has_exited or bool(poll.poll(0))

    def listen(self, outputs: Iterable[int]) -> None:
        """This lasts from run to run, and starts before the first, to be no run's cost."""
        for descriptor in outputs:
            if descriptor not in self._heard:
                self._heard.add(descriptor)
                self._loop.add_reader(descriptor, self._offer, descriptor)

    def ignore(self, outputs: Iterable[int]) -> None:
        for descriptor in outputs:
            self._heard.discard(descriptor)
            self._loop.remove_reader(descriptor)

    def waiting_output(self) -> list[int]:
        return [descriptor for descriptor, _ in self._outputs.poll(0)]

    def order(self, order: Order, figure: int = 0) -> None:
        self._send(order, self._number, figure)

    def close(self) -> None:
        self._closed = True
        self._descriptors.close()

    def receive_report(self, kind: int, figure: int, cpu_seconds: float, peak_bytes: int) -> None:
        if kind == Report.FORKED and figure > 0:
            self.pid = figure
            if not self._closed:
                self._loop.add_reader(self.control, self._read_control)
        elif kind == Report.FORKED:
            self.refusal, self.gone = {"spawn_error": os.strerror(-figure)}, True
        elif kind == Report.PARKED:
            self.parked = True
        elif kind == Report.EXITED:
            if not self._closed:
                self._read_control()  # its last words, which may not have been read yet
            self.status, self.cpu_seconds, self.peak_memory_bytes = figure, cpu_seconds, peak_bytes
        else:
            self.gone = True
        self.on_change()

    def _offer(self, descriptor: int) -> None:
        if self.on_output is None:  # it stays in the pipe until there is a run
            self.ignore([descriptor])
        else:
            self.on_output(descriptor)

    def _read_control(self) -> None:
        try:
            said, listeners = (
                (os.read(self.control, 1024), []) if self.ready else self._first_words()
            )
        except BlockingIOError:
            return
        except OSError:
            said, listeners = b"", []
        if not said:
            self._loop.remove_reader(self.control)
        for listener in listeners:
            self._descriptors.callback(self._release, listener)
            self._loop.add_reader(listener, self._answer, Broker(listener, self.pid, self.folder))
        self._hear(said)
        self.on_change()

    def _first_words(self) -> tuple[bytes, list[int]]:
        connection = socket.socket(fileno=self.control)
        try:
            return socket.recv_fds(connection, 1024, 1)[:2]
        finally:
            connection.detach()

    def _hear(self, said: bytes) -> None:
        if said.startswith(contract.READY):
            if self.kind.node_heap_mib and not self.ready:
                with suppress(OSError):
                    os.write(self.control, contract.EMPTY_RECORD)
            self.ready, said = True, said[1:]
        field = {contract.FAILED: "spawn_error", contract.UNAVAILABLE: "setup_error"}.get(said[:1])
        if field is not None and not self._has_run:  # once a program has run, it could be lying
            self.refusal = {field: said[1:].decode(errors="replace")}
            return
        if contract.STARTED in said:
            self.started = self._has_run = True
        self.done = self.done or contract.DONE in said
        if contract.SYNC in said:
            self.on_sync()

    def _answer(self, broker: Broker) -> None:
        if not broker.answer():
            self._loop.remove_reader(broker.listener)

    def _release(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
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
        self._spares: list[Worker] = []
        self._node_kind: Kind | None = None
        self._restocking: asyncio.TimerHandle | None = None
        asyncio.get_running_loop().add_reader(server, self._read_reports)

    def take(self, kind: Kind) -> Worker:
        if kind != _PYTHON:
            self._node_kind = kind  # the next Node run will most likely have the same limit
        for spare in list(self._spares):
            if spare.is_dead() or spare.kind not in (_PYTHON, self._node_kind):
                self._spares.remove(spare)
                self._discard(spare)
        for spare in self._spares:
            if spare.kind == kind:
                self._spares.remove(spare)
                return spare
        return self._fork(kind)

    def restock_soon(self) -> None:
        """Not at once, when it would take the processor from the host that has a result to read."""
        if self._restocking is None and len(self._spares) < _SPARES * (1 + bool(self._node_kind)):
            self._restocking = asyncio.get_running_loop().call_later(_RESTOCK_SECONDS, self.restock)

    def restock(self) -> None:
        self._restocking = None
        with suppress(OSError):  # `take` will meet the same fault, and it has a run to tell
            for kind in filter(None, (_PYTHON, self._node_kind)):
                for _ in range(_SPARES - sum(spare.kind == kind for spare in self._spares)):
                    self._spares.append(self._fork(kind))

    def _discard(self, spare: Worker) -> None:
        def remove_once_gone() -> None:
            if spare.gone:
                folders.remove(spare.folder)

        spare.close()
        spare.order(Order.KILL)
        spare.on_change = remove_once_gone
        remove_once_gone()

    def _fork(self, kind: Kind) -> Worker:
        self._last_number += 1
        worker = Worker(self._last_number, kind, self._walls, self._send)
        self._by_number[self._last_number] = worker
        return worker

    def _send(
        self, order: Order, number: int, figure: int = 0, descriptors: list[int] | None = None
    ) -> None:
        # This may block, but only briefly: the fork server itself never blocks.
        record = fork_server.ORDER.pack(order, number, figure)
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
