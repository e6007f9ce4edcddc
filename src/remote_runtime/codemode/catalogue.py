"""Every tool that programs may use, under the names by which they know it. It stays on the host."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import chain
from typing import Any

from remote_runtime import identifier_for
from remote_runtime.codemode import stubs
from remote_runtime.codemode.errors import ToolError
from remote_runtime.codemode.functions import FunctionSource
from remote_runtime.codemode.pattern_warnings import PatternWarnings
from remote_runtime.codemode.policy import Policy, check_patterns, full_names, matches_tool, permits
from remote_runtime.codemode.ranking import Index, nearest
from remote_runtime.codemode.sources import Tool, ToolSource
from remote_runtime.codemode.spellings import (
    RESERVED_NAMES,
    alias_for,
    distinct_aliases,
    numbered_aliases,
)

_logger = logging.getLogger("remote_runtime")
_RETRY_SECONDS = 2
_DISCOVERY_SECONDS = 20  # enough for `npx` to start a server
_DENIED = "it is not allowed here"


@dataclass(frozen=True, kw_only=True)
class ServerStatus:
    """What `CodeMode.check` found out about one server."""

    name: str
    tools: Mapping[str, Tool]
    """Those that programs can call, by the names that they call them by."""
    withheld: Mapping[str, str]
    """Its other tools, each with the reason."""
    reason: str | None
    """Why it is unavailable, if it is."""


@dataclass(frozen=True)
class Parameter:
    name: str
    schema: Mapping[str, Any]
    required: bool

    @property
    def description(self) -> str:
        return str(self.schema.get("description") or "")


class Entry:
    """A tool as programs see it. `server`, `alias` and the keys of `parameters` are aliases."""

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
            for spelled, name in numbered_aliases(properties).items()
        }
        self._by_own_name = {parameter.name: parameter for parameter in self.parameters.values()}
        # Servers commonly ignore an unknown argument, which would make a typo silent.
        widening = {"patternProperties", "allOf", "anyOf", "oneOf"} & schema.keys()
        self.takes_more = bool(schema.get("additionalProperties", not properties) or widening)

    @property
    def hints(self) -> dict[str, bool]:
        given = {"read_only": self.tool.read_only, "destructive": self.tool.destructive}
        return {name: hint for name, hint in given.items() if hint is not None}

    @property
    def summary(self) -> dict[str, object]:
        description = self.tool.description[:200].partition("\n")[0]
        return {"name": self.name, "description": description, **self.hints}

    def parameter(self, given: str) -> Parameter | None:
        return self._by_own_name.get(given) or self.parameters.get(alias_for(given))


@dataclass(frozen=True)
class Listing:
    """One server's tools, by alias."""

    entries: dict[str, Entry]
    withheld: dict[str, str]
    """The tools that are kept from programs, each with the reason."""
    aliases: dict[str, str]
    """Each tool's alias, by its own name."""


class Unavailable(ToolSource):
    """Stands in for a server that is known not to work."""

    def __init__(self, reason: str) -> None:
        self.error = ToolError(reason, code="unavailable")

    async def tools(self) -> list[Tool]:
        raise self.error

    async def call(self, name: str, arguments: dict[str, Any]) -> object:
        raise self.error


