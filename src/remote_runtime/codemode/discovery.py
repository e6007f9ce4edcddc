"""Looking tools up and checking their arguments, for `actions` and before each tool call."""

import logging
from collections.abc import Callable
from itertools import islice
from typing import Any, NoReturn, Protocol

from remote_runtime.codemode import stubs
from remote_runtime.codemode.catalogue import Catalogue, Entry, Server, Unavailable
from remote_runtime.codemode.errors import PROBLEMS_SHOWN, ToolError
from remote_runtime.codemode.ranking import nearest
from remote_runtime.codemode.spellings import alias_for
from remote_runtime.codemode.workload import Workload, checkpoint, is_large, leave_loop

_MAX_PAGE = 1000
_SUGGESTION_SECONDS = 1  # how long a misspelled name waits for the other servers to start


class Redactor(Protocol):
    def __call__(self, text: str, given: object = None) -> str: ...


class Discovery:
    def __init__(
        self, catalogue: Catalogue, language: str, redact: Redactor, work: Workload
    ) -> None:
        self._catalogue = catalogue
        self._language = language
        self._redact = redact
        self._work = work

    def functions(self) -> dict[str, Callable[..., Any]]:
        return {
            "servers": self._servers,
            "list": self._list,
            "find": self._find,
            "describe": self._describe,
            "check": self._check,
        }

    async def look_up(self, server: Server, tool_name: str) -> Entry | None:
        """Return `None` if the server has no such tool, and raise if it cannot be used."""
        await server.ready(is_needed=True)
        if (failure := server.failure) is not None:
            reason = await self._work.do(lambda: why_unavailable(server, self._redact))
            # A source that raises `ToolError` knows whether trying again may help.
            retryable = not isinstance(failure, ToolError) or failure.retryable
            problem = f"the server {server.alias} is unavailable: {reason}"
            raise ToolError(problem, code="unavailable", retryable=retryable)
        alias = server.listing.aliases.get(tool_name) or alias_for(tool_name)
        if (reason := server.listing.withheld.get(alias)) is not None:
            raise ToolError(f"{server.alias}.{alias} cannot be called: {reason}", code="denied")
        return server.entries.get(alias)

    async def _entry_named(self, name: str) -> Entry:
        server, tool_name = await self.split(name)
        return await self.look_up(server, tool_name) or await self.refuse_unknown(server, tool_name)

    async def split(self, name: str) -> tuple[Server, str]:
        server, dot, tool_name = name[:1000].partition(".")
        if not dot:
            close = [entry.name for entry in await self._suggestions(name)]
            raise ToolError("a tool's name is server.tool", code="unknown-tool", nearest=close)
        return self._catalogue.server(server), tool_name

    async def refuse_unknown(self, server: Server, tool_name: str) -> NoReturn:
        alias, entries = alias_for(tool_name), server.entries
        close = [entries[known] for known in await self._work.do(lambda: nearest(alias, entries))]
        close = close or await self._suggestions(alias)
        raise ToolError(
            f"there is no tool {server.alias}.{alias}",
            code="unknown-tool",
            nearest=[entry.name for entry in close],
            signature=await self.signature(close[0]) if close else None,
        )

    async def arguments_for(self, entry: Entry, given: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments under the tool's own names, or raise if they are not valid."""
        return await self._work.do(lambda: self._checked_arguments(entry, given))

    async def signature(self, entry: Entry) -> str:
        return await self._work.do(lambda: stubs.signature(entry, self._language))

    def _checked_arguments(self, entry: Entry, given: dict[str, Any]) -> dict[str, Any]:
        if is_large(given):
            leave_loop()
        arguments: dict[str, Any] = {}
        problems: list[str] = []
        close: list[str] = []
        for key, value in given.items():
            checkpoint()
            parameter = entry.parameter(key)
            name = parameter.name if parameter else key
            if name in arguments:
                problems.append(f"{name} is given twice")
            elif parameter is None and not entry.takes_more:
                problems.append(f"there is no parameter {key[:80]!r}")
                close += nearest(key, entry.parameters)[:1]
            if len(problems) == PROBLEMS_SHOWN:
                break
            arguments[name] = value
        source = self._catalogue.servers[entry.server].source
        try:
            problems = problems or [
                self._redact(problem, given) for problem in source.check(entry.tool, arguments)
            ]
            arguments = arguments if problems else source.resolve(entry.tool, arguments)
        except Exception as error:  # a validator is the host's code, and may say anything
            logging.getLogger("remote_runtime").warning(
                "Checking %s failed", entry.name, exc_info=True
            )
            reason = self._redact(str(error), given)
            raise ToolError(f"checking the arguments failed: {reason}") from None
        if problems:
            raise ToolError(
                f"{entry.name}: {'; '.join(problems)}",
                code="invalid-arguments",
                nearest=close,
                signature=stubs.signature(entry, self._language),
            )
        return arguments

    async def _suggestions(self, name: str) -> list[Entry]:
        index = await self._catalogue.index(_SUGGESTION_SECONDS)
        return await self._work.do(lambda: index.find(name, 3))

    async def _servers(self) -> list[dict[str, object]]:
        await self._catalogue.ready()
        unbound = [
            {"name": name, "tools": 0, "available": False, "reason": reason}
            for name, reason in self._catalogue.unbound.items()
        ]
        servers = self._catalogue.servers.values()
        return await self._work.do(lambda: [*map(self._server_summary, servers), *unbound])

    def _server_summary(self, server: Server) -> dict[str, object]:
        texts = {
            "reason": why_unavailable(server, self._redact),
            "instructions": server.instructions,
        }
        return {
            "name": server.alias,
            "tools": len(server.entries),
            "available": server.is_available,
            **{name: text for name, text in texts.items() if text},
        }

    async def _list(
        self, server: str | None = None, offset: int = 0, limit: int = 100
    ) -> list[dict[str, object]]:
        alias = self._catalogue.server(server).alias if server else None
        await self._catalogue.ready([alias] if alias else None)
        if alias and isinstance(source := self._catalogue.servers[alias].source, Unavailable):
            problem = f"the server {alias} is unavailable: {source.error}"
            raise ToolError(problem, code="unavailable")

        def page() -> list[dict[str, object]]:
            entries = [e for e in self._catalogue.entries() if alias in (None, e.server)]
            chosen = entries[offset : offset + min(limit, _MAX_PAGE)]
            return [entry.summary for entry in islice(chosen, _MAX_PAGE)]

        return await self._work.do(page)

    async def _find(self, query: str, limit: int = 10) -> list[dict[str, object]]:
        index = await self._catalogue.index()
        return await self._work.do(
            lambda: [
                entry.summary | {"signature": stubs.signature(entry, self._language)}
                for entry in index.find(query, min(limit, _MAX_PAGE))
            ]
        )

    async def _describe(self, name: str) -> dict[str, object]:
        entry = await self._entry_named(name)
        return await self._work.do(
            lambda: {
                "name": entry.name,
                "description": entry.tool.description,
                "signature": stubs.signature(entry, self._language),
                "parameters": {alias: p.description for alias, p in entry.parameters.items()},
                **entry.hints,
            }
        )

    async def _check(
        self, name: str, arguments: dict[str, Any] | None = None, /, **keywords: Any
    ) -> dict[str, object]:
        try:
            await self.arguments_for(
                await self._entry_named(name), {**(arguments or {}), **keywords}
            )
        except ToolError as error:
            if error.code == "budget":  # which says nothing about the arguments
                raise
            return {"ok": False, "message": str(error), **error.details}
        return {"ok": True}


def why_unavailable(server: Server, redact: Redactor) -> str | None:
    if (failure := server.failure) is None:
        return None
    reason = failure._reason if isinstance(failure, ToolError) else str(failure)
    if isinstance(server.source, Unavailable):  # The operator wrote it for programs to read.
        return reason
    return redact(reason or type(failure).__name__)
