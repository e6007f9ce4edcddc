"""An event loop in a thread, and blocking calls into it."""

import asyncio
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from remote_runtime.bindings import is_async
from remote_runtime.host.feed import report_failed_callback
from remote_runtime.results import LogEntry, Output, RunResult
from remote_runtime.session import RuntimeClosedError
from remote_runtime.system.signals import take_from

Value = TypeVar("Value")
_Inbox = queue.SimpleQueue[LogEntry | Output | None]
"""What a blocked caller is to hand to its callbacks. `None` means that its call has ended."""
_Callbacks = dict[str, Callable[[Any], object]]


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
        """Call a `run` method, with its plain callbacks brought back to this thread."""
        inbox: _Inbox = queue.SimpleQueue()
        callbacks: _Callbacks = {}
        for name in ("on_log", "on_output"):
            if callable(callback := options.get(name)) and not is_async(callback):
                callbacks[name], options[name] = callback, inbox.put
        return self._wait(lambda: run(code, **options), inbox, callbacks)

    def call(self, function: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
        return self._wait(function, queue.SimpleQueue(), {})

    def stop(self) -> None:
        self._refuse_own_thread()
        with self._lock:
            if self._loop is not None and not self._is_stopped:
                self._loop.call_soon_threadsafe(self._stopping.set)
            self._is_stopped = True
        if self._loop is not None:
            self._thread.join()

    def _wait(
        self,
        function: Callable[[], Coroutine[Any, Any, Value]],
        inbox: _Inbox,
        callbacks: _Callbacks,
    ) -> Value:
        tasks: list[asyncio.Task[Value]] = []

        async def call() -> Value:
            return await function()  # in the task, so that a bad argument is its error too

        def start() -> None:
            tasks.append(asyncio.create_task(call()))
            self._callers.add(tasks[0])
            tasks[0].add_done_callback(self._callers.discard)
            tasks[0].add_done_callback(lambda _: inbox.put(None))

        self._refuse_own_thread()
        with self._lock:  # so that nothing is handed to a loop that has been told to stop
            if self._is_stopped:
                raise RuntimeClosedError("this runtime is closed; make a new one")
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread.start()
            self._loop.call_soon_threadsafe(start)
        try:
            _deliver(inbox, callbacks)
        except BaseException:
            if not (tasks and tasks[0].done()):
                self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
                _deliver(inbox, {})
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


def _deliver(inbox: _Inbox, callbacks: _Callbacks) -> None:
    failed = set()
    while (entry := take_from(inbox)) is not None:
        name = "on_log" if isinstance(entry, LogEntry) else "on_output"
        try:
            if name in callbacks:
                callbacks[name](entry)
        except Exception:
            if name not in failed:
                report_failed_callback(name)
            failed.add(name)