class Server:
    """A source and its latest listing. `name` is the operator's, and `alias` is for programs."""

    def __init__(
        self, name: str, alias: str, source: ToolSource, policy: Policy, warnings: PatternWarnings
    ) -> None:
        self.name, self.alias, self.source = name, alias, source
        self.listing = Listing({}, {}, {})
        self.failure: Exception | None = source.error if isinstance(source, Unavailable) else None
        self._policy = policy
        self._warnings = warnings
        self._loading: asyncio.Task[None] | None = None
        self._revision: int | None = None
        self._asked_at = self._loaded_at = 0.0

    @property
    def entries(self) -> dict[str, Entry]:
        return self.listing.entries

    @property
    def instructions(self) -> str:
        """Empty unless it is a string: a user's subclass may have another use for the name."""
        text = self.source.instructions
        return text if self.entries and isinstance(text, str) else ""

    @property
    def is_available(self) -> bool:
        return self._revision is not None and self.failure is None

    @property
    def is_up_to_date(self) -> bool:
        return self._revision == self.source.revision and self.failure is None

    def permits(self, tool: str, alias: str) -> bool:
        # If `get-user` has the alias `get_user_2`, then `get_user` can deny it, but not allow it.
        is_denied = matches_tool(self._policy.deny, self.name, tool, alias)
        return not is_denied and permits(self._policy, *full_names(self.name, tool, alias))

    async def ready(self, *, is_needed: bool, seconds: float | None = None) -> None:
        """Have its tools listed, unless they are up to date. A failure is kept in `failure`.

        Unless this very server `is_needed`, a retry goes on in the background, and so does a
        listing that takes longer than `seconds`, which is `_DISCOVERY_SECONDS` by default.
        """
        if isinstance(self.source, Unavailable):
            return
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
            seconds_left = self._asked_at + (seconds or _DISCOVERY_SECONDS) - time.monotonic()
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
            self.listing = await asyncio.to_thread(self._prepare, tools)
            self.failure = None
        except Exception as error:
            reason = error._reason if isinstance(error, ToolError) else repr(error)
            _logger.warning("%s is unavailable: %s", self.name, reason)
            self.listing, self.failure = Listing({}, {}, {}), error
        self._revision, self._loaded_at = revision, time.monotonic()

    def _prepare(self, tools: Iterable[Tool]) -> Listing:
        if not isinstance(self.source, FunctionSource):
            # Otherwise the first call would import it on the event loop. `check` reports a failure.
            with suppress(ImportError):
                import_module("remote_runtime.codemode.schema_check")
        named = {tool.name: tool for tool in tools}
        left_out = self.source.withheld
        listing = Listing({}, {}, {})
        for alias, name in numbered_aliases([*named, *left_out]).items():
            listing.aliases[name] = alias
            if name in left_out or not self.permits(name, alias):
                listing.withheld[alias] = left_out.get(name, _DENIED)
                continue
            try:
                listing.entries[alias] = Entry(self.alias, alias, named[name])
            except Exception as error:
                _logger.warning("The schema of %s.%s is unusable: %r", self.name, name, error)
                listing.withheld[alias] = "its schema cannot be read"
        self._warnings.check(self.name, listing.aliases)
        return listing


class Catalogue:
    def __init__(
        self, sources: Mapping[str, ToolSource], unavailable: Mapping[str, str], policy: Policy
    ) -> None:
        """Raises `ValueError` for a name of the operator's that programs could not use."""
        self.servers: dict[str, Server] = {}
        self.unbound: dict[str, str] = {}
        """The unavailable servers whose names programs use for something else, with the reasons."""
        aliases = distinct_aliases(sources, "servers", is_global=True)
        names = [*sources, *unavailable]
        check_patterns(policy, [*names, *map(identifier_for, names)])
        warnings = PatternWarnings(policy, names)
        for alias, name in aliases.items():
            if alias in RESERVED_NAMES:
                raise ValueError(f"programs have a {alias} already; rename that server")
            source = sources[name]
            self.servers[alias] = Server(name, alias, source, policy, warnings)
            if isinstance(source, FunctionSource):
                distinct_aliases([tool.name for tool in source.listed], f"tools of {name}")
        for name, reason in unavailable.items():
            if (alias := identifier_for(name)) in RESERVED_NAMES or alias in self.servers:
                self.unbound[name] = reason
            else:
                self.servers[alias] = Server(name, alias, Unavailable(reason), policy, warnings)
        self._indexed: list[dict[str, Entry]] = []
        self._index: Index[Entry] = Index([])
        self._indexing: asyncio.Task[None] | None = None

    def server(self, name: str) -> Server:
        if (server := self.servers.get(identifier_for(name[:200]))) is None:
            if name in self.unbound:
                problem = f"the server {name} is unavailable: {self.unbound[name]}"
                raise ToolError(problem, code="unavailable")
            close = nearest(name, self.servers)
            raise ToolError(f"there is no server {name!r:.200}", code="unknown-tool", nearest=close)
        return server

    async def ready(
        self, aliases: Collection[str] | None = None, seconds: float | None = None
    ) -> None:
        """Wait for these servers, or for all, but only in the first `seconds` of a listing."""
        chosen = (self.servers[alias] for alias in (self.servers if aliases is None else aliases))
        due = [server for server in chosen if not server.is_up_to_date]
        await asyncio.gather(*(server.ready(is_needed=False, seconds=seconds) for server in due))

    def entries(self) -> Iterator[Entry]:
        return chain.from_iterable([server.entries.values() for server in self.servers.values()])

    async def index(self, seconds: float | None = None) -> Index[Entry]:
        """All runs wait for one task to build it, which goes on if any of them is cancelled."""
        await self.ready(seconds=seconds)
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
