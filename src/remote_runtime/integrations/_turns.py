"""Keeps the calls of one conversation in order, across this process's threads and event loops.

A session orders its own steps, but not those of another adapter or event loop, which would race
for the store. And calls that cross to a `SyncRuntime` on threads would reach it in any order.
"""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator, Hashable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

from remote_runtime.integrations._conversations import ConversationError


class _Turn:
    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.thread = threading.get_ident()
        self.begun: Future[None] = Future()
        self.begun.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it
        self.is_over = False


class Turns:
    def __init__(self) -> None:
        # Host functions inherit this, so a call that one of them makes can tell that it is nested.
        self._enclosing: ContextVar[tuple[_Turn, ...]] = ContextVar("enclosing_turns", default=())
        self.reset()

    def reset(self) -> None:
        """In a forked child, the calls that held turns are not there to give them up."""
        self._lock = threading.Lock()
        self._queues: dict[Hashable, list[_Turn]] = {}

    @contextmanager
    def take(self, key: Hashable) -> Iterator[None]:
        with self._lock:
            is_blocking = any(
                it.thread == threading.get_ident() for it in self._queues.get(key, ())
            )
        with self._join(key) as begun:
            if is_blocking and not begun.done():
                raise ConversationError(
                    "a synchronous call would block the event loop that an earlier call of the "
                    "same conversation needs; await this one too, or make it on another thread"
                )
            begun.result()
            yield

    @asynccontextmanager
    async def atake(self, key: Hashable) -> AsyncIterator[None]:
        with self._join(key) as begun:
            if not begun.done():
                await asyncio.wrap_future(begun)
            yield

    @contextmanager
    def _join(self, key: Hashable) -> Iterator[Future[None]]:
        enclosing = self._enclosing.get()
        if any(each.key == key and not each.is_over for each in enclosing):
            raise ConversationError(
                "a program's tool tried to run code in the same conversation, which would wait "
                "for that program; give the inner agent another conversation, or none"
            )
        turn = _Turn(key)
        with self._lock:
            queue = self._queues.setdefault(key, [])
            queue.append(turn)
            if queue[0] is turn:
                turn.begun.set_result(None)
        self._enclosing.set((*enclosing, turn))
        try:
            yield turn.begun
        finally:
            self._enclosing.set(enclosing)
            with self._lock:
                turn.is_over = True
                queue.remove(turn)
                if not queue:
                    self._queues.pop(key, None)
                elif not queue[0].begun.done():
                    queue[0].begun.set_result(None)


TURNS = Turns()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=TURNS.reset)
