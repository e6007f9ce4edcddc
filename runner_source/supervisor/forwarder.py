"""Moves one run's bytes between its worker and its lane, without looking at them."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress

from remote_runtime.protocol.flow import Lane
from remote_runtime.protocol.frames import CHUNK_BYTES, FrameType
from runner_source.supervisor.background import Backlog
from runner_source.supervisor.selector import WRITE, selector
from runner_source.supervisor.workers import Worker
from runner_source.worker.contract import RECORD

_BACKLOG_BYTES = 4 * CHUNK_BYTES
_DRAIN_READS = 32  # more than a pipe can be made to hold


class Forwarder:
    """Output goes to `backlog`, if there is one, before `open` and once `room_bytes` is spent."""

    def __init__(self, lane: Lane, worker: Worker, backlog: Backlog | None) -> None:
        self.room_bytes = float("inf")
        self._backlog = backlog
        self._lane = lane
        pipes = self._pipes = worker.pipes
        self._sources = {
            pipes.stdout: FrameType.STDOUT,
            pipes.stderr: FrameType.STDERR,
            pipes.data: FrameType.DATA,
        }
        self._held: list[bytes] | None = []
        self._unacknowledged_bytes = 0
        self._is_sync_due = False
        self._is_paused = self._awaits_room = False
        worker.on_sync = self._sync
        pipes.on_output = self._forward
        pipes.listen(self._sources)

    @property
    def has_input(self) -> bool:
        """The host has begun to send the program, which `open` would pass on."""
        return bool(self._held)

    def deliver(self, data: bytes) -> None:
        """Pass on bytes from the host, which its window keeps few."""
        if self._held is not None:
            self._held.append(data)
        elif self._sources:
            self._pipes.unwritten += RECORD.pack(self._lane.run, len(data)) + data
            self._unacknowledged_bytes += len(data)
            self._write()

    def open(self) -> None:
        """Let the worker have its program. Until now, that was held back."""
        held, self._held = self._held or [], None
        for data in held:
            self.deliver(data)

    def close(self) -> None:
        """Forward what is still in the pipes, and stop."""
        self._drain()
        self._sources.clear()
        self._pipes.on_output = None
        if self._awaits_room:
            selector().ignore(self._pipes.control, WRITE)

    def _write(self) -> None:
        control, unwritten = self._pipes.control, self._pipes.unwritten
        try:
            written = os.write(control, unwritten)
        except BlockingIOError:
            written = 0
        except OSError:  # the worker has gone, which its exit will report
            written = len(unwritten)
        del unwritten[:written]
        consumed = min(written, self._unacknowledged_bytes)
        self._unacknowledged_bytes -= consumed
        self._lane.acknowledge(consumed)
        if unwritten and not self._awaits_room:
            selector().watch(control, WRITE, self._write)
        elif self._awaits_room and not unwritten:
            selector().ignore(control, WRITE)
        self._awaits_room = bool(unwritten)

    def _drain(self) -> None:
        for descriptor in self._pipes.waiting_output():
            for _ in range(_DRAIN_READS):
                if descriptor not in self._sources or not self._forward(descriptor):
                    break

    def _sync(self) -> None:
        self._is_sync_due = self._is_paused
        if not self._is_paused:
            self._drain()
            with suppress(OSError):
                os.write(self._pipes.data, b"\0")

    def _forward(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._pipes.ignore([descriptor])
            del self._sources[descriptor]
            return False
        source = self._sources[descriptor]
        if self._backlog is not None and source is not FrameType.DATA:
            self.room_bytes -= len(data)
            if self._held is not None or self.room_bytes < 0:
                self._backlog.add(source, data)
                return True
        self._lane.send(source, data, self._resume)
        if self._lane.queued_bytes >= _BACKLOG_BYTES:
            self._pause()  # the program then waits, as it would on any full pipe
        return True

    def _pause(self) -> None:
        self._is_paused = True
        self._pipes.ignore(self._sources)

    def _resume(self) -> None:
        if self._is_paused and self._sources and self._lane.queued_bytes < _BACKLOG_BYTES:
            self._is_paused = False
            self._pipes.listen(self._sources)
            if self._is_sync_due:
                asyncio.get_running_loop().call_soon(self._sync)
