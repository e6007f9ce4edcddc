"""One run's way to the tools, resources and stash: checked, budgeted, redacted and audited."""

import codecs
import copy
import functools
import inspect
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import ValidationError, validate_call

from remote_runtime import Namespace, on_host_thread
from remote_runtime.codemode.audit import AuditEvent, digest
from remote_runtime.codemode.catalogue import Catalogue, Server
from remote_runtime.codemode.discovery import Discovery
from remote_runtime.codemode.errors import ToolError, redact
from remote_runtime.codemode.policy import Membership, Policy, ToolCall
from remote_runtime.codemode.stash import Stash

_logger = logging.getLogger("remote_runtime")


@dataclass
class Shared:
    """What all the runs of a `CodeMode` have in common."""

    catalogue: Catalogue
    policy: Policy
    groups: Mapping[str, str]
    stash: Stash
    secrets: list[str]
    resource_bytes: int
    is_closed: bool = False

    def redact(self, text: str) -> str:
        theirs = (secret for s in self.catalogue.servers.values() for secret in s.source.secrets)
        return redact(text, [*self.secrets, *theirs])


class Toolbox:
    def __init__(
        self, shared: Shared, language: str, client: str | None, member: Membership, budget: int
    ) -> None:
        self.events: list[AuditEvent] = []
        self._shared = shared
        self._client = client
        self._member = member
        self._budget = self._calls_left = budget
        self._discovery = Discovery(shared.catalogue, language, shared.redact)

    def search_bindings(self) -> dict[str, Namespace]:
        return {"actions": _namespace(self._discovery.functions())}

    def bindings(self) -> dict[str, Namespace]:
        servers = {
            alias: Namespace({}, default=functools.partial(self._call, server))
            for alias, server in self._shared.catalogue.servers.items()
        }
        resources = {"list": self._list_resources, "read": self._read}
        stash = {"put": self._put, "get": self._get, "delete": self._delete, "keys": self._keys}
        own = {"resources": _namespace(resources), "stash": _namespace(stash)}
        return servers | self.search_bindings() | own

    async def _call(self, server: Server, member: str, /, *args: Any, **keywords: Any) -> object:
        is_one_object = len(args) == 1 and isinstance(args[0], dict) and not keywords
        given = args[0] if is_one_object else keywords
        with self._audited("call", None, given) as event:
            entry = await self._discovery.look_up(server, member)
            event.name = entry.name
            if args and not is_one_object:
                problem = f"{entry.name} takes its arguments by name"
                signature = self._discovery.signature(entry)
                raise ToolError(problem, code="invalid-arguments", signature=signature)
            arguments = self._discovery.arguments_for(entry, given)
            self._admit(server)
            await self._approve(server, entry.tool.name, arguments)
            with self._upstream(entry.name):
                return await server.source.call(entry.tool.name, arguments)

    async def _approve(self, server: Server, tool: str, arguments: dict[str, Any]) -> None:
        if (approve := self._shared.policy.approve) is None:
            return
        call = ToolCall(
            server=server.name, tool=tool, arguments=copy.deepcopy(arguments), client=self._client
        )
        try:
            is_async = inspect.iscoroutinefunction(approve)
            verdict = approve(call) if is_async else await on_host_thread(lambda: approve(call))
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
        except Exception:
            _logger.exception("The approval hook failed, so %s.%s was refused", server.name, tool)
            verdict = False
        if verdict is not True:
            raise ToolError(f"this call to {server.alias} was not approved", code="not-approved")

    async def _list_resources(self, server: str) -> list[dict[str, object]]:
        with self._audited("read", None, None) as event:
            chosen = self._resource_server(server, event)
            with self._upstream(chosen.alias):
                return [asdict(resource) for resource in await chosen.source.resources()]

    async def _read(self, server: str, uri: str) -> dict[str, object]:
        with self._audited("read", None, uri) as event:
            chosen = self._resource_server(server, event)
            with self._upstream(chosen.alias):
                content = await chosen.source.read(uri)
        data = content.encode(errors="replace") if isinstance(content, str) else content
        kept = data[: self._shared.resource_bytes]
        # An incremental decoder holds back a character that the cut has split.
        text = codecs.getincrementaldecoder("utf-8")().decode if isinstance(content, str) else bytes
        return {"content": text(kept), "fragment": len(kept) < len(data), "total_bytes": len(data)}

    def _resource_server(self, name: str, event: AuditEvent) -> Server:
        server = self._shared.catalogue.server(name)
        event.name = server.alias
        if not server.permits("resources"):
            raise ToolError(f"the resources of {server.alias} are not allowed here", code="denied")
        self._admit(server)
        return server

    async def _put(self, key: str, value: Any, seconds: float | None = None) -> None:
        with self._audited("stash", "put", key):
            self._shared.stash.put(self._client, self._member, key, value, seconds)

    async def _get(self, key: str) -> object:
        with self._audited("stash", "get", key):
            return self._shared.stash.get(self._client, self._member, key)

    async def _delete(self, key: str) -> bool:
        with self._audited("stash", "delete", key):
            return self._shared.stash.delete(self._client, self._member, key)

    async def _keys(self) -> list[str]:
        with self._audited("stash", "keys", None):
            return self._shared.stash.keys(self._client, self._member)

    def _admit(self, server: Server) -> None:
        if self._calls_left <= 0:
            problem = f"this run has used its budget of {self._budget} tool calls and reads"
            raise ToolError(problem, code="budget")
        self._member.join(self._shared.groups.get(server.name), f"the server {server.alias}")
        self._calls_left -= 1

    @contextmanager
    def _upstream(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            _logger.warning("%s failed", name, exc_info=True)
            reason = str(error) or type(error).__name__
            details: dict[str, Any] = {
                "retryable": isinstance(error, TimeoutError | ConnectionError)
            }
            if isinstance(error, ToolError):  # its fields were written for the program
                reason, details = error._reason, error.details
            raise ToolError(f"{name} failed: {self._shared.redact(reason)}", **details) from None

    @contextmanager
    def _audited(
        self, kind: Literal["call", "read", "stash"], name: str | None, subject: object
    ) -> Iterator[AuditEvent]:
        event, began = AuditEvent(kind=kind, name=name, sha256=digest(subject)), time.monotonic()
        self.events.append(event)
        try:
            if self._shared.is_closed:
                raise ToolError("the host has closed its tools", code="unavailable")
            yield event
            event.outcome = "ok"
        except ToolError as error:
            event.outcome = error.code
            raise
        finally:
            event.seconds = time.monotonic() - began


def _namespace(methods: Mapping[str, Any]) -> Namespace:
    return Namespace({name: _checked(name, method) for name, method in methods.items()})


def _checked(name: str, method: Any) -> Callable[..., Any]:
    """Turn arguments of the wrong shape into an error that shows the right one."""

    @functools.wraps(method)
    async def call(*args: Any, **kwargs: Any) -> object:
        try:
            return await _validating(method.__func__)(method.__self__, *args, **kwargs)
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            signature = f"{name}{inspect.signature(method)}".replace("typing.", "")
            raise ToolError(problem, code="invalid-arguments", signature=signature) from None

    return call


_validating: Callable[[Any], Any] = functools.cache(validate_call)
