"""Runs that share their variables and files."""

import asyncio
import os
from collections.abc import Callable, Mapping
from typing import Self, TypedDict, Unpack

from remote_runtime.abort import AbortSignal
from remote_runtime.bindings import Bindings
from remote_runtime.host.engine import Engine
from remote_runtime.host.request import Mode, OnLog, OnOutput, Request, Stdin, prepare
from remote_runtime.host.session import Loss, SessionState
from remote_runtime.host.uploads import Files
from remote_runtime.limits import Limits, overlay
from remote_runtime.results import RunResult


class RuntimeClosedError(RuntimeError):
    """A runtime or a session was used after it had been closed."""


class StepOptions(TypedDict, total=False):
    """What may differ between the runs of a session."""

    bindings: Bindings | None
    inputs: Mapping[str, object] | None
    files: Files | None
    prelude: str
    limits: Limits | None
    signal: AbortSignal | None
    on_log: OnLog | None
    strict: bool
    mode: Mode
    stdin: Stdin | None
    on_output: OnOutput | None


class Session:
    """Made by `Runtime.session`. Its runs go one at a time, in the order in which they came."""

    def __init__(
        self,
        engine: Callable[[], Engine],
        first: Request,
        bindings: Bindings | None,
        idle_seconds: float,
    ) -> None:
        self._current_engine = engine
        self._first = first
        self._bindings = dict(bindings or {})
        # A mapping of functions may be changed between runs, so it is read again for each.
        self._may_change = any(isinstance(each, Mapping) for each in self._bindings.values())
        self._idle_seconds = idle_seconds
        self._closed = False
        self._bound: tuple[Engine, SessionState] | None = None
        self._home: tuple[int, asyncio.AbstractEventLoop] | None = None

    async def run(self, code: str, **options: Unpack[StepOptions]) -> RunResult:
        """As `Runtime.run`. `bindings` and `limits` are laid over the session's, for this run."""
        if self._closed:
            raise RuntimeClosedError("this session is closed; open a new one")
        if unknown := options.keys() - StepOptions.__optional_keys__:
            raise TypeError(f"a session's run takes no argument {min(unknown)!r}")
        engine, state = self._bind()
        first, more = self._first, options.get("bindings") or {}
        request = prepare(
            code,
            language=first.language,
            tenant=first.tenant,
            bindings={**self._bindings, **more} if more or self._may_change else first.bindings,
            prelude=options.get("prelude", first.prelude),
            inputs=options.get("inputs"),
            files=options.get("files"),
            limits=overlay(first.limits, options.get("limits")),
            signal=options.get("signal"),
            on_log=options.get("on_log"),
            strict=options.get("strict", first.strict),
            mode=options.get("mode", first.mode),
            stdin=options.get("stdin"),
            on_output=options.get("on_output", first.on_output),
        )
        if (
            first.language == "typescript"
            and request.limits.memory_bytes > first.limits.memory_bytes
        ):
            raise ValueError("Node's heap is sized as it starts; raise memory_bytes on the session")
        return await engine.run(request, state)

    async def aclose(self) -> None:
        """End the live runs, and wait until the session's process and files are gone."""
        self._closed = True
        if self._bound is not None and self._is_at_home():
            engine, state = self._bound
            await engine.close_session(state)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _is_at_home(self) -> bool:
        return self._home == (os.getpid(), asyncio.get_running_loop())

    def _bind(self) -> tuple[Engine, SessionState]:
        engine = self._current_engine()
        if self._bound is None or not self._is_at_home():
            state = engine.open_session(self._first, self._idle_seconds)
            if self._bound is not None:
                state.unreported_loss = Loss("it was moved to another event loop or process")
            self._bound, self._home = (engine, state), (os.getpid(), asyncio.get_running_loop())
        return self._bound
