"""Runs that share their variables and files."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Self, TypedDict, Unpack

from remote_runtime.abort import AbortSignal
from remote_runtime.bindings import Bindings, BindingTable
from remote_runtime.files import SessionFiles
from remote_runtime.host.engine import Engine, outside_cancel_scopes
from remote_runtime.host.request import (
    Mode,
    OnLog,
    OnOutput,
    Request,
    ReturnFiles,
    Stdin,
    language_named,
    prepare,
)
from remote_runtime.host.session import Loss, SessionState
from remote_runtime.host.tags import Tags
from remote_runtime.host.uploads import Files
from remote_runtime.limits import Limits, overlay
from remote_runtime.results import RunResult

if TYPE_CHECKING:
    from remote_runtime.host.workspace import Workspace
    from remote_runtime.snapshots.snapshot import Snapshot
    from remote_runtime.store.head import Address

_MAX_FORKS = 10_000


class RuntimeClosedError(RuntimeError):
    """A runtime or a session was used after it had been closed."""


class StepOptions(TypedDict, total=False):
    """What may differ between the runs of a session."""

    language: str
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
    args: Sequence[str]
    return_files: ReturnFiles


class Session:
    """Made by `Runtime.session`. Its runs go one at a time, in the order in which they came."""

    def __init__(
        self,
        engine: Callable[[], Engine],
        first: Request,
        bindings: Bindings | None,
        idle_seconds: float,
        address: "Address | None" = None,
        snapshot: "Snapshot | None" = None,
    ) -> None:
        self._current_engine = engine
        self._first = first
        self._bindings = dict(bindings or {})
        self._table = first.bindings
        self._idle_seconds = idle_seconds
        self._address = address
        self._snapshot = snapshot
        self._tags = Tags()
        self._closed = False
        self._bound: tuple[Engine, SessionState] | None = None
        self._bound_to: tuple[int, asyncio.AbstractEventLoop] | None = None

    @property
    def name(self) -> str | None:
        """The name under which it is stored, if it has one."""
        return self._address.name if self._address else None

    @property
    def tags(self) -> frozenset[str]:
        """Its tags, as of its latest run. During a run, those of every earlier one are here."""
        return self._tags.all

    def add_tag(self, tag: str) -> None:
        """Mark it with a text that no program can see or change. It is stored with the next run."""
        self._tags.add(tag)

    @property
    def files(self) -> SessionFiles:
        """Its working folder, which can be used at any time, even while a run is going."""
        return SessionFiles(self._workspace)

    def forward(self, port: int) -> AbstractAsyncContextManager[tuple[str, int]]:
        """With `async with`, give a `(host, port)` on this machine that leads to its own `port`."""
        if type(port) is not int or not 0 < port < 2**16:
            raise ValueError(f"port must be a number from 1 to 65535, not {port!r}")
        return self._workspace().forward(port)

    async def run(self, code: str, **options: Unpack[StepOptions]) -> RunResult:
        """As `Runtime.run`. `bindings` and `limits` are laid over the session's, for this run."""
        engine, state = self._bind()
        if unknown := options.keys() - StepOptions.__optional_keys__:
            raise TypeError(f"a session's run takes no argument {min(unknown)!r}")
        first, bindings = self._first, options.get("bindings")
        language = language_named(options.get("language", first.language))
        request = prepare(
            code,
            language=language,
            tenant=first.tenant,
            # A shell step cannot call the host, and so goes without the session's bindings.
            bindings=bindings if language == "shell" else self._with_session_bindings(bindings),
            prelude=options.get("prelude", first.prelude if language == first.language else ""),
            inputs=options.get("inputs"),
            files=options.get("files"),
            limits=overlay(first.limits, options.get("limits")),
            signal=options.get("signal"),
            on_log=options.get("on_log"),
            strict=options.get("strict", first.strict),
            mode=options.get("mode", first.mode),
            stdin=options.get("stdin"),
            on_output=options.get("on_output", first.on_output),
            args=options.get("args", ()),
            return_files=options.get(
                "return_files", first.return_files is None or first.return_files
            ),
            background=first.background,
            keep_figures=first.keep_figures,
            packages=first.packages,
            installable=engine.settings.installable,
        )
        if language == "typescript" and request.limits.memory_bytes > first.limits.memory_bytes:
            raise ValueError("Node's heap is sized as it starts; raise memory_bytes on the session")
        return await engine.run(request, state)

    async def snapshot(self) -> "Snapshot":
        """Capture its files and variables, once its earlier runs have ended.

        Raise `SnapshotError` if that fails. A name that cannot be saved is only `skipped`.
        """
        from remote_runtime.host.saving.copies import take_snapshot

        return await take_snapshot(*self._bind())

    async def fork(self, n: int) -> list["Session"]:
        """Make `n` sessions, each with its own copy of the files and variables, and no name.

        The caller closes them. Raise `SnapshotError` if they cannot be made.
        """
        from remote_runtime.host.saving.copies import fork

        if type(n) is not int or not 0 <= n <= _MAX_FORKS:
            raise ValueError(f"n must be a number from 0 to {_MAX_FORKS}, not {n!r}")
        engine, state = self._bind()
        arguments = (self._current_engine, self._first, self._bindings, self._idle_seconds)
        children = [Session(*arguments) for _ in range(n)]
        try:
            await fork(engine, state, [child._bind()[1] for child in children])
        except BaseException:
            with outside_cancel_scopes():
                await asyncio.gather(*(child.aclose() for child in children))
            raise
        for child in children:
            child._tags = Tags(self.tags)
        return children

    async def aclose(self) -> None:
        """End the live runs, and wait until its process and folder are gone. A store keeps it."""
        self._closed = True
        if self._bound is not None and self._is_bound_here():
            engine, state = self._bound
            await engine.close_session(state)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _workspace(self) -> "Workspace":
        from remote_runtime.host.workspace import Workspace

        return Workspace(*self._bind())

    def _with_session_bindings(self, bindings: Bindings | None) -> Bindings | BindingTable:
        if bindings:
            return {**self._bindings, **bindings}
        if self._table.is_outdated:
            self._table = BindingTable(self._bindings)
        return self._table

    def _is_bound_here(self) -> bool:
        return self._bound_to == (os.getpid(), asyncio.get_running_loop())

    def _bind(self) -> tuple[Engine, SessionState]:
        if self._closed:
            raise RuntimeClosedError("this session is closed; open a new one")
        engine = self._current_engine()
        if self._bound is None or not self._is_bound_here():
            state = engine.open_session(self._new_state(engine))
            if self._bound is not None and self._address is None:
                state.unreported_loss = Loss("it was moved to another event loop or process")
            self._bound, self._bound_to = (engine, state), (os.getpid(), asyncio.get_running_loop())
        return self._bound

    def _new_state(self, engine: Engine) -> SessionState:
        first, idle_seconds, origin = self._first, self._idle_seconds, None
        if self._snapshot is not None:
            from remote_runtime.host.saving.restore import Origin

            origin = Origin.of(self._snapshot, is_overlaid=True)
        if self._address is None:
            return SessionState(engine, first, idle_seconds, origin)
        from remote_runtime.host.saving.named import NamedSession

        return NamedSession(engine, first, idle_seconds, self._address, self._tags, origin)
