"""The asynchronous front."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import remote_runtime  # Through it, what is only for saving is loaded when it is first used.
from remote_runtime.abort import AbortSignal
from remote_runtime.bindings import Bindings
from remote_runtime.configuration import ConfigurationError, configure
from remote_runtime.handles import RunHandle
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
from remote_runtime.host.sandbox import PooledSandbox
from remote_runtime.host.uploads import Files
from remote_runtime.limits import Limits, fields_set_in, overlay
from remote_runtime.misspellings import warn_of_misspellings
from remote_runtime.packages.requirements import parse
from remote_runtime.providers.registry import provider_named
from remote_runtime.providers.seam import Provider
from remote_runtime.results import RunResult
from remote_runtime.session import RuntimeClosedError, Session, StepOptions
from remote_runtime.settings import Settings
from remote_runtime.stats import RuntimeStats, total

if TYPE_CHECKING:
    from remote_runtime.store.head import Address


class RuntimeOptions(TypedDict, total=False):
    """Each is described in docs/configuration.md. `None` leaves it to its variable or default."""

    network: bool | Sequence[str] | None
    env: Mapping[str, str] | None
    read_only: Sequence[str | os.PathLike[str]] | None
    state_dir: str | os.PathLike[str] | None
    preload: Sequence[str] | None
    packages: Sequence[str] | None
    installable: bool | Sequence[str] | None
    install_seconds: float | str | None
    package_cache_bytes: int | str | None
    session_idle_seconds: float | str | None
    session_store: str | os.PathLike[str] | None
    session_expiry_seconds: float | str | None
    max_snapshot_bytes: int | str | None
    setup_seconds: float | str | None
    heartbeat_seconds: float | str | None
    reconnect_seconds: float | str | None
    min_sandboxes: int | None
    max_sandboxes: int | None
    runs_per_sandbox: int | None
    sandbox_max_runs: int | None
    sandbox_idle_seconds: float | str | None
    sandbox_max_seconds: float | str | None
    max_concurrent_runs: int | None
    max_queued_runs: int | None
    queue_seconds: float | str | None
    host_threads: int | None


class RunOptions(StepOptions, total=False):
    """The arguments of `Runtime.run`."""

    tenant: str | None
    packages: Sequence[str] | None


class SessionOptions(TypedDict, total=False):
    """The arguments of `Runtime.session`."""

    language: str
    mode: Mode
    bindings: Bindings | None
    inputs: Mapping[str, object] | None
    files: Files | None
    prelude: str
    limits: Limits | None
    on_output: OnOutput | None
    strict: bool
    tenant: str | None
    idle_seconds: float | None
    background: bool
    return_files: ReturnFiles
    keep_figures: bool
    name: str | None
    snapshot: "remote_runtime.Snapshot | None"
    packages: Sequence[str] | None


class Runtime:
    """Runs programs in sandboxes, which it makes on first use and removes when it is closed."""

    def __init__(
        self,
        provider: str | Provider | None = None,
        *,
        limits: Limits | None = None,
        **options: Unpack[RuntimeOptions],
    ) -> None:
        if unknown := options.keys() - RuntimeOptions.__optional_keys__:
            if (option := min(unknown)) in Limits.model_fields:
                raise TypeError(f"{option} is a limit; pass limits=Limits({option}=...)")
            known = ", ".join(RuntimeOptions.__annotations__)
            raise TypeError(f"unknown option {option!r}; there are limits, {known}")
        if not isinstance(provider, str | Provider | None):
            raise TypeError(f"provider must be a name or a Provider, not {type(provider).__name__}")
        name = provider.name if isinstance(provider, Provider) else provider
        self._settings = configure(Settings, {**options, "provider": name})
        self._limits = configure(Limits, fields_set_in(limits))
        warn_of_misspellings(self._settings.provider)
        if not isinstance(provider, Provider):
            try:
                provider = provider_named(self._settings.provider)
            except LookupError as error:
                source = "REMOTE_RUNTIME_PROVIDER" if provider is None else "provider"
                raise ConfigurationError(f"{source}: {error}") from None
        self._provider = provider
        self._closed = False
        # By process too: a forked child must neither use its parent's engines nor finalise them.
        self._engines: dict[tuple[int, asyncio.AbstractEventLoop], Engine] = {}
        self._orphans: dict[int, list[PooledSandbox]] = {}  # of closed event loops, by process

    @property
    def limits(self) -> Limits:
        """The limits of a run that sets none of its own."""
        return self._limits

    @property
    def network(self) -> bool:
        """Whether programs have been granted the network, or any host on it."""
        return bool(self._settings.network)

    @property
    def allowed_hosts(self) -> tuple[str, ...]:
        """The patterns of the allow-list. It is empty with the whole network, and with none."""
        return self._settings.allowed_hosts

    @property
    def packages(self) -> tuple[str, ...]:
        """The requirements that every run is given, with `npm:` before those for npm."""
        return tuple(self._settings.packages.as_list())

    @property
    def installable(self) -> bool | tuple[str, ...]:
        """What a program itself may ask for: anything, nothing, or names that match a pattern."""
        return self._settings.installable

    @property
    def running(self) -> list[RunHandle]:
        """A handle on each run that has not ended yet, oldest first."""
        live = [item for _, engine in self._own_engines() for item in engine.live.copy().items()]
        return [RunHandle(run, task) for run, task in live if not task.done()]

    async def run(
        self,
        code: str,
        *,
        language: str = "python",
        bindings: Bindings | None = None,
        inputs: Mapping[str, object] | None = None,
        files: Files | None = None,
        prelude: str = "",
        limits: Limits | None = None,
        signal: AbortSignal | None = None,
        on_log: OnLog | None = None,
        strict: bool = False,
        tenant: str | None = None,
        mode: Mode = "function",
        stdin: Stdin | None = None,
        on_output: OnOutput | None = None,
        args: Sequence[str] = (),
        return_files: ReturnFiles = True,
        packages: Sequence[str] | None = None,
    ) -> RunResult:
        """Run `code` as a new process in a new, empty folder, and return how it ended.

        This raises only for misuse, before anything has happened, and for the cancellation of the
        calling task, which ends the run first.
        """
        request = self._prepare(
            code,
            language=language,
            bindings=bindings,
            inputs=inputs,
            files=files,
            prelude=prelude,
            limits=limits,
            signal=signal,
            on_log=on_log,
            strict=strict,
            tenant=tenant,
            mode=mode,
            stdin=stdin,
            args=args,
            return_files=return_files,
            on_output=on_output,
            packages=packages,
        )
        return await self._engine().run(request)

    def start(self, code: str, **options: Unpack[RunOptions]) -> RunHandle:
        """As `run`, but return at once. The run goes on until it ends, whoever waits for it."""
        request = self._prepare(code, **options)
        engine = self._engine()
        run = engine.start(request)
        return RunHandle(run, engine.live[run])

    def session(
        self,
        *,
        language: str = "python",
        bindings: Bindings | None = None,
        inputs: Mapping[str, object] | None = None,
        files: Files | None = None,
        prelude: str = "",
        limits: Limits | None = None,
        strict: bool = False,
        tenant: str | None = None,
        idle_seconds: float | None = None,
        mode: Mode = "function",
        on_output: OnOutput | None = None,
        background: bool = False,
        return_files: ReturnFiles = True,
        keep_figures: bool = False,
        name: str | None = None,
        snapshot: "remote_runtime.Snapshot | None" = None,
        packages: Sequence[str] | None = None,
    ) -> Session:
        """Open a session, whose runs keep their variables and files. Use it with `async with`.

        `inputs` and `files` are given to its first run. The inputs are given again to each new
        interpreter, and the files whenever its folder was lost. With `background`, processes,
        threads and timers go on between its runs.

        With a `name`, it is stored after each run, and any process that opens the name goes on
        with it. It starts from `snapshot`, unless the name has been stored already.
        """
        if snapshot is not None and not isinstance(snapshot, remote_runtime.Snapshot):
            kind = type(snapshot).__name__
            raise TypeError(f"snapshot must be a Snapshot, not {kind}; see Snapshot.from_bytes")
        address = None if name is None else _address(name, tenant)
        first = self._prepare(
            "",
            language=language,
            bindings=bindings,
            inputs=inputs,
            files=files,
            prelude=prelude,
            limits=limits,
            strict=strict,
            tenant=tenant,
            mode=mode,
            on_output=on_output,
            return_files=return_files,
            packages=packages,
        )
        first = replace(first, background=bool(background), keep_figures=bool(keep_figures))
        settings = self._settings
        if idle_seconds is not None:
            settings = configure(Settings, {**dict(settings), "session_idle_seconds": idle_seconds})
        idle_seconds = settings.session_idle_seconds
        return Session(self._engine, first, bindings, idle_seconds, address, snapshot)

    async def list_sessions(
        self, *, tenant: str | None = None, all_tenants: bool = False
    ) -> "list[remote_runtime.SessionInfo]":
        """The tenant's named sessions, the latest saved first. It can raise `StoreError`."""
        if not isinstance(tenant, str | None):
            raise TypeError(f"tenant must be a str, not {type(tenant).__name__}")
        if all_tenants and tenant is not None:
            raise ValueError("give either a tenant or all_tenants")
        return await self._engine().store.make(
            lambda store: store.describe_all(tenant, all_tenants=all_tenants), is_long=True
        )

    async def delete_session(self, name: str, *, tenant: str | None = None) -> bool:
        """Remove a named session from the store, and return whether it was there."""
        address = _address(name, tenant)
        return await self._engine().store.make(lambda store: store.delete(address))

    def stats(self) -> RuntimeStats:
        """What is going on now, and counts since the runtime was made."""
        engines = [engine.stats() for _, engine in self._own_engines()]
        orphans = len(self._orphans.get(os.getpid(), ()))
        return total([*engines, RuntimeStats(sandboxes=orphans)])

    async def aclose(self) -> None:
        """End the live runs, and wait until every sandbox is gone. It may be called again."""
        self._closed = True
        here, engines = asyncio.get_running_loop(), self._own_engines()
        if orphans := self._orphans.pop(os.getpid(), None):
            engines.append((here, Engine(self._provider, self._settings, self._limits, orphans)))
        with outside_cancel_scopes():
            for loop, engine in engines:
                if loop is here:
                    await engine.dispose()
                elif loop.is_running():
                    disposal = asyncio.run_coroutine_threadsafe(engine.dispose(), loop)
                    await asyncio.wrap_future(disposal)
                elif not loop.is_closed():
                    await asyncio.to_thread(loop.run_until_complete, engine.dispose())

    async def __aenter__(self) -> Self:
        self._check_open()
        self._engine()  # which starts the warm minimum
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Runtime provider={self._provider.name!r}{' closed' * self._closed}>"

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeClosedError("this runtime is closed; make a new one")

    def _prepare(self, code: str, **options: Unpack[RunOptions]) -> Request:
        self._check_open()
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"a run takes no argument {min(unknown)!r}")
        arguments: dict[str, Any] = {**options}
        arguments["limits"] = overlay(self._limits, options.get("limits"))
        arguments["packages"] = self._settings.packages
        if (packages := options.get("packages")) is not None:
            language = language_named(options.get("language", "python"))
            arguments["packages"] |= parse(packages, language=language)
        return prepare(code, installable=self._settings.installable, **arguments)

    def _engine(self) -> Engine:
        key = (os.getpid(), asyncio.get_running_loop())
        if key not in self._engines:
            self._own_engines()  # which makes orphans of the sandboxes of closed event loops
            orphans = self._orphans.pop(os.getpid(), [])
            self._engines[key] = Engine(self._provider, self._settings, self._limits, orphans)
        self._check_open()  # last, so that an engine that `aclose` has just missed is never used
        return self._engines[key]

    def _own_engines(self) -> list[tuple[asyncio.AbstractEventLoop, Engine]]:
        """Those of this process. One whose loop has closed leaves its sandboxes to the next."""
        own = []
        for (pid, loop), engine in self._engines.copy().items():
            if pid == os.getpid() and not loop.is_closed():
                own.append((loop, engine))
            elif pid == os.getpid() and self._engines.pop((pid, loop), None) is not None:
                self._orphans.setdefault(pid, []).extend(engine.pool.abandon())
                engine.release_threads()
        return own


def _address(name: str, tenant: str | None) -> "Address":
    from remote_runtime.store.head import Address

    return Address.checked(name, tenant)
