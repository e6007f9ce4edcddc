"""Reads the host's messages on whichever thread is waiting for one.

Passing a message between threads costs more than reading it, so there is normally no reader thread.
Those who wait take turns instead:

- A thread that finds the turn free reads until its own message comes, and delivers any others.
- A thread that finds it taken sleeps on its inbox, until it gets its message or is told to retry.
- An event loop takes the turn only for long enough to read what has already arrived.
- Whoever stops waiting tells one sleeping thread to retry, so the turn is never left unclaimed.
"""

from __future__ import annotations

import os
import select
import socket
from _thread import allocate_lock, start_new_thread
from asyncio import AbstractEventLoop
from collections.abc import Callable
from queue import SimpleQueue
from typing import Optional

from remote_runtime.protocol.messages import Message, MessageDecoder, MessageKind
from runner_source.worker import interrupts
from runner_source.worker.contract import READ_BYTES, RECORD

Inbox = SimpleQueue[Optional[Message]]
"""Where a thread gets its message. `None` tells it to try for the turn again."""

_ANY_SIZE = dict.fromkeys(map(int, MessageKind), float("inf"))


class Reader:
    def __init__(self, control: socket.socket, deliver: Callable[[Message], None]) -> None:
        self._control = control
        self._deliver = deliver
        self._pid = os.getpid()
        self._readable = select.poll()
        self._readable.register(control, select.POLLIN)
        self._turn = allocate_lock()
        self._inboxes: list[Inbox] = []
        self._latest_loop: AbstractEventLoop | None = None
        self._has_thread = False
        self._partial_header = b""
        self._bytes_to_come = 0
        """How much of the current record has yet to be read."""
        self._run = 0
        self._decoder = MessageDecoder(_ANY_SIZE)

    @property
    def is_inherited(self) -> bool:
        """True in a process that the program forked, which must keep off the connection."""
        return os.getpid() != self._pid

    def has_data(self) -> bool:
        return bool(self._readable.poll(0))

    def wait(self, inbox: Inbox, *, is_interruptible: bool) -> Message:
        """Return the next message in `inbox`.

        The caller holds interrupts off. They can be let in while this sleeps, but not as it reads.
        """
        asleep = interrupts.Allowed(is_interruptible)
        self._inboxes.append(inbox)
        try:
            while True:
                if self._has_thread or not self._turn.acquire(False):
                    with asleep:
                        message = inbox.get()
                else:
                    try:
                        while inbox.empty():
                            with asleep:
                                self._readable.poll()
                            self._read()
                    finally:
                        self._turn.release()
                    message = inbox.get()
                if message is not None:
                    return message
        finally:
            self._inboxes.remove(inbox)
            self._offer_turn()

    def attach(self, loop: AbstractEventLoop) -> None:
        """Have `loop` read whenever it is running, for the rest of its life."""
        if loop is not self._latest_loop:
            loop.add_reader(self._control.fileno(), self._read_on_loop, loop)
            self._latest_loop = loop

    def start_thread(self) -> None:
        """Leave all reading to a thread from now on, for a program whose own threads cannot."""
        if not self._has_thread:
            # This is not a `threading` thread, so the program does not find it among its own.
            start_new_thread(self._read_forever, ())
            self._has_thread = True

    def avoid_signal_handlers(self) -> None:
        """A program's handler could raise in the middle of a read, but only on the main thread."""
        if interrupts.program_has_handlers():
            self.start_thread()

    def _read_forever(self) -> None:
        with self._turn:
            while self._readable.poll():
                self._read()

    def _read_on_loop(self, loop: AbstractEventLoop) -> None:
        if self.is_inherited:
            return
        with interrupts.Allowed(False):
            self.avoid_signal_handlers()
            if self._has_thread:
                loop.remove_reader(self._control.fileno())
            elif self._turn.acquire(False):
                try:
                    self._read()
                finally:
                    self._turn.release()
                    self._offer_turn()

    def _offer_turn(self) -> None:
        """The latest caller is likely to wait longest, so choosing it saves handovers."""
        if not self._turn.locked():
            for inbox in self._inboxes[-1:]:  # Another thread may empty the list, but not a slice.
                inbox.put(None)

    def _read(self) -> None:
        """Deliver each message that the bytes now waiting complete. The caller has the turn."""
        try:
            data = self._control.recv(READ_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:  # Another thread got there first.
            return
        except ConnectionError:
            data = b""
        if not data:  # The supervisor has gone, so there is nobody left to work for.
            os._exit(0)
        data, offset = self._partial_header + data, 0
        while True:
            payload = data[offset : offset + self._bytes_to_come]
            offset += len(payload)
            self._bytes_to_come -= len(payload)
            for message in self._decoder.feed(payload) if payload else ():
                self._deliver(message)
            if len(data) - offset < RECORD.size:
                self._partial_header = data[offset:]
                return
            run, self._bytes_to_come = RECORD.unpack_from(data, offset)
            offset += RECORD.size
            if run != self._run:  # The last run may have ended in the middle of a message.
                self._run, self._decoder = run, MessageDecoder(_ANY_SIZE)
