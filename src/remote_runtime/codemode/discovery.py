"""`actions`: how a program learns what tools there are. None of it touches a tool."""

import logging
from collections.abc import Callable
from itertools import islice
from typing import Any, NoReturn

from remote_runtime import identifier_for
from remote_runtime.codemode import stubs
from remote_runtime.codemode.catalogue import Catalogue, Entry, Server
from remote_runtime.codemode.errors import ToolError
from remote_runtime.codemode.ranking import nearest
from remote_runtime.codemode.workload import Workload, checkpoint, is_large, leave_loop

_MAX_PAGE = 1000
_PROBLEMS_SHOWN = 5


class Discovery:
    def __init__(
        self, catalogue: Catalogue, language: str, redact: Callable[[str], str], work: Workload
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

    async def look_up(self, server: Server, member: str) -> Entry | None:
        """Return `None` if the server has no such tool, and raise if it cannot be used."""
        await server.ready(is_needed=True)
        alias = _alias(member)
        if (failure := server.failure) is not None:
            reason, retryable = str(failure), True
            if isinstance(failure, ToolError):  # the source knows whether trying again may help
                reason, retryable = failure._reason, failure.retryable
            reason = await self._work.do(lambda: self._redact(reason))
            problem = f"the server {server.alias} is unavailable: {reason}"
            raise ToolError(problem, code="unavailable", retryable=retryable)
        if alias in server.hidden:
            raise ToolError(f"{server.alias}.{alias} is not allowed here", code="denied")
        return server.entries.get(alias)

    async def refuse_unknown(self, server: Server, member: str) -> NoReturn:
        alias, entries = _alias(member), server.entries
        close = [entries[known] for known in await self._work.do(lambda: nearest(alias, entries))]
        close = close or await self._search(alias, 3)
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
            parameter = entry.parameters.get(_alias(key))
            name = parameter.name if parameter else key
            if name in arguments:
                problems.append(f"{name} is given twice")
            elif parameter is None and not entry.takes_more:
                problems.append(f"there is no parameter {key[:80]!r}")
                close += nearest(key, entry.parameters)[:1]
            if len(problems) == _PROBLEMS_SHOWN:
                break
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
                signature=stubs.signature(entry, self._language),
            )
        return arguments

    async def _search(self, query: str, limit: int) -> list[Entry]:
        index = await self._catalogue.index()
        return await self._work.do(lambda: index.find(query, limit))

    async def _servers(self) -> list[dict[str, object]]:
        await self._catalogue.ready()
        return await self._work.do(
            lambda: [
                {"name": alias, "tools": len(server.entries), "available": server.is_available}
                for alias, server in self._catalogue.servers.items()
            ]
        )

    async def _list(
        self, server: str | None = None, offset: int = 0, limit: int = 100
    ) -> list[dict[str, str]]:
        alias = server and self._catalogue.server(server).alias
        await self._catalogue.ready()

        def page() -> list[dict[str, str]]:
            entries = [e for e in self._catalogue.entries() if alias in (None, e.server)]
            chosen = entries[offset : offset + min(limit, _MAX_PAGE)]
            return [entry.summary for entry in islice(chosen, _MAX_PAGE)]

        return await self._work.do(page)

    async def _find(self, query: str, limit: int = 10) -> list[dict[str, str]]:
        index = await self._catalogue.index()
        return await self._work.do(
            lambda: [
                entry.summary | {"signature": stubs.signature(entry, self._language)}
                for entry in index.find(query, min(limit, _MAX_PAGE))
            ]
        )

    async def _describe(self, name: str) -> dict[str, object]:
        entry = await self._named(name)
        return await self._work.do(
            lambda: {
                "name": entry.name,
                "description": entry.tool.description,
                "signature": stubs.signature(entry, self._language),
                "parameters": {alias: p.description for alias, p in entry.parameters.items()},
            }
        )

    async def _check(
        self, name: str, arguments: dict[str, Any] | None = None, /, **keywords: Any
    ) -> dict[str, object]:
        try:
            await self.arguments_for(await self._named(name), {**(arguments or {}), **keywords})
        except ToolError as error:
            if error.code == "budget":  # which says nothing about the arguments
                raise
            return {"ok": False, "message": str(error), **error.details}
        return {"ok": True}

    async def _named(self, name: str) -> Entry:
        server, dot, member = name[:1000].partition(".")
        if not dot:
            close = [entry.name for entry in await self._search(name, 3)]
            raise ToolError("a tool's name is server.tool", code="unknown-tool", nearest=close)
        chosen = self._catalogue.server(server)
        return await self.look_up(chosen, member) or await self.refuse_unknown(chosen, member)


def _alias(name: str) -> str:
    return identifier_for(name[:200], is_global=False)
