"""An event loop in a thread, and blocking calls into it."""

import asyncio
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from remote_runtime.bindings import is_async
from remote_runtime.host.log_feed import report_failed_callback
from remote_runtime.host.request import OnLog
from remote_runtime.results import LogEntry, RunResult
from remote_runtime.session import RuntimeClosedError

Value = TypeVar("Value")
_News = queue.SimpleQueue[LogEntry | None]


class LoopThread:
    """It starts on first use. Stopping it awaits `on_stop`, and then every caller."""

    def __init__(self, on_stop: Callable[[], Awaitable[None]]) -> None:
        self._on_stop = on_stop
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="remote-runtime", daemon=True)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_stopped = False
        self._stopping = asyncio.Event()
        self._callers: set[asyncio.Task[Any]] = set()

    def call_run(
        self, run: Callable[..., Coroutine[Any, Any, RunResult]], code: str, options: dict[str, Any]
    ) -> RunResult:
        """Call a `run` method, with a plain `on_log` brought back to this thread."""
        news: _News = queue.SimpleQueue()
        on_log = options.get("on_log")
        if callable(on_log) and not is_async(on_log):
            options["on_log"] = news.put
        return self._wait(lambda: run(code, **options), news, on_log)

    def call(self, function: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        return self._wait(function, queue.SimpleQueue(), None)

    def stop(self) -> None:
        self._refuse_own_thread()
        with self._lock:
            if self._loop is not None and not self._is_stopped:
                self._loop.call_soon_threadsafe(self._stopping.set)
            self._is_stopped = True
        if self._loop is not None:
            self._thread.join()

    def _wait(
        self, function: Callable[[], Coroutine[Any, Any, Value]], news: _News, on_log: OnLog | None
    ) -> Value:
        tasks: list[asyncio.Task[Value]] = []

        async def call() -> Value:
            return await function()  # in the task, so that a bad argument is its error too

        def start() -> None:
            tasks.append(asyncio.create_task(call()))
            self._callers.add(tasks[0])
            tasks[0].add_done_callback(self._callers.discard)
            tasks[0].add_done_callback(lambda _: news.put(None))

        self._refuse_own_thread()
        with self._lock:  # so that nothing is handed to a loop that has been told to stop
            if self._is_stopped:
                raise RuntimeClosedError("this runtime is closed; make a new one")
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread.start()
            self._loop.call_soon_threadsafe(start)
        try:
            _deliver(news, on_log)
        except BaseException:
            if not (tasks and tasks[0].done()):
                self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
                _deliver(news, None)
            raise
        return tasks[0].result()

    def _refuse_own_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise RuntimeError(
                "an async host function cannot wait on the SyncRuntime that is running it; "
                "make it a plain function, or use Runtime"
            )

    def _serve(self) -> None:
        loop = self._loop
        assert loop is not None
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            life = runner.get_loop().create_task(self._live())
            while not life.done():
                # A user's callback may raise these, and they would take the loop down with them.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(life)

    async def _live(self) -> None:
        await self._stopping.wait()
        await self._on_stop()
        if self._callers:
            await asyncio.wait(self._callers)


def _deliver(news: _News, on_log: OnLog | None) -> None:
    has_failed = False
    while (entry := news.get()) is not None:
        try:
            if on_log is not None:
                on_log(entry)
        except Exception:
            if not has_failed:
                report_failed_callback()
            has_failed = True
