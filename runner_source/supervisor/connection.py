"""The supervisor's end of the connection: its stdin and stdout, and the host's heartbeats.

Where the connection is resumable, the end of stdin may be only a cut. The host then spawns
`bootstrap` again, which sends its own three streams to a unix socket here, and they take the place
of ours. Only `Goodbye`, or a long silence, means that the host has gone.

Two things keep programs from taking the connection over. The socket has a random name in a folder
that they cannot list, and a new connection must show a secret. Both are made after the fork server
has been forked, so no worker inherits either.
"""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack

from remote_runtime.protocol.supervisor_side import SupervisorCore
from runner_source.policy import Policy
from runner_source.supervisor.selector import READ, WRITE, selector
from runner_source.worker.contract import READ_BYTES

TRY_AGAIN_STATUS = 75  # `bootstrap` has this too, and the name of the socket's folder

_SOCKET_FOLDER = "connection"
_STDIN, _STDOUT = 0, 1


def claim(folder: str) -> bool:
    """Become the one runner of this folder, unless another already has."""
    try:
        os.mkdir(os.path.join(folder, _SOCKET_FOLDER), 0o700)
    except OSError:
        return False
    return True


class Connection:
    """`on_end` is called when the host has gone, with the reason if it did not leave in order."""

    def __init__(
        self, core: SupervisorCore, policy: Policy, on_end: Callable[[str | None], None]
    ) -> None:
        self._core = core
        self._wire = core.wire
        self._policy = policy
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._unwritten = memoryview(b"")
        self._is_write_due = self._awaits_room = False
        self._silent_seconds = 0.0
        self._bootstrap_pipe = ExitStack()  # the process whose streams we use exits as this closes
        self._wire.outbox.on_ready = self._schedule_write
        selector().before_waiting = self._write_if_due
        if self._wire.is_resumable:
            listener = _listen(policy.folder)
            self._loop.add_reader(listener, self._accept, listener)
        self._use_streams()
        self._loop.call_later(policy.heartbeat_seconds, self._beat)

    def _beat(self) -> None:
        if self._wire.is_resumable and not self._silent_seconds:
            self._wire.acknowledge()  # on a slow link, the host's ping may be far behind its data
        # Counted in beats, not read off a clock, so that a suspended machine is forgiven.
        self._silent_seconds += self._policy.heartbeat_seconds
        if self._silent_seconds >= self._policy.patience_seconds:
            self._on_end("the host's heartbeats stopped")
        self._loop.call_later(self._policy.heartbeat_seconds, self._beat)

    def _use_streams(self) -> None:
        os.set_blocking(_STDIN, False)
        os.set_blocking(_STDOUT, False)
        selector().watch(_STDIN, READ, self._read)
        self._schedule_write()

    def _stop_using_streams(self) -> None:
        selector().ignore(_STDIN)
        selector().ignore(_STDOUT)
        self._unwritten = memoryview(b"")
        self._is_write_due = self._awaits_room = False
        self._bootstrap_pipe.close()

    def _on_cut(self) -> None:
        self._stop_using_streams()
        self._wire.disconnect()
        if not self._wire.is_resumable:
            self._on_end(None)

    def _accept(self, listener: socket.socket) -> None:
        first_line, descriptors, _, _ = socket.recv_fds(listener, 1024, 4)
        with ExitStack() as received:
            for descriptor in descriptors:
                received.callback(os.close, descriptor)
            if len(descriptors) == 4 and self._core.admit(first_line):
                self._stop_using_streams()
                for ours, theirs in enumerate(descriptors[:3]):
                    os.dup2(theirs, ours)
                self._bootstrap_pipe = received.pop_all()
                self._silent_seconds = 0
                self._use_streams()

    def _read(self) -> None:
        try:
            data = os.read(_STDIN, READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._silent_seconds = 0
            selector().polling.note_host_heard()
            self._core.receive(data)
        else:
            self._on_cut()

    def _schedule_write(self) -> None:
        self._is_write_due = True

    def _write_if_due(self) -> bool:
        is_due = self._is_write_due and not self._awaits_room
        if is_due:
            self._write()
        return is_due and bool(getattr(self._loop, "_ready", True))  # It may have woken a task.

    def _write(self) -> None:
        try:
            while data := self._unwritten or memoryview(self._wire.take()):
                self._unwritten = data
                self._unwritten = data[os.write(_STDOUT, data) :]
        except BlockingIOError:
            if not self._awaits_room:
                self._awaits_room = True
                selector().watch(_STDOUT, WRITE, self._write)
            return
        except OSError:
            self._on_cut()
        if self._awaits_room:
            selector().ignore(_STDOUT)
        self._is_write_due = self._awaits_room = False


def _listen(folder: str) -> socket.socket:
    # Datagrams, since each then brings a whole request and none can be left half made.
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    os.chdir(folder)  # a socket's address can hold only a short path
    listener.bind("socket")
    # Renamed after it is bound, since /proc/net/unix shows the name that it was bound to.
    os.rename("socket", os.path.join(_SOCKET_FOLDER, os.urandom(16).hex()))
    os.chdir("/")
    return listener
