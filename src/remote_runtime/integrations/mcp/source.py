"""An MCP server as a source of tools."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Literal, Self, TypeVar

from mcp import Client, MCPError, StdioServerParameters, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from remote_runtime import ConfigurationError
from remote_runtime.codemode import Reply, Resource, Tool, ToolError, ToolSource
from remote_runtime.integrations.mcp import content, credentials, statuses, transports
from remote_runtime.integrations.mcp.connection import Connection
from remote_runtime.integrations.mcp.relay import Relay
from remote_runtime.integrations.mcp.tool_filter import ToolFilter

_T = TypeVar("_T")
_Page = TypeVar("_Page", types.ListToolsResult, types.ListResourcesResult)
_MOST_PAGES = 1000
_MOST_ITEMS = 100_000
_PROBE_SECONDS = 3
_MAY_HAVE_RUN = "; the call may have run, so check before repeating it"
_LAUNCHERS_OPTIONS = ("--directory", "--project", "--from", "--prefix", "--cwd")
_FILTERED = "the server's configuration leaves it out"


class McpServer(ToolSource):
    """A server that `command` starts, or that answers at `url`.

    It connects on first use, and again after a death. A call that may have run is never repeated.
    `include_tools` and `exclude_tools` hold its own names for tools, where `*` and `?` are
    wildcards. `name` is what the user is told that it is called, when it asks them something.
    `roots` says if it gets the client's roots. By default it does, unless `args` name a folder.
    """

    def __init__(
        self,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        transport: Literal["http", "sse"] | None = None,
        include_tools: Collection[str] | None = None,
        exclude_tools: Collection[str] = (),
        name: str | None = None,
        roots: bool | None = None,
        connect_seconds: float = 60,
        call_seconds: float = 120,
    ) -> None:
        if not all(0 < seconds < math.inf for seconds in (connect_seconds, call_seconds)):
            raise ConfigurationError("connect_seconds and call_seconds must be positive")
        if command and url is None:
            if headers or transport or transports.is_http_url(os.fspath(command)):
                raise ConfigurationError("an HTTP server takes a url, not a command")
            parameters = _parameters(command, args, env or {}, cwd)
            self._connectors = transports.connectors_for_process(parameters)
            values = credentials.of_process(
                parameters.command, parameters.args, env or {}, os.fspath(cwd or "")
            )
        elif url and command is None:
            if args or env or cwd:
                raise ConfigurationError("args, env and cwd go with a command, not a url")
            if not transports.is_http_url(url):
                raise ConfigurationError("the url must be http:// or https://, then a host")
            if transport not in (None, "http", "sse"):
                raise ConfigurationError('transport must be "http" or "sse"')
            sent = _headers(headers or {})
            self._connectors = transports.connectors_for_url(url, sent, transport, connect_seconds)
            values = credentials.of_request(url, sent)
        else:
            raise ConfigurationError("give either a command or a url")
        self.secrets, self.plain_values = values.secret, values.plain
        self._filter = ToolFilter(include_tools, exclude_tools)
        self._relay = Relay(
            name, gives_roots=not _names_a_folder(args, cwd) if roots is None else roots
        )
        self._connect_seconds, self._call_seconds = connect_seconds, call_seconds
        self._connection: Connection | None = None
        self._last_connected: Connection | None = None
        self._open: set[Connection] = set()  # the current one, and those still retiring
        self._listed: dict[str, types.Tool] | None = None
        self._closed = False

    async def tools(self) -> Sequence[Tool]:
        async def ask(client: Client) -> list[types.Tool]:
            if client.server_capabilities.tools is None:
                return []
            return await _paged(client.list_tools, lambda page: page.tools)

        listed = await self._request(ask, is_harmless=True)
        await self._relay.wait_for_roots()
        self._listed = {tool.name: tool for tool in listed}
        self._filter.warn_of_misspellings(self._relay.name, self._listed)
        self.withheld = {it.name: _FILTERED for it in listed if not self._filter.passes(it.name)}
        return [content.tool_from(tool) for tool in listed if tool.name not in self.withheld]

    async def call(self, name: str, arguments: dict[str, Any]) -> object:
        return (await self._reply_to(name, arguments)).value

    _original_call = call

    async def call_in_full(self, name: str, arguments: dict[str, Any]) -> Reply:
        # If `call` has been overridden, say to log or to censor, it must not be bypassed.
        if self.call != self._original_call:
            return await super().call_in_full(name, arguments)
        return await self._reply_to(name, arguments)

    async def resources(self) -> Sequence[Resource]:
        async def ask(client: Client) -> list[types.Resource]:
            if client.server_capabilities.resources is None:
                return []
            return await _paged(client.list_resources, lambda page: page.resources)

        listed = await self._request(ask, is_harmless=True)
        return [
            Resource(r.uri, r.name, description=r.description or "", mime_type=r.mime_type)
            for r in listed
        ]

    async def read(self, uri: str) -> str | bytes:
        result = await self._request(lambda client: client.read_resource(uri), is_harmless=True)
        return content.joined(result.contents)

    async def aclose(self) -> None:
        self._closed = True
        for connection in self._open:
            connection.end()
        if self._open:
            await asyncio.wait([connection.task for connection in self._open])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _reply_to(self, name: str, arguments: dict[str, Any]) -> Reply:
        if not self._filter.passes(name):
            raise ToolError(_FILTERED, code="denied")
        if self._listed is None:
            await self.tools()
        await self._relay.wait_for_roots()
        tool = (self._listed or {}).get(name)
        hints = tool.annotations if tool else None
        result = await self._request(
            lambda client: client.call_tool(name, arguments),
            is_harmless=bool(hints and (hints.read_only_hint or hints.idempotent_hint)),
        )
        return content.reply_from(result, tool)

    async def _request(self, ask: Callable[[Client], Awaitable[_T]], *, is_harmless: bool) -> _T:
        """`is_harmless` says that doing it twice is no worse than doing it once."""
        warning = "" if is_harmless else _MAY_HAVE_RUN
        for _ in range(2):
            connection, client = await self._connected()
            try:
                with connection.in_use(), statuses.watching() as status:
                    async with self._relay.request(self._call_seconds):
                        return await _ask_checking_session(ask, client, status)
            except SessionNotFoundError:  # It was rejected unread, so it is safe to ask again.
                connection.retire()
            except asyncio.CancelledError:
                # If every run ends before its call times out, only this finds a dead server.
                # The probe waits as long as a call would, since the server may just be busy.
                connection.probe_soon(self._call_seconds + _PROBE_SECONDS)
                raise
            except TimeoutError:
                await connection.probe(_PROBE_SECONDS)
                problem = f"no answer within {self._call_seconds:g} s{warning}"
                raise ToolError(problem, code="timeout", retryable=is_harmless) from None
            except ConnectionClosedError as error:
                if transports.was_never_sent(error):
                    connection.retire()
                    problem = "the server cannot be reached"
                    raise ToolError(problem, code="unavailable", retryable=True) from error
                problem = f"the connection was lost{warning}"
                raise ToolError(problem, code="unavailable", retryable=is_harmless) from error
            except MCPError as error:
                if error.code == types.URL_ELICITATION_REQUIRED:
                    raise await self._relay.show_links(error) from error
                raise _refusal(error, status, is_harmless=is_harmless) from error
        problem = f"the server keeps losing its session (HTTP {status.code})"
        raise ToolError(problem, code="unavailable", retryable=True)

    async def _connected(self) -> tuple[Connection, Client]:
        if self._closed:
            raise ToolError("this server has been closed", code="unavailable")
        if self._connection is None or not self._connection.takes_requests:
            opened = Connection(self._connectors, self._relay, self._connect_seconds, self._changed)
            self._open.add(opened)
            opened.task.add_done_callback(lambda _: self._open.discard(opened))
            self._connection = opened
        connection = self._connection
        client = await connection.client()
        if self._last_connected not in (None, connection):
            self._changed()
        self._last_connected, self.instructions = connection, client.instructions or ""
        return connection, client

    def _changed(self) -> None:
        self.revision += 1


def _parameters(
    command: str | os.PathLike[str],
    args: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str],
    cwd: str | os.PathLike[str] | None,
) -> StdioServerParameters:
    if isinstance(args, str):
        raise ConfigurationError("args must be a list")
    if not all(isinstance(value, str) for value in env.values()):
        raise ConfigurationError("the values of env must be text")
    return StdioServerParameters(
        command=os.fspath(command),
        args=[os.fspath(argument) for argument in args],
        env=dict(env),
        cwd=None if cwd is None else os.fspath(cwd),
    )


def _names_a_folder(
    args: Sequence[str | os.PathLike[str]], cwd: str | os.PathLike[str] | None
) -> bool:
    """A server that is confined to such a folder may take roots in its place, and so gain access.

    A folder that follows a launcher's option, as in `uv --directory`, is where the server is.
    """
    return any(
        os.path.isdir(os.path.join(cwd or "", os.path.expanduser(argument)))
        for before, argument in pairwise(["", *(os.fspath(it) for it in args)])
        if argument and before not in _LAUNCHERS_OPTIONS
    )


def _headers(given: Mapping[str, str]) -> dict[str, str]:
    headers = {name: value.strip() for name, value in given.items()}
    for name, value in headers.items():  # or the HTTP library's error would quote the value
        if not (value.isascii() and value.isprintable()):
            raise ConfigurationError(f"the header {name} must be printable ASCII")
    return headers


async def _ask_checking_session(
    ask: Callable[[Client], Awaitable[_T]], client: Client, status: statuses.Status
) -> _T:
    try:
        return await ask(client)
    except MCPError as error:
        # A tool that has run can answer 400 too, so only a ping shows that the session is to blame.
        if status.may_reject_session and await _is_ping_rejected(client):
            raise SessionNotFoundError(error.code, error.message) from error
        raise


async def _is_ping_rejected(client: Client) -> bool:
    with statuses.watching() as status, suppress(MCPError):
        await client.session.send_ping()
    return status.code in (400, 404)


def _refusal(error: MCPError, status: statuses.Status, *, is_harmless: bool) -> ToolError:
    problem = status.explain(error.message)
    if not status.is_transient:
        return ToolError(problem)
    if status.may_have_run and not is_harmless:
        return ToolError(problem + _MAY_HAVE_RUN, code="unavailable")
    return ToolError(problem, code="unavailable", retryable=True)


async def _paged(
    fetch: Callable[..., Awaitable[_Page]], items_of: Callable[[_Page], list[_T]]
) -> list[_T]:
    items: list[_T] = []
    cursors: set[str] = set()
    cursor = None
    while len(cursors) < _MOST_PAGES and len(items) <= _MOST_ITEMS:
        page = await fetch(cursor=cursor)
        items += items_of(page)
        if not (cursor := page.next_cursor):
            return items
        if cursor in cursors:
            break
        cursors.add(cursor)
    raise ToolError("the server's list does not end", code="unavailable")
