"""Runs an adapter's programs: each in a new process, or as a step of its conversation's session."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    contextmanager,
    nullcontext,
)
from functools import partial
from typing import Any, get_args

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
from remote_runtime.integrations._catalog import Catalog, Entry
from remote_runtime.integrations._conversations import (
    Caller,
    Callers,
    Choice,
    ConversationResult,
)
from remote_runtime.integrations._endings import ToolMonitor, with_advice
from remote_runtime.integrations._grants import describe_grants
from remote_runtime.integrations._lifetime import Lifetime
from remote_runtime.integrations._threads import Function, awaited, on_a_thread, on_loop, waited_for
from remote_runtime.integrations._turns import TURNS
from remote_runtime.integrations._warm import Handle
from remote_runtime.limits import overlay

OnResult = Callable[[RunResult], object] | Callable[[ConversationResult], object]

FilePath = str | os.PathLike[str]
FileContent = str | bytes | bytearray | memoryview
_LANGUAGES = ("python", "typescript", "javascript", "shell")


class Runner:
    """One adapter's settings, runtime and sessions.

    `session_options` are given to conversations' sessions, beside the options that any run takes.
    """

    def __init__(
        self,
        runtime: Runtime | SyncRuntime | None,
        limits: Limits | None,
        tenant: Choice[Any],
        language: str = "python",
        mode: Mode = "function",
        files: Files | None = None,
        on_result: OnResult | None = None,
        conversation: Choice[Any] = None,
        **session_options: Any,
    ) -> None:
        for name, value, fits, expected in (
            ("runtime", runtime, isinstance(runtime, Runtime | SyncRuntime | None), "a runtime"),
            ("limits", limits, isinstance(limits, Limits | None), "a Limits"),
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
            "language": language,
            "mode": mode,
            "files": dict(files or {}),
        }
        self.callers = Callers(conversation, tenant)
        self.lifetime = Lifetime(runtime)
        self._session_options = session_options
        self._on_result: Callable[[Any], object] | None = on_result

    def is_like(self, other: "Runner") -> bool:
        return (
            self.lifetime.given is other.lifetime.given
            and (self.options, self.callers) == (other.options, other.callers)
            and self._on_result == other._on_result
        )

    @property
    def limits(self) -> Limits:
        return overlay(self.lifetime.runtime.limits, self.options["limits"])

    @property
    def grants(self) -> str:
        """Sentences to append, on the runtime's packages and allow-list. Without those, none."""
        return describe_grants(self.lifetime.runtime, self.options["language"])

    def catalog(self, entries: Iterable[Entry], *, has_images: bool) -> Catalog:
        """The catalog of these tools, whose description also tells of this runner's settings."""
        return Catalog(
            entries,
            self.options["language"],
            self.options["mode"],
            has_images=has_images,
            files=self.options["files"],
            keeps_state=self.callers.has_conversations,
            grants=self.grants,
        )

    # Programs.

    def run(
        self, code: str, functions: Mapping[str, Function], *, context: object = None
    ) -> RunResult:
        """Run a program for the caller in `context`. Raise unless its ending is for the model."""
        self.lifetime.sync_runtime()  # which refuses a `Runtime`
        caller, monitor = self.callers.find(context), ToolMonitor()
        with TURNS.take(self._queue_key(caller)) if caller.conversation else nullcontext():
            result = with_advice(self._run(caller, code, _call_options(functions, monitor)))
        self.report(caller, result)
        return self.check_result(code, result, monitor)

    async def arun(
        self,
        code: str,
        functions: Mapping[str, Function],
        inputs: Mapping[str, Any] | None = None,
        *,
        context: object = None,
    ) -> RunResult:
        """As `run`, with the functions called on this event loop."""
        caller, monitor = await self.callers.afind(context), ToolMonitor()
        async with TURNS.atake(self._queue_key(caller)) if caller.conversation else nullcontext():
            result = with_advice(await self._arun(caller, code, functions, inputs, monitor))
        if self._on_result:
            await awaited(self._on_result(caller.label(result)))
        return self.check_result(code, result, monitor)

    @contextmanager
    def turn(self, caller: Caller) -> Iterator[Handle]:
        """A conversation's session, for an adapter that takes several steps for one program."""
        with TURNS.take(self._queue_key(caller)), self._use(caller) as handle:
            yield handle

    def report(self, caller: Caller, result: RunResult) -> None:
        """Hand a result to the application, from synchronous code."""
        if self._on_result:
            waited_for(self._on_result(caller.label(result)))

    def check_result(self, code: str, result: RunResult, monitor: ToolMonitor) -> RunResult:
        is_too_large = result.error and result.error.kind == ErrorKind.INPUT_LIMIT
        has_more_than_code = self.options["files"] or self.callers.has_conversations
        may_not_be_the_code = is_too_large and has_more_than_code
        if may_not_be_the_code and len(code.encode(errors="replace")) <= self.limits.code_bytes:
            raise RunFailedError(result)  # No program can shrink the files, or the stored state.
        return monitor.check_result(result)

    def _run(self, caller: Caller, code: str, options: dict[str, Any]) -> RunResult:
        if caller.conversation is None:
            runtime = self.lifetime.sync_runtime()
            return runtime.run(code, tenant=caller.tenant, **self.options, **options)
        with self._use(caller) as handle:
            return handle.record(handle.session.run(code, **options))

    async def _arun(
        self,
        caller: Caller,
        code: str,
        functions: Mapping[str, Function],
        inputs: Mapping[str, Any] | None,
        monitor: ToolMonitor,
    ) -> RunResult:
        if isinstance(runtime := self.lifetime.given, Runtime):
            options = _call_options(functions, monitor, inputs)
            if caller.conversation is None:
                return await runtime.run(code, tenant=caller.tenant, **self.options, **options)
            async with self._ause(runtime, caller) as handle:
                return handle.record(await handle.session.run(code, **options))
        loop = asyncio.get_running_loop()
        functions = {name: on_loop(function, loop) for name, function in functions.items()}
        options = _call_options(functions, monitor, inputs)
        ending = on_a_thread(partial(self._run, caller, code, options))
        try:
            result: RunResult = await asyncio.shield(ending)
        except asyncio.CancelledError:
            monitor.signal.abort("the call was cancelled")
            await asyncio.wait([ending])
            raise
        return result

    # Files. A write takes no turn, so that a tool can make one for the program that is calling it.
    # It may restore the session with no tools, and so without the variables that refer to one. The
    # store still has those, so the handle is closed afterwards, and the next step restores them.

    def write_file(self, caller: Caller, path: FilePath, data: FileContent) -> None:
        self.lifetime.hold()
        try:
            with self._use(caller) as handle:
                handle.closes_once_saved = True
                handle.session.files.write(path, data)
        finally:
            self.lifetime.release()

    async def awrite_file(self, caller: Caller, path: FilePath, data: FileContent) -> None:
        if not isinstance(runtime := self.lifetime.given, Runtime):
            await on_a_thread(partial(self.write_file, caller, path, data))
            return
        async with self._ause(runtime, caller) as handle:
            handle.closes_once_saved = True
            await handle.session.files.write(path, data)

    # Sessions. None is given any bindings, so a call's tools reach only its own step.

    def _use(self, caller: Caller) -> AbstractContextManager[Handle]:
        runtime = self.lifetime.sync_runtime()
        open_session = partial(runtime.session, **self._options_for(caller))
        return self.lifetime.sessions.use((runtime, caller), open_session)

    def _ause(self, runtime: Runtime, caller: Caller) -> AbstractAsyncContextManager[Handle]:
        open_session = partial(runtime.session, **self._options_for(caller))
        return self.lifetime.sessions.ause(caller, open_session)

    def _options_for(self, caller: Caller) -> dict[str, Any]:
        address = {"name": caller.conversation, "tenant": caller.tenant}
        return self.options | self._session_options | address

    def _queue_key(self, caller: Caller) -> tuple[object, Caller]:
        """Adapters that make their own runtimes share a queue, as they share a store."""
        return self.lifetime.given, caller


def _call_options(
    functions: Mapping[str, Function], monitor: ToolMonitor, inputs: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    bindings = {name: _monitored(function, monitor) for name, function in functions.items()}
    return {"bindings": bindings, "signal": monitor.signal, "inputs": inputs}


def _monitored(function: Function, monitor: ToolMonitor) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        with monitor.tool_call():
            return await function(*args, **kwargs)

    return call
