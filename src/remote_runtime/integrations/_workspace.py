"""A session as frameworks expect a sandbox to be: somewhere to run commands and keep files.

Each operation is one step, which runs `_workspace_operations`. `session.files` would not do, since
it serves only the working folder. The methods are coroutines, for both kinds of runtime, and
`blocking` runs one of them for a synchronous caller.
"""

import asyncio
import errno
import json
import uuid
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files as package_files
from typing import Any, TypeVar

from pydantic import TypeAdapter

from remote_runtime import (
    AbortSignal,
    ErrorKind,
    FileEntry,
    Files,
    Limits,
    Phase,
    RunError,
    RunFailedError,
    RunResult,
    Runtime,
    RuntimeClosedError,
    SyncRuntime,
)
from remote_runtime.integrations._endings import is_for_the_model
from remote_runtime.integrations._threads import on_a_thread
from remote_runtime.limits import overlay

_Value = TypeVar("_Value")

_OPERATIONS = package_files(__package__).joinpath("_workspace_operations.py").read_text("utf-8")
_SOURCE = _OPERATIONS + "answer()"
# In a namespace of its own, so that none of it is saved, or replaces a variable of the session's.
_NAMED_SOURCE = (
    f"(lambda names: __import__('builtins').exec({_OPERATIONS!r}, names) or names['answer'](True))"
    "({})"
)
_READING_OPERATIONS = frozenset(
    {"describe", "exists", "list_folder", "locate", "read", "realpath", "working_folder"}
)
_NOT_SAVED_STATUS = 75  # EX_TEMPFAIL
_REASON_CHARS = 300
_is_blocking = ContextVar("is_blocking", default=False)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class FilesLostError(OSError):
    """The session's folder has gone, and the session has begun again in a new one."""


@dataclass(frozen=True)
class Ending:
    """How a command ended."""

    result: RunResult
    exit_code: int | None
    """`None` if it was stopped, in which case `stop` says why."""
    stop: RunError | None
    not_saved: str | None = None
    """What to tell the model if the command ended, and then its changes could not be saved."""

    @property
    def was_refused_a_connection(self) -> bool:
        """If so, the result's notes say which hosts can be reached."""
        return not all(connection.allowed for connection in self.result.connections)


