"""Threads for work that blocks, such as plain host functions.

They are daemons, unlike the standard executor's: a function that hangs must not keep the host
from exiting. No job ever waits for a thread, so one that hangs holds up no other. It is for those
who submit jobs to bound how many they have at once.
"""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

Value = TypeVar("Value")
_Jobs = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]

_IDLE_THREADS = 128


class HostThreads:
    def __init__(self) -> None:
        self._jobs: _Jobs = queue.SimpleQueue()
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._size = 0  # those of them that have not been told to go
        self._unfinished: set[Future[Any]] = set()

    def run(self, function: Callable[[], Value]) -> asyncio.Future[Value]:
        """Cancelling the future withdraws a function that has not started."""
        return asyncio.wrap_future(self.submit(function))

    async def run_within(self, share: asyncio.Semaphore, function: Callable[[], Value]) -> Value:
        """As `run`, holding a part of `share` until the function returns, even if cancelled."""
        loop = asyncio.get_running_loop()

        def release_later(_: object) -> None:
            with suppress(RuntimeError):  # the event loop has closed
                loop.call_soon_threadsafe(share.release)

        await share.acquire()
        job = None
        try:
            job = self.submit(function)
            return await asyncio.wrap_future(job)
        finally:
            share.release() if job is None or job.done() else job.add_done_callback(release_later)

    def submit(self, function: Callable[[], Value]) -> Future[Value]:
        for _ in range(self._size - len(self._unfinished) - _IDLE_THREADS):
            self._jobs.put(None)
            self._size -= 1
        if len(self._unfinished) >= self._size:
            thread = threading.Thread(
                target=self._work, args=[self._jobs], name="remote-runtime-call", daemon=True
            )
            thread.start()
            self._threads.add(thread)
            self._size += 1
        future: Future[Value] = Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        context = contextvars.copy_context()
        self._jobs.put((future, lambda: context.run(function)))
        return future

    def close(self) -> None:
        """Let each thread go once it is free. Wait for them unless some function still runs."""
        threads, jobs = list(self._threads), self._jobs
        self._threads, self._size, self._jobs = WeakSet(), 0, queue.SimpleQueue()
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
