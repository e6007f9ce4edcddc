"""The synchronous front: a `Runtime` on an event loop of its own, in a thread of its own."""

import asyncio
import atexit
import os
import queue
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Self, Unpack

from remote_runtime.abort import AbortSignal
from remote_runtime.bindings import Bindings, is_async
from remote_runtime.host.log_feed import report_failed_callback
from remote_runtime.host.request import OnLog
from remote_runtime.limits import Limits
from remote_runtime.providers.seam import Provider
from remote_runtime.results import LogEntry, RunResult
from remote_runtime.runtime import Runtime, RuntimeClosedError, RuntimeOptions


class _LoopThread:
    """Serves one process. Leaving the loop closes the runtime, and waits for its callers."""

    def __init__(self, runtime: Runtime) -> None:
        self.lock = threading.Lock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.callers: set[asyncio.Task[RunResult]] = set()
        self._runtime = runtime
        self._thread = threading.Thread(target=self._serve, name="remote-runtime", daemon=True)
        self._closing = asyncio.Event()
        self._started = threading.Event()

    def start(self) -> asyncio.AbstractEventLoop:
        if self._thread.ident is None:
            self._thread.start()
        self._started.wait()
        assert self.loop is not None
        return self.loop

    def stop(self) -> None:
        with self.lock:
            if self._thread.ident is None:
                return
            with suppress(RuntimeError):  # it has closed already
                self.start().call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def refuse_own_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise RuntimeError(
                "an async host function cannot wait on the SyncRuntime that is running it; "
                "make it a plain function, or use Runtime"
            )

    def _serve(self) -> None:
        asyncio.run(self._live())

    async def _live(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._started.set()
        await self._closing.wait()
        await self._runtime.aclose()
        if self.callers:
            await asyncio.wait(self.callers)


class SyncRuntime:
    """`Runtime` without `await`, for any thread, a notebook, or a forked child."""

    def __init__(
        self,
        provider: str | Provider | None = None,
        *,
        limits: Limits | None = None,
        **options: Unpack[RuntimeOptions],
    ) -> None:
        self._runtime = Runtime(provider, limits=limits, **options)
        self._closed = False
        self._by_process: dict[int, _LoopThread] = {}

    @property
    def limits(self) -> Limits:
        """The limits of a run that sets none of its own."""
        return self._runtime.limits

    def run(
        self,
        code: str,
        *,
        language: str = "python",
        bindings: Bindings | None = None,
        inputs: Mapping[str, object] | None = None,
        limits: Limits | None = None,
        signal: AbortSignal | None = None,
        on_log: OnLog | None = None,
        strict: bool = False,
        tenant: str | None = None,
    ) -> RunResult:
        """As `Runtime.run`. A plain `on_log` is called on this thread; Ctrl-C ends the run."""
        news: queue.SimpleQueue[LogEntry | None] = queue.SimpleQueue()
        tasks: list[asyncio.Task[RunResult]] = []
        is_plain = callable(on_log) and not is_async(on_log)

        def start() -> None:
            run = self._runtime.run(
                code,
                language=language,
                bindings=bindings,
                inputs=inputs,
                limits=limits,
                signal=signal,
                on_log=news.put if is_plain else on_log,
                strict=strict,
                tenant=tenant,
            )
            tasks.append(asyncio.create_task(run))
            server.callers.add(tasks[0])
            tasks[0].add_done_callback(server.callers.discard)
            tasks[0].add_done_callback(lambda _: news.put(None))

        server = self._server()
        with server.lock:  # so that nothing is handed to a loop that has been told to close
            if self._closed:
                raise RuntimeClosedError
            loop = server.start()
            loop.call_soon_threadsafe(start)
        try:
            _deliver(news, on_log)
        except BaseException:
            if not (tasks and tasks[0].done()):
                loop.call_soon_threadsafe(lambda: tasks[0].cancel())
                _deliver(news, None)
            raise
        return tasks[0].result()

    def close(self) -> None:
        """End the live runs, and wait until every sandbox is gone. It may be called again."""
        server = self._server()
        self._closed = True
        server.stop()
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        if self._closed:
            raise RuntimeClosedError
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return repr(self._runtime).replace("Runtime", "SyncRuntime", 1)

    def _server(self) -> _LoopThread:
        if os.getpid() not in self._by_process:
            self._by_process.setdefault(os.getpid(), _LoopThread(self._runtime))
            atexit.register(self.close)
        server = self._by_process[os.getpid()]
        server.refuse_own_thread()
        return server


def _deliver(news: "queue.SimpleQueue[LogEntry | None]", on_log: OnLog | None) -> None:
    has_failed = False
    while (entry := news.get()) is not None:
        try:
            if on_log is not None:
                on_log(entry)
        except Exception:
            if not has_failed:
                report_failed_callback()
            has_failed = True
