"""Every tool that programs may use, under the names by which they know it. It stays on the host."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from remote_runtime import identifier_for
from remote_runtime.codemode import stubs
from remote_runtime.codemode.errors import ToolError, nearest
from remote_runtime.codemode.policy import Policy, check_patterns, permits
from remote_runtime.codemode.ranking import Index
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
        self.parameters = {
            spelled: Parameter(
                name,
                properties[name] if isinstance(properties[name], Mapping) else {},
                name in stubs.required_in(schema),
            )
            for spelled, name in aliases(properties, f"parameters of {self.name}").items()
        }
        # Servers commonly ignore an unknown argument, which would make a typo silent.
        widening = {"patternProperties", "allOf", "anyOf", "oneOf"} & schema.keys()
        self.takes_more = bool(schema.get("additionalProperties", not properties) or widening)

    @property
    def summary(self) -> dict[str, str]:
        return {"name": self.name, "description": self.tool.description.partition("\n")[0][:200]}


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

    def adopt(self, tools: Iterable[Tool]) -> None:
        """Raises `ValueError` if two names would be spelled alike."""
        tools = list(tools)
        spellings = aliases([tool.name for tool in tools], f"tools of {self.name}")
        named = dict(zip(spellings, tools, strict=True))
        self.hidden = {alias for alias, tool in named.items() if not self.permits(tool.name)}
        self.entries = {
            alias: Entry(self.alias, alias, tool)
            for alias, tool in named.items()
            if alias not in self.hidden
        }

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
        if is_due and (self._loading is None or self._loading.done()):
            self._loading = asyncio.create_task(self._load())
            self._asked_at = time.monotonic()
        if self._loading is None or self._loading.done():
            return
        if is_needed:
            await asyncio.wait([self._loading])
        elif self.failure is None:
            # Counted from the listing's start, so that each search does not wait afresh.
            seconds_left = self._asked_at + _DISCOVERY_SECONDS - time.monotonic()
            await asyncio.wait([self._loading], timeout=max(seconds_left, 0))

    async def aclose(self) -> None:
        if self._loading is not None and not self._loading.done():
            self._loading.cancel()
            await asyncio.wait([self._loading])
        await self.source.aclose()

    async def _load(self) -> None:
        revision = self.source.revision
        try:
            self.adopt(await self.source.tools())
            self.failure = None
        except Exception as error:
            logging.getLogger("remote_runtime").warning("%s is unavailable: %r", self.name, error)
            self.entries, self.failure = {}, error
        self._revision, self._loaded_at = revision, time.monotonic()


class Catalogue:
    def __init__(self, sources: Mapping[str, ToolSource], policy: Policy) -> None:
        self.servers = {
            alias: Server(name, alias, sources[name], policy)
            for alias, name in aliases(sources, "servers", is_global=True).items()
        }
        check_patterns(policy, [*sources, *self.servers])
        self._indexed: list[dict[str, Entry]] = []
        self._index: Index[Entry] = Index([])

    def server(self, name: str) -> Server:
        if (server := self.servers.get(identifier_for(name[:200]))) is None:
            close = nearest(name, self.servers)
            raise ToolError(f"there is no server {name!r:.200}", code="unknown-tool", nearest=close)
        return server

    async def entries(self) -> list[Entry]:
        await self._ready()
        return [entry for server in self.servers.values() for entry in server.entries.values()]

    async def find(self, query: str, limit: int) -> list[Entry]:
        await self._ready()
        current = [server.entries for server in self.servers.values()]
        if [*map(id, current)] != [*map(id, self._indexed)]:
            entries = [entry for table in current for entry in table.values()]
            self._indexed = current
            self._index = Index(
                (entry, entry.name, " ".join([entry.tool.description, *entry.parameters]))
                for entry in entries
            )
        return self._index.find(query, limit)

    async def _ready(self) -> None:
        await asyncio.gather(*(s.ready(is_needed=False) for s in self.servers.values()))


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
