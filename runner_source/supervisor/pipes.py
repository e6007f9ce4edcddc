"""The supervisor's ends of the pipes and sockets that lead to one worker."""

from __future__ import annotations

import os
import select
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from runner_source.supervisor.selector import READ, selector
from runner_source.worker import contract

_CONTROL_BYTES = 1024


class Pipes:
    def __init__(self) -> None:
        self.on_output: Callable[[int], object] | None = None
        """Is given whichever of `stdout`, `stderr` and `data` has something to be read."""
        self.unwritten = bytearray()
        """Records that the worker has yet to take. A run that ends leaves them, so none is cut."""
        with ExitStack() as ours, ExitStack() as theirs:
            pairs = []
            for make in (os.pipe, os.pipe, _socket_pair, _socket_pair):
                near, far = make()
                ours.callback(_release, near)
                theirs.callback(os.close, far)
                os.set_blocking(near, False)
                pairs.append((near, far))
            self._descriptors = ours.pop_all()
            theirs.pop_all()
        self._far_ends = [far for _, far in pairs]
        self.stdout, self.stderr, self.data, self.control = (near for near, _ in pairs)
        self._ignored = {self.stdout, self.stderr, self.data}
        self._outputs = select.poll()
        for descriptor in self._ignored:
            self._outputs.register(descriptor, select.POLLIN)
        self.listen(self._ignored)

    @contextmanager
    def handing_over(self) -> Iterator[list[int]]:
        """Give the worker's ends, and then close them here. After an error, close ours too."""
        try:
            yield self._far_ends
        except BaseException:
            self.close()
            raise
        finally:
            while self._far_ends:
                os.close(self._far_ends.pop())

    def listen(self, outputs: Iterable[int]) -> None:
        """This lasts from run to run, and starts before the first, so that no run pays for it."""
        for descriptor in self._ignored.intersection(outputs):
            self._ignored.remove(descriptor)
            selector().watch(descriptor, READ, partial(self._report_output, descriptor))

    def ignore(self, outputs: Iterable[int]) -> None:
        for descriptor in outputs:
            self._ignored.add(descriptor)
            selector().ignore(descriptor, READ)

    def waiting_output(self) -> list[int]:
        return [descriptor for descriptor, _ in self._outputs.poll(0)]

    def has_hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self.control, 0)  # A hang-up is reported without being asked for.
        return bool(poll.poll(0))

    def read_control(self, *, with_handles: bool) -> tuple[bytes, list[int]]:
        """Return what the worker has sent, if anything. Its handles are closed with the pipes."""
        try:
            if with_handles:
                received, handles = self._receive_with_handles()
            else:
                received, handles = os.read(self.control, _CONTROL_BYTES), []
        except BlockingIOError:
            return b"", []
        except OSError:
            received, handles = b"", []
        if not received:
            selector().ignore(self.control, READ)
        for handle in handles:
            self._descriptors.callback(_release, handle)
        return received, handles

    def send_empty_record(self) -> None:
        with suppress(OSError):
            os.write(self.control, contract.EMPTY_RECORD)

    def close(self) -> None:
        self._descriptors.close()

    def _report_output(self, descriptor: int) -> None:
        if self.on_output is None:  # It stays in the pipe until there is a run.
            self.ignore([descriptor])
        else:
            self.on_output(descriptor)

    def _receive_with_handles(self) -> tuple[bytes, list[int]]:
        connection = socket.socket(fileno=self.control)
        try:
            return socket.recv_fds(connection, _CONTROL_BYTES, 3)[:2]
        finally:
            connection.detach()


def _socket_pair() -> tuple[int, int]:
    near, far = socket.socketpair()
    return near.detach(), far.detach()


def _release(descriptor: int) -> None:
    selector().ignore(descriptor)
    os.close(descriptor)
