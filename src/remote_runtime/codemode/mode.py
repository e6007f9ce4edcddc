"""`CodeMode` and `CodeSession`, which run programs with the tools as their bindings."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, Literal, Self, TypedDict, Unpack

from remote_runtime import (
    AbortSignal,
    ConfigurationError,
    ErrorKind,
    Files,
    Limits,
    LogEntry,
    Output,
    Phase,
    RunError,
    RunResult,
    Runtime,
    RuntimeClosedError,
    Session,
    StoreError,
)
from remote_runtime.codemode import guide, stubs
from remote_runtime.codemode.audit import Auditor, AuditRecord, AuditTarget
from remote_runtime.codemode.catalogue import Catalogue, ServerStatus
from remote_runtime.codemode.discovery import why_unavailable
from remote_runtime.codemode.functions import Functions, FunctionSource
from remote_runtime.codemode.membership import Membership, StoredMembership, groups_in
from remote_runtime.codemode.plugins import load_plugins
from remote_runtime.codemode.policy import Policy, could_reach, strict_groups
from remote_runtime.codemode.preludes import prelude
from remote_runtime.codemode.sources import ToolSource
from remote_runtime.codemode.stash import Stash, StashLimits
from remote_runtime.codemode.toolbox import Shared, Toolbox
from remote_runtime.limits import overlay

_LANGUAGES = {"python": "python", "typescript": "typescript", "javascript": "typescript"}
_FREE_CALLS = 10_000  # for `actions` and the stash, which do not come out of the tools' budget
_LISTING_SECONDS = 60


class ExecuteOptions(TypedDict, total=False):
    """As for `Runtime.run`. `limits.calls` is the budget of tool calls and resource reads."""

    inputs: Mapping[str, object] | None
    files: Files | None
    limits: Limits | None
    signal: AbortSignal | None
    on_log: Callable[[LogEntry], Awaitable[object] | object] | None
    on_output: Callable[[Output], Awaitable[object] | object] | None


class CodeMode:
    """Runs programs that call tools. The tools, and their secrets, stay on the host.

    `servers` maps each name to a `ToolSource` or to Python functions. Closing this closes them,
    and the runtime too unless it was passed in. `unavailable` maps the names of servers that could
    not be set up to the reasons, which programs are told.
    """

    def __init__(
        self,
        servers: Mapping[str, ToolSource | Functions] | None = None,
        *,
        runtime: Runtime | None = None,
        policy: Policy | None = None,
        stash: StashLimits | None = None,
        audit: AuditTarget | None = None,
        secrets: Iterable[str] = (),
        resource_bytes: int = 2**20,
        plugins: bool = True,
        unavailable: Mapping[str, str] | None = None,
    ) -> None:
        if isinstance(secrets, str) or resource_bytes < 1:
            raise ConfigurationError("secrets must be a list, and resource_bytes positive")
        if not isinstance(runtime, Runtime | None):
            raise TypeError(f"runtime must be a Runtime, not {type(runtime).__name__}")
        policy = policy or Policy()
        sources, plugin_secrets = load_plugins() if plugins else ({}, [])
        for name, given in (servers or {}).items():
            if name in sources:
                raise ConfigurationError(f"the server {name!r} has the name of a plug-in")
            sources[name] = given if isinstance(given, ToolSource) else FunctionSource(given)
        unavailable = unavailable or {}
        try:
            catalogue = Catalogue(sources, unavailable, policy)
        except ValueError as error:
            raise ConfigurationError(str(error)) from None
        self._shared = Shared(
            catalogue=catalogue,
            policy=policy,
            groups=strict_groups(policy, [*sources, *unavailable]),
            stash=Stash(stash or StashLimits()),
            secrets=[*secrets, *plugin_secrets],
            resource_bytes=resource_bytes,
            is_audited=audit is not None,
        )
        self._runtime, self._owns_runtime = runtime or Runtime(), runtime is None
        if self._shared.groups and (leak_route := _leak_route(self._runtime)):
            raise ConfigurationError(
                f"strict groups cannot hold while programs {leak_route}; give up one of them"
            )
        self._auditor = None if audit is None else Auditor(audit)

    @property
    def servers(self) -> list[str]:
        """Their names, as programs spell them."""
        return list(self._shared.catalogue.servers)

    @property
    def runtime(self) -> Runtime:
        """Where its programs run. It also lists and deletes the named sessions."""
        return self._runtime

    @property
    def descriptions(self) -> dict[str, str]:
        """What to tell a model about the two tools, `search` and `execute`."""
        return {
            "search": guide.for_search(self.servers),
            "execute": guide.for_execute(self.servers, self._runtime),
        }

    @property
    def instructions(self) -> dict[str, str]:
        """The advice to a model from each server that has some, and has been listed by now."""
        servers = self._shared.catalogue.servers
        return {alias: it.instructions for alias, it in servers.items() if it.instructions}

    async def check(self) -> list[ServerStatus]:
        """List every server's tools, however long each takes to start. No program is run."""
        catalogue = self._shared.catalogue
        await asyncio.gather(*(it.ready(is_needed=True) for it in catalogue.servers.values()))
        bound = (
            ServerStatus(
                name=server.name,
                tools={entry.name: entry.tool for entry in server.entries.values()},
                withheld={f"{alias}.{it}": why for it, why in server.listing.withheld.items()},
                reason=why_unavailable(server, self._shared.redact),
            )
            for alias, server in catalogue.servers.items()
        )
        unbound = (
            ServerStatus(name=name, tools={}, withheld={}, reason=reason)
            for name, reason in catalogue.unbound.items()
        )
        return [*bound, *unbound]

    async def execute(
        self,
        code: str,
        *,
        language: str = "python",
        client: str | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> RunResult:
        """Run a program with the tools. Clients share neither a stash nor a sandbox."""
        return await self._run("execute", code, language, client, None, options)

    async def search(
        self,
        code: str,
        *,
        language: str = "python",
        client: str | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> RunResult:
        """Run a program that has `actions`, and no tool, resource or stash."""
        return await self._run("search", code, language, client, None, options)

    def session(
        self,
        *,
        language: str = "python",
        client: str | None = None,
        name: str | None = None,
        tenant: str | None = None,
    ) -> "CodeSession":
        """Open a session, whose programs keep their variables and their strict group.

        With a `name`, both are stored, and any process that opens the name goes on with them.
        The name belongs to `tenant`, which is the client unless it is given.
        """
        tenant = client if tenant is None else tenant
        session = self._runtime.session(
            language=_canonical_language(language), tenant=tenant, name=name
        )
        membership = Membership()
        if name is not None:
            servers = {server.name for server in self._shared.catalogue.servers.values()}
            membership = StoredMembership(session, servers, self._shared.groups)
        return CodeSession(self, session, membership, language, client, tenant)

    async def stubs(self, language: str = "python", names: Collection[str] = ("*",)) -> str:
        """Typed declarations, for a prompt, of the tools that match these patterns."""
        patterns = [names] if isinstance(names, str) else names
        wanted = [it for it in self.servers if any(could_reach(name, it) for name in patterns)]
        await self._shared.catalogue.ready(wanted)
        chosen = (
            entry
            for entry in self._shared.catalogue.entries()
            if any(name == entry.server or fnmatchcase(entry.name, name) for name in patterns)
        )
        return await asyncio.to_thread(stubs.render, chosen, _canonical_language(language))

    async def aclose(self) -> None:
        self._shared.is_closed = True
        try:
            if self._owns_runtime:
                await self._runtime.aclose()
        finally:
            self._shared.stash.clear()
            await self._shared.catalogue.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(
        self,
        mode: Literal["execute", "search"],
        code: str,
        language: str,
        client: str | None,
        session: "CodeSession | None",
        options: ExecuteOptions,
    ) -> RunResult:
        if self._shared.is_closed:
            raise RuntimeClosedError("this CodeMode is closed; make a new one")
        if unknown := options.keys() - ExecuteOptions.__optional_keys__:
            raise TypeError(f"{mode} takes no argument {min(unknown)!r}")
        language = _canonical_language(language)
        limits = overlay(self._runtime.limits, options.get("limits"))
        membership, name = (
            (session._membership, session._session.name) if session else (Membership(), None)
        )
        toolbox = Toolbox(self._shared, language, client, membership, limits.calls)
        arguments: dict[str, Any] = {
            **options,
            "limits": limits.model_copy(update={"calls": limits.calls + _FREE_CALLS}),
            "bindings": toolbox.bindings() if mode == "execute" else toolbox.search_bindings(),
            "prelude": prelude(language, limits.parallel_calls),
        }

        async def audit(outcome: str, phase: str | None) -> None:
            if self._auditor is not None:
                record = AuditRecord(
                    started_at=started_at,
                    client=client,
                    mode=mode,
                    language=language,
                    code_sha256=_sha256(code),
                    seconds=time.monotonic() - began,
                    outcome=outcome,
                    phase=phase,
                    events=toolbox.events,
                    session_sha256=None if name is None else _sha256(name),
                )
                await self._auditor.write(record)

        started_at, began = datetime.now(UTC), time.monotonic()
        try:
            if session is not None:
                result = await session._step(code, language=language, **arguments)
            else:
                result = await self._runtime.run(
                    code, language=language, tenant=client, **arguments
                )
        except asyncio.CancelledError:
            await audit("cancelled", None)
            raise
        error = result.error
        await audit(error.kind.value if error else "ok", error.phase.value if error else None)
        return toolbox.remarks.add_to(result)


class CodeSession:
    """Made by `CodeMode.session`. Use it with `async with`."""

    def __init__(
        self,
        mode: CodeMode,
        session: Session,
        membership: Membership,
        language: str,
        client: str | None,
        tenant: str | None,
    ) -> None:
        self._mode = mode
        self._session = session
        self._language = language
        self._client = client
        self._tenant = tenant
        self._membership = membership
        self._step_lock = asyncio.Lock()  # so that a step is checked just before it runs

    async def execute(
        self, code: str, *, language: str | None = None, **options: Unpack[ExecuteOptions]
    ) -> RunResult:
        """Each language has its own variables. They share the files and the strict group."""
        language = self._language if language is None else language
        return await self._mode._run("execute", code, language, self._client, self, options)

    async def aclose(self) -> None:
        await self._session.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _step(self, code: str, **arguments: Any) -> RunResult:
        if self._session.name is None or not _leak_route(self._mode.runtime):
            return await self._session.run(code, **arguments)
        async with self._step_lock:
            try:
                await self._check_is_in_no_group()
            except (StoreError, TimeoutError) as error:
                message = (
                    error.strerror or f"the session store did not answer in {_LISTING_SECONDS} s"
                )
                return RunResult(
                    error=RunError(
                        kind=ErrorKind.STORE, phase=Phase.SETUP, message=message, may_have_run=False
                    )
                )
            return await self._session.run(code, **arguments)

    async def _check_is_in_no_group(self) -> None:
        """Refuse to start a step that could send a strict group's data out without any tool.

        The session's own tags are current only once a step has started, so the store is asked.
        """
        async with asyncio.timeout(_LISTING_SECONDS):
            stored = await self._mode.runtime.list_sessions(tenant=self._tenant)
        for info in stored:
            if info.name == self._session.name and (groups := groups_in(info.tags)):
                raise ConfigurationError(
                    f"the session {info.name!r} has used the strict group {min(groups)!r}, so it "
                    f"cannot run while programs {_leak_route(self._mode.runtime)}; "
                    "use a new session"
                )


def _leak_route(runtime: Runtime) -> str | None:
    """How a program could send data out with no tool, if it could.

    The package names that a program asks for go to the package index, so a session's next program
    could encode in them what the last one read. Even a choice among permitted names carries data.
    """
    if runtime.network:
        return "have the network"
    return "can ask for packages (`installable`)" if runtime.installable else None


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _canonical_language(language: str) -> str:
    if language not in _LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(_LANGUAGES)}, not {language!r}")
    return _LANGUAGES[language]
