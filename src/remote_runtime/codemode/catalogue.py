"""Every tool that programs may use, under the names by which they know it. It stays on the host."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import chain
from typing import Any

from remote_runtime import identifier_for
from remote_runtime.codemode import stubs
from remote_runtime.codemode.errors import ToolError
from remote_runtime.codemode.functions import FunctionSource
from remote_runtime.codemode.policy import Policy, check_patterns, permits
from remote_runtime.codemode.ranking import Index, nearest
from remote_runtime.codemode.sources import Tool, ToolSource

_RETRY_SECONDS = 2
_DISCOVERY_SECONDS = 20  # enough for `npx` to start a server


@dataclass(frozen=True)
class Parameter:
    name: str
    schema: Mapping[str, Any]
    required: bool

    @property
    def description(self) -> str:
        return str(self.schema.get("description") or "")


class Entry:
    def __init__(self, server: str, alias: str, tool: Tool) -> None:
        self.server, self.alias, self.tool = server, alias, tool
        self.name = f"{server}.{alias}"
        schema: Any = tool.input_schema
        if isinstance(schema.get("$ref"), str):
            schema = stubs.resolve(schema, schema["$ref"]) or {}
        properties = schema.get("properties")
        properties = properties if isinstance(properties, Mapping) else {}
        required = stubs.required_in(schema)
        self.parameters = {
            spelled: Parameter(
                name,
                properties[name] if isinstance(properties[name], Mapping) else {},
                name in required,
            )
            for spelled, name in aliases(properties, f"parameters of {self.name}").items()
        }
        # Servers commonly ignore an unknown argument, which would make a typo silent.
        widening = {"patternProperties", "allOf", "anyOf", "oneOf"} & schema.keys()
        self.takes_more = bool(schema.get("additionalProperties", not properties) or widening)

    @property
    def summary(self) -> dict[str, str]:
        return {"name": self.name, "description": self.tool.description[:200].partition("\n")[0]}


class Server:
    def __init__(self, name: str, alias: str, source: ToolSource, policy: Policy) -> None:
        self.name, self.alias, self.source = name, alias, source
        self.entries: dict[str, Entry] = {}
        self.hidden: set[str] = set()
        """The tools that the policy keeps from programs."""
        self.failure: Exception | None = None
        self._policy = policy
        self._loading: asyncio.Task[None] | None = None
        self._revision: int | None = None
        self._asked_at = self._loaded_at = 0.0

    @property
    def is_available(self) -> bool:
        return self._revision is not None and self.failure is None

    @property
    def is_up_to_date(self) -> bool:
        return self._revision == self.source.revision and self.failure is None

    def entries_for(self, tools: Iterable[Tool]) -> tuple[dict[str, Entry], set[str]]:
        """Its `entries` and `hidden`. Raises `ValueError` if two names would be spelled alike."""
        tools = list(tools)
        spellings = aliases([tool.name for tool in tools], f"tools of {self.name}")
        named = dict(zip(spellings, tools, strict=True))
        hidden = {alias for alias, tool in named.items() if not self.permits(tool.name)}
        entries = {
            alias: Entry(self.alias, alias, tool)
            for alias, tool in named.items()
            if alias not in hidden
        }
        return entries, hidden

    def permits(self, tool: str) -> bool:
        tools = (tool, identifier_for(tool, is_global=False))
        return permits(self._policy, *(f"{s}.{t}" for s in (self.name, self.alias) for t in tools))

    async def ready(self, *, is_needed: bool) -> None:
        """Have its tools listed, unless they are up to date. A failure is kept in `failure`.

        Unless this very server `is_needed`, a slow listing or a retry goes on in the background.
        """
        is_due = self._revision != self.source.revision or (
            self.failure is not None and time.monotonic() - self._loaded_at > _RETRY_SECONDS
        )
        if is_due and not _is_under_way(self._loading):
            self._loading = asyncio.create_task(self._load())
            self._asked_at = time.monotonic()
        if self._loading is None or not _is_under_way(self._loading):
            return
        if is_needed:
            await asyncio.wait([self._loading])
        elif self.failure is None:
            # Counted from the listing's start, so that each search does not wait afresh.
            seconds_left = self._asked_at + _DISCOVERY_SECONDS - time.monotonic()
            await asyncio.wait([self._loading], timeout=max(seconds_left, 0))

    async def aclose(self) -> None:
        if self._loading is not None and _is_under_way(self._loading):
            self._loading.cancel()
            await asyncio.wait([self._loading])
        await self.source.aclose()

    async def _load(self) -> None:
        revision = self.source.revision
        try:
            tools = await self.source.tools()
            self.entries, self.hidden = await asyncio.to_thread(self._prepare, tools)
            self.failure = None
        except Exception as error:
            logging.getLogger("remote_runtime").warning("%s is unavailable: %r", self.name, error)
            self.entries, self.failure = {}, error
        self._revision, self._loaded_at = revision, time.monotonic()

    def _prepare(self, tools: Iterable[Tool]) -> tuple[dict[str, Entry], set[str]]:
        if not isinstance(self.source, FunctionSource):
            # The first check would otherwise import it on the event loop. That reports a failure.
            with suppress(ImportError):
                import_module("remote_runtime.codemode.schema_check")
        return self.entries_for(tools)


class Catalogue:
    def __init__(self, sources: Mapping[str, ToolSource], policy: Policy) -> None:
        self.servers = {
            alias: Server(name, alias, sources[name], policy)
            for alias, name in aliases(sources, "servers", is_global=True).items()
        }
        check_patterns(policy, [*sources, *self.servers])
        self._indexed: list[dict[str, Entry]] = []
        self._index: Index[Entry] = Index([])
        self._indexing: asyncio.Task[None] | None = None

    def server(self, name: str) -> Server:
        if (server := self.servers.get(identifier_for(name[:200]))) is None:
            close = nearest(name, self.servers)
            raise ToolError(f"there is no server {name!r:.200}", code="unknown-tool", nearest=close)
        return server

    async def ready(self) -> None:
        due = [server for server in self.servers.values() if not server.is_up_to_date]
        await asyncio.gather(*(server.ready(is_needed=False) for server in due))

    def entries(self) -> Iterator[Entry]:
        return chain.from_iterable([server.entries.values() for server in self.servers.values()])

    async def index(self) -> Index[Entry]:
        """All runs wait for one task to build it, which goes on if any of them is cancelled."""
        await self.ready()
        while [id(s.entries) for s in self.servers.values()] != [*map(id, self._indexed)]:
            if self._indexing is None or not _is_under_way(self._indexing):
                self._indexing = asyncio.create_task(self._build_index())
            await asyncio.shield(self._indexing)
        return self._index

    async def aclose(self) -> None:
        if self._indexing is not None and _is_under_way(self._indexing):
            await asyncio.wait([self._indexing])
        closings = (server.aclose() for server in self.servers.values())
        for error in filter(None, await asyncio.gather(*closings, return_exceptions=True)):
            raise error

    async def _build_index(self) -> None:
        tables = [server.entries for server in self.servers.values()]
        documents = (
            (entry, entry.name, " ".join([*entry.parameters, entry.tool.description]))
            for table in tables
            for entry in table.values()
        )
        self._index, self._indexed = await asyncio.to_thread(Index, documents), tables


def _is_under_way(task: asyncio.Task[None] | None) -> bool:
    """A task of another event loop cannot be waited for, and may never end."""
    return task is not None and not task.done() and task.get_loop() is asyncio.get_running_loop()


def aliases(names: Iterable[str], what: str, *, is_global: bool = False) -> dict[str, str]:
    """Map each name's spelling in a program back to the name."""
    found: dict[str, str] = {}
    for name in names:
        alias = identifier_for(name, is_global=is_global)
        if alias in found:
            raise ValueError(
                f"two {what}, {found[alias]!r} and {name!r}, would both be {alias}; rename one"
            )
        found[alias] = name
    return found