class Workspace:
    def __init__(
        self,
        runtime: Runtime | SyncRuntime | None,
        *,
        files: Files | None,
        limits: Limits | None,
        tenant: str | None,
        idle_seconds: float | None,
        background: bool,
        name: str | None,
    ) -> None:
        if not isinstance(runtime, Runtime | SyncRuntime | None):
            raise TypeError(f"runtime must be a runtime, not {type(runtime).__name__}")
        self.id = uuid.uuid4().hex
        self.is_closed = False
        self.is_named = name is not None
        self.keeps_jobs = bool(background)
        self._runtime = SyncRuntime() if runtime is None else runtime
        self._own_runtime = self._runtime if runtime is None else None
        try:
            self._session: Any = self._runtime.session(
                files=files,
                limits=limits,
                tenant=tenant,
                idle_seconds=idle_seconds,
                background=background,
                return_files=False,
                name=name,
            )
        except BaseException:
            if isinstance(self._own_runtime, SyncRuntime):
                self._own_runtime.close()
            raise
        self.limits = overlay(self._runtime.limits, limits)

    def blocking(self, work: Coroutine[Any, Any, _Value]) -> _Value:
        """Run `work` on this thread, with no event loop. It may await only this workspace."""
        token = _is_blocking.set(True)
        try:
            if isinstance(self._runtime, Runtime):
                raise TypeError("a synchronous call needs a SyncRuntime, and was given a Runtime")
            work.send(None)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        finally:
            work.close()
            _is_blocking.reset(token)
        raise AssertionError("a synchronous call awaited an event loop")

    async def command(self, operation: str, *arguments: object, seconds: float | None) -> Ending:
        """Run a command. A model picks `seconds`, so it is capped at the `wall_seconds` limit."""
        most_seconds = self.limits.wall_seconds
        limits = Limits(wall_seconds=min(seconds or most_seconds, most_seconds))
        result = await self._step(operation, (self.keeps_jobs, *arguments), limits=limits)
        if _has_failed_to_save(result):
            status = "" if result.value is None else f" with status {_reply(result, int, None)}"
            remark = f"The command ended{status}, but {_why_not_saved(result)}"
            return Ending(result, _NOT_SAVED_STATUS, None, remark)
        exit_code = _reply(result, int, None) if result.ok else None
        return Ending(result, exit_code, result.error)

    async def ask(self, kind: type[_Value], operation: str, *paths: str) -> _Value:
        """Carry out an operation on files, whose reply must be a `kind`."""
        return await self._on_files(kind, operation, paths)

    async def read(self, path: str) -> bytes:
        most_bytes = self.limits.message_bytes
        # The limit on a file is `message_bytes`, though this one comes back as a step's value.
        limits = Limits(output_bytes=max(self.limits.output_bytes, 2 * most_bytes + 1024))
        return await self._on_files(bytes, "read", (path, most_bytes), limits=limits)

    async def write(self, path: str, data: bytes) -> None:
        await self._on_files(object, "write", (path,), stdin=data)

    async def list_without_waiting(self, path: str) -> list[FileEntry]:
        """As `session.files.list`, which does not wait for a running command."""
        return await self._call(lambda: self._session.files.list(path))  # type: ignore[no-any-return]

    async def close(self) -> None:
        self.is_closed = True
        if isinstance(self._runtime, Runtime):
            await self._session.aclose()
        else:
            await self._call((self._own_runtime or self._session).close)  # type: ignore[union-attr]

    async def _on_files(
        self, kind: type[_Value], operation: str, arguments: tuple[object, ...], **options: Any
    ) -> _Value:
        result = await self._step(operation, arguments, **options)
        path = arguments[0] if arguments else None
        if result.files_lost:
            raise FilesLostError(errno.ESTALE, result.state_note, path)
        if _has_failed_to_save(result):
            # An agent must be able to look around, to find what it should delete.
            if operation not in _READING_OPERATIONS or result.value is None:
                raise OSError(errno.EIO, _why_not_saved(result), path)
        elif result.error is not None:
            number = errno.EFBIG if result.error.kind == ErrorKind.INPUT_LIMIT else errno.EIO
            raise OSError(number, result.error.message, path)
        return _reply(result, kind, path)

    async def _step(
        self, operation: str, arguments: tuple[object, ...], **options: Any
    ) -> RunResult:
        signal, request = AbortSignal(), json.dumps([operation, *arguments])
        source = _NAMED_SOURCE if self.is_named else _SOURCE
        step = partial(self._session.run, source, args=[request], signal=signal, **options)
        try:
            result: RunResult = await self._call(step)
        except asyncio.CancelledError:
            signal.abort("the call was cancelled")  # A thread does not hear of it otherwise.
            raise
        if self.is_closed and not result.ok:
            raise RuntimeClosedError("this sandbox was closed while it was in use")
        if not is_for_the_model(result):
            raise RunFailedError(result)
        return result

    async def _call(self, function: Callable[[], Any]) -> Any:
        if isinstance(self._runtime, Runtime):
            return await function()
        return function() if _is_blocking.get() else await on_a_thread(function)


def _has_failed_to_save(result: RunResult) -> bool:
    return result.error is not None and result.error.phase == Phase.SAVE


def _why_not_saved(result: RunResult) -> str:
    assert result.error is not None
    return f"{result.error.message}. {result.state_note or ''}".rstrip()


def _reply(result: RunResult, kind: type[_Value], path: object) -> _Value:
    """The step's value as a `kind`. It is validated, since commands can tamper with its sender."""
    match result.value:
        case {"errno": int(number), "reason": str(reason)}:
            raise OSError(number % 256, reason[:_REASON_CHARS], path)
        case reply:
            try:
                value = json.loads(reply) if isinstance(reply, str) else reply
                return _adapter(kind).validate_python(value)  # type: ignore[no-any-return]
            except (ValueError, RecursionError):
                raise OSError(errno.EPROTO, "the sandbox's reply is malformed", path) from None
