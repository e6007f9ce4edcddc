"""One run's bindings. Their calls are checked, budgeted, redacted and audited here."""

import asyncio
import codecs
import copy
import functools
import inspect
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import ValidationError, validate_call

from remote_runtime import Namespace, on_host_thread
from remote_runtime.codemode import replies
from remote_runtime.codemode.audit import AuditEvent, digest
from remote_runtime.codemode.catalogue import Catalogue, Entry, Server
from remote_runtime.codemode.discovery import Discovery
from remote_runtime.codemode.errors import ToolError
from remote_runtime.codemode.membership import Membership, Provenance
from remote_runtime.codemode.packing import pack, unpack
from remote_runtime.codemode.policy import Policy, ToolCall
from remote_runtime.codemode.redaction import redact, texts_in
from remote_runtime.codemode.remarks import Remarks
from remote_runtime.codemode.sources import Reply, Resource
from remote_runtime.codemode.stash import Stash
from remote_runtime.codemode.workload import Budget, Workload, checkpoint, is_large, leave_loop

_logger = logging.getLogger("remote_runtime")
_MOST_ARGUMENTS = 1000


@dataclass
class Shared:
    """What all the runs of a `CodeMode` have in common."""

    catalogue: Catalogue
    policy: Policy
    groups: Mapping[str, str]
    stash: Stash
    secrets: list[str]
    resource_bytes: int
    is_audited: bool
    is_closed: bool = False

    def redact(self, text: str, given: object = None) -> str:
        """`given` is what the program passed, which there is no point in hiding from it."""
        sources = [server.source for server in self.catalogue.servers.values()]
        secrets = [*self.secrets, *(secret for source in sources for secret in source.secrets)]
        plain_values = [value for source in sources for value in source.plain_values]
        return redact(text, secrets, plain_values=plain_values, passed=texts_in(given))


