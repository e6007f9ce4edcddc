"""Moves one run's bytes between its worker and its lane, without looking at them."""

from __future__ import annotations

import asyncio
import os

from remote_runtime.protocol.flow import Lane
from remote_runtime.protocol.frames import CHUNK_BYTES, FrameType
from runner_source.workers import Worker

_BACKLOG_BYTES = 4 * CHUNK_BYTES
_DRAIN_READS = 32  # more than a pipe can be made to hold


class Relay:
    def __init__(self, lane: Lane, worker: Worker) -> None:
        self._lane = lane
        self._data = worker.data
        self._loop = asyncio.get_running_loop()
        self._sources = {
            worker.stdout: FrameType.STDOUT,
            worker.stderr: FrameType.STDERR,
            worker.data: FrameType.DATA,
        }
        self._for_worker = bytearray()
        self._paused = True
        self._resume()

    def deliver(self, data: bytes) -> None:
        """Pass on bytes from the host, which its window keeps few."""
        if self._data in self._sources:
            self._for_worker += data
            self._write()

    def drain(self) -> None:
        """Forward what is still in the pipes, and stop."""
        for descriptor in list(self._sources):
            for _ in range(_DRAIN_READS):
                if not self._forward(descriptor):
                    break
        self._pause()
        self._sources.clear()

    def _write(self) -> None:
        try:
            written = os.write(self._data, self._for_worker)
        except BlockingIOError:
            written = 0
        except OSError:  # the worker has gone, which its exit will report
            written = len(self._for_worker)
        del self._for_worker[:written]
        self._lane.acknowledge(written)
        if self._for_worker:
            self._loop.add_writer(self._data, self._write)
        else:
            self._loop.remove_writer(self._data)

    def _forward(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(descriptor)
            del self._sources[descriptor]
            return False
        self._lane.send(self._sources[descriptor], data, self._resume)
        if self._lane.queued_bytes >= _BACKLOG_BYTES:
            self._pause()  # the program then waits, as it would on any full pipe
        return True

    def _pause(self) -> None:
        self._paused = True
        for descriptor in self._sources:
            self._loop.remove_reader(descriptor)

    def _resume(self) -> None:
        if self._paused and self._lane.queued_bytes < _BACKLOG_BYTES:
            self._paused = False
            for descriptor in self._sources:
                self._loop.add_reader(descriptor, self._forward, descriptor)
