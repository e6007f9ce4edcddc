"""The runtime behind an adapter, whether it was given one or made its own."""

import asyncio
import contextvars
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, get_args

from remote_runtime import (
    ErrorKind,
    Files,
    Limits,
    Mode,
    RunFailedError,
    RunResult,
    Runtime,
    SyncRuntime,
)
from remote_runtime.integrations._endings import Watch

Function = Callable[..., Awaitable[Any]]
OnResult = Callable[[RunResult], object]

_LANGUAGES = ("python", "typescript", "javascript", "shell")


class Runner:
    """Its own runtime is a `SyncRuntime`, which outlasts any event loop and closes at exit."""

    def __init__(
        self,
        runtime: Runtime | SyncRuntime | None,
        limits: Limits | None,
        tenant: str | None,
        language: str = "python",
        mode: Mode = "function",
        files: Files | None = None,
        on_result: OnResult | None = None,
    ) -> None:
        for name, value, fits, expected in (
            ("runtime", runtime, isinstance(runtime, Runtime | SyncRuntime | None), "a runtime"),
            ("limits", limits, isinstance(limits, Limits | None), "a Limits"),
            ("tenant", tenant, isinstance(tenant, str | None), "a str"),
            ("files", files, isinstance(files, Mapping | None), "a mapping of names to contents"),
            ("on_result", on_result, on_result is None or callable(on_result), "a function"),
        ):
            if not fits:
                raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
        if language not in _LANGUAGES:
            raise ValueError(f"language must be one of {', '.join(_LANGUAGES)}, not {language!r}")
        if mode not in get_args(Mode):
            raise ValueError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r}")
        self.options: dict[str, Any] = {
            "limits": limits,
            "tenant": tenant,
            "language": language,
            "mode": mode,
            "files": dict(files or {}),
        }
        self._on_result = on_result
        self._given = runtime
        self._own = SyncRuntime() if runtime is None else None  # now, to refuse a bad setting
        self._lock = threading.Lock()
        self._holders = 0

    def is_like(self, other: "Runner") -> bool:
        is_alike = self.options == other.options and self._on_result == other._on_result
        return self._given is other._given and is_alike

    def limit(self, name: str) -> int:
        """The value in force: the adapter's own, or else the runtime's."""
        limits = self.options["limits"]
        if limits is None or name not in limits.model_fields_set:
            limits = (self._given or self.sync_runtime()).limits
        return int(getattr(limits, name))

    def report(self, result: RunResult) -> None:
        """Hand a result to the application, from synchronous code."""
        if self._on_result and inspect.isawaitable(outcome := self._on_result(result)):
            # On another thread, since this one may be inside an event loop, as in a notebook.
            with ThreadPoolExecutor(1, "remote-runtime-adapter") as thread:
                context = contextvars.copy_context()
                thread.submit(context.run, asyncio.run, _wait_for(outcome)).result()

    def sync_runtime(self) -> SyncRuntime:
        if isinstance(self._given, Runtime):
            raise TypeError("a synchronous call needs a SyncRuntime, and was given a Runtime")
        with self._lock:
            if self._given is not None:
                return self._given
            self._own = self._own or SyncRuntime()
            return self._own

    def run(self, code: str, functions: Mapping[str, Function]) -> RunResult:
        """Run a program in a new process. Raise unless its ending is for the model."""
        watch = Watch()
        result = self.sync_runtime().run(code, **self._arguments(functions, watch))
        self.report(result)
        return self._settle(code, result, watch)

    async def arun(
        self, code: str, functions: Mapping[str, Function], inputs: Mapping[str, Any] | None = None
    ) -> RunResult:
        """As `run`, with the functions called on this event loop."""
        watch = Watch()
        result = await self._arun(code, functions, inputs, watch)
        if self._on_result and inspect.isawaitable(outcome := self._on_result(result)):
            await outcome
        return self._settle(code, result, watch)

    def _settle(self, code: str, result: RunResult, watch: Watch) -> RunResult:
        is_too_large = result.error and result.error.kind == ErrorKind.INPUT_LIMIT
        may_be_the_files = is_too_large and self.options["files"]
        if may_be_the_files and len(code.encode(errors="replace")) <= self.limit("code_bytes"):
            raise RunFailedError(result)  # The files are too large, which no program can mend.
        return watch.settle(result)

    async def _arun(
        self,
        code: str,
        functions: Mapping[str, Function],
        inputs: Mapping[str, Any] | None,
        watch: Watch,
    ) -> RunResult:
        if isinstance(self._given, Runtime):
            return await self._given.run(code, inputs=inputs, **self._arguments(functions, watch))
        loop = asyncio.get_running_loop()
        functions = {name: _on_loop(function, loop) for name, function in functions.items()}
        arguments = self._arguments(functions, watch)
        run = functools.partial(self.sync_runtime().run, code, inputs=inputs, **arguments)
        ending = _on_a_thread(run)
        try:
            result: RunResult = await asyncio.shield(ending)
        except asyncio.CancelledError:
            watch.signal.abort("the call was cancelled")
            await asyncio.wait([ending])
            raise
        return result

    def close(self) -> None:
        """Close the runtime that this made, if any. A later run makes another."""
        self._let_go()()

    async def aclose(self) -> None:
        await asyncio.shield(_on_a_thread(self._let_go()))

    def hold(self) -> None:
        with self._lock:
            self._holders += 1

    async def release(self) -> None:
        """Undo a `hold`. The last one closes."""
        with self._lock:
            self._holders -= 1
            if self._holders or self._own is None:
                return
            own, self._own = self._own, None
        await asyncio.shield(_on_a_thread(own.close))

    def _let_go(self) -> Callable[[], None]:
        with self._lock:
            own, self._own = self._own, None
        return own.close if own else lambda: None

    def _arguments(self, functions: Mapping[str, Function], watch: Watch) -> dict[str, Any]:
        bindings = {name: _watched(function, watch) for name, function in functions.items()}
        return {**self.options, "bindings": bindings, "signal": watch.signal}


async def _wait_for(outcome: Awaitable[object]) -> None:
    await outcome


def _watched(function: Function, watch: Watch) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        with watch.call():
            return await function(*args, **kwargs)

    return call


def _on_loop(function: Function, loop: asyncio.AbstractEventLoop) -> Function:
    """A tool's clients and locks belong to the agent's event loop, not the runtime's."""

    async def call(*args: Any, **kwargs: Any) -> Any:
        async def there() -> Any:
            try:
                return await function(*args, **kwargs)
            except SystemExit as error:  # which would stop that loop
                raise RuntimeError(f"a tool tried to exit with {error.code!r}") from error

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(there(), loop))

    return call


def _on_a_thread(function: Callable[[], Any]) -> asyncio.Future[Any]:
    # Not the loop's own executor: programs would fill it, and then wait on tools that need it.
    thread = ThreadPoolExecutor(1, "remote-runtime-adapter")
    try:
        return asyncio.wrap_future(thread.submit(contextvars.copy_context().run, function))
    finally:
        thread.shutdown(wait=False)


class ClosedByWith:
    """Makes a context manager, plain and async, of a class that has `close` and `aclose`."""

    def close(self) -> None:
        raise NotImplementedError

    async def aclose(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class ClosedByItsUser(ClosedByWith):
    """For the tool of a framework whose agents close nothing."""

    _runner: Runner

    def close(self) -> None:
        """Close the runtime, if this tool made it."""
        self._runner.close()

    async def aclose(self) -> None:
        await self._runner.aclose()