class Toolbox:
    def __init__(
        self, shared: Shared, language: str, client: str | None, membership: Membership, budget: int
    ) -> None:
        self.events: list[AuditEvent] = []
        self.remarks = Remarks()
        self._shared = shared
        self._client = client
        self._membership = membership
        self._budget = Budget(budget)
        self._language = language
        self._work = Workload()
        # These keep calls in order, though one may wait for a listing or for a value to be packed.
        self._server_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._stash_lock = asyncio.Lock()
        self._discovery = Discovery(shared.catalogue, language, shared.redact, self._work)

    def search_bindings(self) -> dict[str, Namespace]:
        return {"actions": _namespace(self._actions())}

    def bindings(self) -> dict[str, Namespace]:
        servers = {
            alias: Namespace({}, default=functools.partial(self._call, server))
            for alias, server in self._shared.catalogue.servers.items()
        }
        resources = {"list": self._list_resources, "read": self._read}
        stash = {"put": self._put, "get": self._get, "delete": self._delete, "keys": self._keys}
        actions = {**self._actions(), "call": self._call_in_full}
        own: dict[str, Mapping[str, Any]]
        own = {"actions": actions, "resources": resources, "stash": stash}
        return servers | {name: _namespace(methods) for name, methods in own.items()}

    def _actions(self) -> dict[str, Callable[..., Any]]:
        # A tool call is charged to the budget up front. Actions are free until they use much CPU.
        work = Workload(self._budget)
        catalogue = self._shared.catalogue
        return Discovery(catalogue, self._language, self._shared.redact, work).functions()

    async def _call(self, server: Server, tool_name: str, /, *args: Any, **keywords: Any) -> object:
        name, reply = await self._reply_to(server, tool_name, args, keywords)
        if reply.parts and (parts := await self._work.do(lambda: replies.left_out_of_value(reply))):
            self.remarks.add_left_out(name, parts)
        if replies.gives_json_text(reply):
            self.remarks.add_json_text(name)
        return reply.value

    async def _call_in_full(
        self, name: str, arguments: dict[str, Any] | None = None, /, **keywords: Any
    ) -> dict[str, object]:
        try:
            server, tool_name = await self._discovery.split(name)
        except ToolError:
            self._budget.charge()
            raise
        _, reply = await self._reply_to(server, tool_name, (), {**(arguments or {}), **keywords})
        return await self._work.do(lambda: replies.in_full(reply))

    async def _reply_to(
        self, server: Server, tool_name: str, args: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[str, Reply]:
        """Call a tool. Return its name as programs spell it, and what it sent."""
        is_one_object = len(args) == 1 and isinstance(args[0], dict) and not keywords
        given = args[0] if is_one_object else keywords
        async with self._audited("call", None, given) as event:
            async with self._server_locks[server.alias]:
                entry = await self._discovery.look_up(server, tool_name)
            event.name = entry.name if entry else None
            # Refusing a call is work for the host too, so it is charged whatever comes of it.
            self._budget.charge()
            entry = entry or await self._discovery.refuse_unknown(server, tool_name)
            if args and not is_one_object:
                problem = f"{entry.name} takes its arguments by name"
                signature = await self._discovery.signature(entry)
                raise ToolError(problem, code="invalid-arguments", signature=signature)
            arguments = await self._discovery.arguments_for(entry, given)
            self._join(server)
            await self._approve(server, entry, arguments, given)
            async with self._redacting_errors(entry.name, given):
                return entry.name, await server.source.call_in_full(entry.tool.name, arguments)

    async def _approve(
        self, server: Server, entry: Entry, arguments: dict[str, Any], given: dict[str, Any]
    ) -> None:
        if (approve := self._shared.policy.approve) is None:
            return
        copied = await self._work.do(lambda: _copy(arguments, given))
        call = ToolCall(
            server=server.name,
            tool=entry.tool.name,
            spelling=entry.name,
            arguments=copied,
            client=self._client,
            read_only=entry.tool.read_only,
            destructive=entry.tool.destructive,
        )
        try:
            is_async = any(map(inspect.iscoroutinefunction, (approve, type(approve).__call__)))
            verdict = approve(call) if is_async else await on_host_thread(lambda: approve(call))
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
        except Exception as error:
            if isinstance(error, ToolError) and error.code == "not-approved":
                raise
            _logger.exception("Approval failed, so %s was refused", entry.name)
            verdict = False
        if verdict is not True:
            raise ToolError(f"this call to {server.alias} was not approved", code="not-approved")

    async def _list_resources(self, server: str) -> list[dict[str, object]]:
        async with self._audited("read", None, None) as event:
            chosen = self._resource_server(server, event)
            async with self._redacting_errors(chosen.alias):
                resources = list(await chosen.source.resources())
                return await self._work.do(lambda: _as_dicts(resources))

    async def _read(self, server: str, uri: str) -> dict[str, object]:
        async with self._audited("read", None, uri) as event:
            chosen = self._resource_server(server, event)
            async with self._redacting_errors(chosen.alias, uri):
                content = await chosen.source.read(uri)
        data = content.encode(errors="replace") if isinstance(content, str) else content
        kept = data[: self._shared.resource_bytes]
        # An incremental decoder holds back a character that the cut has split.
        text = codecs.getincrementaldecoder("utf-8")().decode if isinstance(content, str) else bytes
        return {"content": text(kept), "fragment": len(kept) < len(data), "total_bytes": len(data)}

    def _resource_server(self, name: str, event: AuditEvent) -> Server:
        server = self._shared.catalogue.server(name)
        event.name = server.alias
        if not server.permits("resources", "resources"):
            raise ToolError(f"the resources of {server.alias} are not allowed here", code="denied")
        self._budget.check()
        self._join(server)
        self._budget.charge()
        return server

    async def _put(self, key: str, value: Any, seconds: float | None = None) -> None:
        async with self._stash_lock, self._audited("stash", "put", key):
            packed = await self._work.do(lambda: pack(value))
            self._check_open()
            self._shared.stash.put(self._client, self._membership, key, packed, seconds)

    async def _get(self, key: str) -> object:
        async with self._stash_lock, self._audited("stash", "get", key):
            if (packed := self._shared.stash.get(self._client, self._membership, key)) is None:
                return None
            return await self._work.do(lambda: unpack(packed))

    async def _delete(self, key: str) -> bool:
        async with self._stash_lock, self._audited("stash", "delete", key):
            return self._shared.stash.delete(self._client, self._membership, key)

    async def _keys(self) -> list[str]:
        async with self._stash_lock, self._audited("stash", "keys", None):
            return self._shared.stash.keys(self._client, self._membership)

    def _join(self, server: Server) -> None:
        provenance = Provenance(self._shared.groups.get(server.name), frozenset([server.name]))
        self._membership.join(provenance, f"the server {server.alias}")

    def _check_open(self) -> None:
        if self._shared.is_closed:
            raise ToolError("the host has closed its tools", code="unavailable")

    @asynccontextmanager
    async def _redacting_errors(self, name: str, given: object = None) -> AsyncIterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            report = functools.partial(self._redacted_error, name, error, given)
            raise await self._work.do(report) from None

    def _redacted_error(self, name: str, error: BaseException, given: object) -> ToolError:
        """Log a source's failure, and return what the program may be told of it."""
        reason = str(error) or type(error).__name__
        details: dict[str, Any] = {"retryable": isinstance(error, TimeoutError | ConnectionError)}
        if isinstance(error, ToolError):  # its fields were written for the program
            reason, details = error._reason, error.details
        _logger.warning("%s failed", name, exc_info=error)
        return ToolError(f"{name} failed: {self._shared.redact(reason, given)}", **details)

    @asynccontextmanager
    async def _audited(
        self, kind: Literal["call", "read", "stash"], name: str | None, subject: object
    ) -> AsyncIterator[AuditEvent]:
        # This is queued even with nothing to hash, so that a program's calls stay in order.
        sha256 = await self._work.do(lambda: digest(subject) if self._shared.is_audited else "")
        event, began = AuditEvent(kind=kind, name=name, sha256=sha256), time.monotonic()
        self.events.append(event)
        try:
            self._check_open()
            yield event
            event.outcome = "ok"
        except ToolError as error:
            event.outcome = error.code
            raise
        finally:
            event.seconds = time.monotonic() - began


def _copy(arguments: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    # Converted arguments may be objects of any class, so it is what was given that is measured.
    if is_large(given):
        leave_loop()
    return copy.deepcopy(arguments)


def _as_dicts(resources: Sequence[Resource]) -> list[dict[str, object]]:
    listed = []
    for resource in resources:
        checkpoint()
        listed.append(asdict(resource))
    return listed


def _namespace(methods: Mapping[str, Any]) -> Namespace:
    return Namespace({name: _with_validation(name, method) for name, method in methods.items()})


def _with_validation(name: str, method: Any) -> Callable[..., Any]:
    """Turn arguments of the wrong shape into an error that shows the right one."""

    @functools.wraps(method)
    async def call(*args: Any, **kwargs: Any) -> object:
        if len(args) + len(kwargs) > _MOST_ARGUMENTS:  # pydantic would describe each extra one
            raise ToolError(f"{name} was given too many arguments", code="invalid-arguments")
        try:
            return await _validating(method.__func__)(method.__self__, *args, **kwargs)
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            signature = f"{name}{inspect.signature(method)}".replace("typing.", "")
            raise ToolError(problem, code="invalid-arguments", signature=signature) from None

    return call


_validating: Callable[[Any], Any] = functools.cache(validate_call)
