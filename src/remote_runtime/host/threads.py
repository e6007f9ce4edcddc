"""Bounded threads for work that blocks, such as synchronous host functions.

They are daemons, unlike the standard executor's: a function that hangs must not keep the host
from exiting.
"""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Value = TypeVar("Value")
_Jobs = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


class HostThreads:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._jobs: _Jobs = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished: set[Future[Any]] = set()

    def run(self, function: Callable[[], Value]) -> asyncio.Future[Value]:
        """Cancelling the future withdraws a function that has not started."""
        if len(self._unfinished) >= len(self._threads) < self._limit:
            thread = threading.Thread(
                target=self._work, args=[self._jobs], name="remote-runtime-call", daemon=True
            )
            thread.start()
            self._threads.append(thread)
        future: Future[Value] = Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        context = contextvars.copy_context()
        self._jobs.put((future, lambda: context.run(function)))
        return asyncio.wrap_future(future)

    def close(self) -> None:
        """Let each thread go once it is free. Wait for them unless some function still runs."""
        threads, jobs = self._threads, self._jobs
        self._threads, self._jobs = [], queue.SimpleQueue()
        for _ in threads:
            jobs.put(None)
        if not self._unfinished:
            for thread in threads:
                thread.join()

    def _work(self, jobs: _Jobs) -> None:
        while job := jobs.get():
            future, function = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except (StopIteration, KeyboardInterrupt) as error:  # these upset an event loop
                    future.set_exception(RuntimeError(f"the function raised {error!r}"))
                except BaseException as error:
                    future.set_exception(error)
            del job, future, function
