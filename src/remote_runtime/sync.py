"""The synchronous front: the asynchronous one, on an event loop in a thread of its own."""

import atexit
import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Self, Unpack

import remote_runtime
from remote_runtime.files import Content, FileEntry, FileName, SessionFiles
from remote_runtime.handles import BaseHandle, RunHandle
from remote_runtime.limits import Limits
from remote_runtime.loop_thread import LoopThread
from remote_runtime.providers.seam import Provider
from remote_runtime.results import RunResult
from remote_runtime.runtime import RunOptions, Runtime, RuntimeOptions, SessionOptions
from remote_runtime.session import RuntimeClosedError, Session, StepOptions
from remote_runtime.stats import RuntimeStats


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
        self._by_process: dict[int, LoopThread] = {}

    @property
    def limits(self) -> Limits:
        """The limits of a run that sets none of its own."""
        return self._runtime.limits

    @property
    def network(self) -> bool:
        """Whether programs have been granted the network, or any host on it."""
        return self._runtime.network

    @property
    def allowed_hosts(self) -> tuple[str, ...]:
        """The patterns of the allow-list. It is empty with the whole network, and with none."""
        return self._runtime.allowed_hosts

    @property
    def packages(self) -> tuple[str, ...]:
        """The requirements that every run is given, with `npm:` before those for npm."""
        return self._runtime.packages

    @property
    def installable(self) -> bool | tuple[str, ...]:
        """What a program itself may ask for: anything, nothing, or names that match a pattern."""
        return self._runtime.installable

    @property
    def running(self) -> list["SyncRunHandle"]:
        """A handle on each run that has not ended yet, oldest first."""
        return [SyncRunHandle(handle, self._thread()) for handle in self._runtime.running]

    def run(self, code: str, **options: Unpack[RunOptions]) -> RunResult:
        """As `Runtime.run`. Plain callbacks are called on this thread; Ctrl-C ends the run."""
        return self._open_thread().call_run(self._runtime.run, code, dict(options))

    def start(self, code: str, **options: Unpack[RunOptions]) -> "SyncRunHandle":
        """As `Runtime.start`. Its callbacks are called on the runtime's own thread."""

        async def start() -> RunHandle:
            return self._runtime.start(code, **options)

        thread = self._open_thread()
        return SyncRunHandle(thread.call(start), thread)

    def session(self, **options: Unpack[SessionOptions]) -> "SyncSession":
        """As `Runtime.session`."""
        self._open_thread()
        return SyncSession(self._runtime.session(**options), self)

    def list_sessions(
        self, *, tenant: str | None = None, all_tenants: bool = False
    ) -> "list[remote_runtime.SessionInfo]":
        """As `Runtime.list_sessions`."""
        return self._open_thread().call(
            lambda: self._runtime.list_sessions(tenant=tenant, all_tenants=all_tenants)
        )

    def delete_session(self, name: str, *, tenant: str | None = None) -> bool:
        """As `Runtime.delete_session`."""
        return self._open_thread().call(lambda: self._runtime.delete_session(name, tenant=tenant))

    def stats(self) -> RuntimeStats:
        """As `Runtime.stats`."""
        return self._runtime.stats()

    def close(self) -> None:
        """End the live runs, and wait until every sandbox is gone. It may be called again."""
        thread = self._thread()
        self._closed = True
        thread.stop()
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        self._open_thread().call(self._runtime.__aenter__)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return repr(self._runtime).replace("Runtime", "SyncRuntime", 1)

    def _open_thread(self) -> LoopThread:
        if self._closed:
            raise RuntimeClosedError("this runtime is closed; make a new one")
        return self._thread()

    def _thread(self) -> LoopThread:
        if os.getpid() not in self._by_process:
            self._by_process.setdefault(os.getpid(), LoopThread(self._runtime.aclose))
            atexit.register(self.close)
        return self._by_process[os.getpid()]


class SyncSession:
    """Made by `SyncRuntime.session`."""

    def __init__(self, session: Session, runtime: SyncRuntime) -> None:
        self._session = session
        self._runtime = runtime

    @property
    def name(self) -> str | None:
        """As `Session.name`."""
        return self._session.name

    @property
    def tags(self) -> frozenset[str]:
        """As `Session.tags`."""
        return self._session.tags

    def add_tag(self, tag: str) -> None:
        """As `Session.add_tag`."""
        self._session.add_tag(tag)

    @property
    def files(self) -> "SyncSessionFiles":
        """As `Session.files`."""
        return SyncSessionFiles(self._session.files, self._runtime)

    @contextmanager
    def forward(self, port: int) -> Iterator[tuple[str, int]]:
        """As `Session.forward`, for `with`."""
        thread, stack = self._runtime._open_thread(), AsyncExitStack()
        address = thread.call(lambda: stack.enter_async_context(self._session.forward(port)))
        try:
            yield address
        finally:
            with suppress(RuntimeClosedError):  # which has closed the port too
                thread.call(stack.aclose)

    def run(self, code: str, **options: Unpack[StepOptions]) -> RunResult:
        """As `Session.run`."""
        options.setdefault("on_output", self._session._first.on_output)
        return self._runtime._open_thread().call_run(self._session.run, code, dict(options))

    def snapshot(self) -> "remote_runtime.Snapshot":
        """As `Session.snapshot`."""
        return self._runtime._open_thread().call(self._session.snapshot)

    def fork(self, n: int) -> list["SyncSession"]:
        """As `Session.fork`."""
        children = self._runtime._open_thread().call(lambda: self._session.fork(n))
        return [SyncSession(child, self._runtime) for child in children]

    def close(self) -> None:
        """As `Session.aclose`."""
        with suppress(RuntimeClosedError):  # which has closed the session too
            self._runtime._open_thread().call(self._session.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SyncSessionFiles:
    """`SessionFiles` without `await`."""

    def __init__(self, files: SessionFiles, runtime: SyncRuntime) -> None:
        self._files = files
        self._runtime = runtime

    def read(self, path: FileName) -> bytes:
        return self._runtime._open_thread().call(lambda: self._files.read(path))

    def write(self, path: FileName, data: Content) -> None:
        self._runtime._open_thread().call(lambda: self._files.write(path, data))

    def list(self, path: FileName = ".") -> list[FileEntry]:
        return self._runtime._open_thread().call(lambda: self._files.list(path))

    def remove(self, path: FileName) -> None:
        self._runtime._open_thread().call(lambda: self._files.remove(path))


class SyncRunHandle(BaseHandle):
    def __init__(self, handle: RunHandle, thread: LoopThread) -> None:
        super().__init__(handle._run, handle._task)
        self._handle = handle
        self._thread = thread

    def result(self) -> RunResult:
        """Wait for the ending. Ctrl-C ends this wait, and leaves the run going."""
        if not self.done():
            try:
                return self._thread.call(self._handle.result)
            except RuntimeClosedError:
                self._thread.stop()  # it is closing, which ends the run
        return self._task.result()
