"""`actions`: how a program learns what tools there are. None of it touches a tool."""

import logging
from collections.abc import Callable
from typing import Any

from remote_runtime import identifier_for
from remote_runtime.codemode import stubs
from remote_runtime.codemode.catalogue import Catalogue, Entry, Server
from remote_runtime.codemode.errors import ToolError, nearest

_MAX_PAGE = 1000


class Discovery:
    def __init__(self, catalogue: Catalogue, language: str, redact: Callable[[str], str]) -> None:
        self._catalogue = catalogue
        self._language = language
        self._redact = redact

    def functions(self) -> dict[str, Callable[..., Any]]:
        return {
            "servers": self._servers,
            "list": self._list,
            "find": self._find,
            "describe": self._describe,
            "check": self._check,
        }

    async def look_up(self, server: Server, member: str) -> Entry:
        await server.ready(is_needed=True)
        alias = identifier_for(member[:200], is_global=False)
        name = f"{server.alias}.{alias}"
        if (failure := server.failure) is not None:
            reason, retryable = str(failure), True
            if isinstance(failure, ToolError):  # the source knows whether trying again may help
                reason, retryable = failure._reason, failure.retryable
            problem = f"the server {server.alias} is unavailable: {self._redact(reason)}"
            raise ToolError(problem, code="unavailable", retryable=retryable)
        if alias in server.hidden:
            raise ToolError(f"{name} is not allowed here", code="denied")
        if (entry := server.entries.get(alias)) is not None:
            return entry
        close = [server.entries[known] for known in nearest(alias, server.entries)]
        close = close or await self._catalogue.find(alias, 3)
        raise ToolError(
            f"there is no tool {name}",
            code="unknown-tool",
            nearest=[entry.name for entry in close],
            signature=self.signature(close[0]) if close else None,
        )

    def arguments_for(self, entry: Entry, given: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments under the tool's own names, or raise if they are not valid."""
        arguments, problems, close = {}, [], []
        for key, value in given.items():
            parameter = entry.parameters.get(identifier_for(key[:200], is_global=False))
            name = parameter.name if parameter else key
            if name in arguments:
                problems.append(f"{name} is given twice")
            elif parameter is None and not entry.takes_more and len(problems) < 5:
                problems.append(f"there is no parameter {key!r:.80}")
                close += nearest(key, entry.parameters)[:1]
            arguments[name] = value
        source = self._catalogue.servers[entry.server].source
        try:
            problems = problems or [*map(self._redact, source.check(entry.tool, arguments))]
            arguments = arguments if problems else source.resolve(entry.tool, arguments)
        except Exception as error:  # a validator is the host's code, and may say anything
            logging.getLogger("remote_runtime").warning(
                "Checking %s failed", entry.name, exc_info=True
            )
            raise ToolError(f"checking the arguments failed: {self._redact(str(error))}") from None
        if problems:
            raise ToolError(
                f"{entry.name}: {'; '.join(problems)}",
                code="invalid-arguments",
                nearest=close,
                signature=self.signature(entry),
            )
        return arguments

    def signature(self, entry: Entry) -> str:
        return stubs.signature(entry, self._language)

    async def _servers(self) -> list[dict[str, object]]:
        await self._catalogue.entries()
        return [
            {"name": alias, "tools": len(server.entries), "available": server.is_available}
            for alias, server in self._catalogue.servers.items()
        ]

    async def _list(
        self, server: str | None = None, offset: int = 0, limit: int = 100
    ) -> list[dict[str, str]]:
        alias = server and self._catalogue.server(server).alias
        entries = [e for e in await self._catalogue.entries() if alias in (None, e.server)]
        return [entry.summary for entry in entries[offset : offset + min(limit, _MAX_PAGE)]]

    async def _find(self, query: str, limit: int = 10) -> list[dict[str, str]]:
        found = await self._catalogue.find(query, min(limit, _MAX_PAGE))
        return [entry.summary | {"signature": self.signature(entry)} for entry in found]

    async def _describe(self, name: str) -> dict[str, object]:
        entry = await self._named(name)
        return {
            "name": entry.name,
            "description": entry.tool.description,
            "signature": self.signature(entry),
            "parameters": {alias: p.description for alias, p in entry.parameters.items()},
        }

    async def _check(
        self, name: str, arguments: dict[str, Any] | None = None, /, **keywords: Any
    ) -> dict[str, object]:
        try:
            self.arguments_for(await self._named(name), {**(arguments or {}), **keywords})
        except ToolError as error:
            return {"ok": False, "message": str(error), **error.details}
        return {"ok": True}

    async def _named(self, name: str) -> Entry:
        server, dot, member = name.partition(".")
        if not dot:
            close = [entry.name for entry in await self._catalogue.find(name, 3)]
            raise ToolError("a tool's name is server.tool", code="unknown-tool", nearest=close)
        return await self.look_up(self._catalogue.server(server), member)
