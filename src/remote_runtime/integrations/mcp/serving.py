"""Code mode as an MCP server."""

import asyncio
import functools
import os
import secrets
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import IO, Any

import anyio
from mcp import stdio_server, types
from mcp.server import Server, ServerRequestContext

from remote_runtime import ConfigurationError
from remote_runtime.codemode import CodeMode
from remote_runtime.integrations.mcp.callers import Caller, Roots
from remote_runtime.integrations.mcp.calls import Call
from remote_runtime.integrations.mcp.replies import refusal, reply_to
from remote_runtime.integrations.mcp.sessions import (
    MAX_NAME_CHARS,
    Sessions,
    TooManySessionsError,
    is_session_name,
    tenant_for,
)

_LANGUAGES = ["python", "typescript", "javascript"]
_PROGRAM = {
    "code": {"type": "string"},
    "language": {"type": "string", "enum": _LANGUAGES, "default": "python"},
}
_SESSION = {"type": "string", "minLength": 1, "maxLength": MAX_NAME_CHARS}
_ARGUMENTS = {
    "type": "object",
    "properties": {**_PROGRAM, "session": _SESSION},
    "required": ["code"],
}
_SEARCH_ARGUMENTS = {**_ARGUMENTS, "properties": _PROGRAM}
_ON_SESSIONS = (
    "To keep variables and files instead of starting afresh, give the same `session` name in each "
    "call. A session outlasts this conversation, so choose a name that is particular to the task."
)
_NOT_WAITING = (
    "That call is no longer waiting for an answer. Its program may have run in part or in whole, "
    "and was not run again."
)
# When a reply has structured content, these show a model nothing else, and so none of its images.
_CLIENTS_THAT_DROP_IMAGES = ("claude-code", "codex")
_UNCLAIMED_SECONDS = 600
_INSTRUCTIONS_CHARS = 8000


async def serve(
    mode: CodeMode,
    *,
    stdout: IO[str] | None = None,
    tenant: str | None = None,
    gateway: str | None = None,
    structured: bool = True,
) -> None:
    """Offer `execute`, and `search` if there are tools to find, over stdio until stdin ends.

    The names of sessions belong to `tenant`. By default there is one for each pair of a client's
    own name and `gateway`, which tells this server from others, and defaults to its script's path.
    Without `structured`, replies have only text and images.
    """
    if not all(isinstance(given, str | None) for given in (tenant, gateway)):
        raise TypeError("tenant and gateway must each be a str")
    tools = _Tools(mode, tenant, gateway, structured)
    server: Server[Any] = Server(
        "remote-runtime",
        version=version("remote-runtime"),
        on_list_tools=tools.listing,
        on_call_tool=tools.call,
    )
    server.add_notification_handler(
        "notifications/roots/list_changed", types.NotificationParams, tools.roots.on_change
    )
    try:
        output = anyio.wrap_file(stdout) if stdout else None
        async with stdio_server(stdout=output) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())
    finally:
        await tools.aclose()


class _Tools:
    def __init__(
        self, mode: CodeMode, tenant: str | None, gateway: str | None, structured: bool
    ) -> None:
        self.roots = Roots()
        self._mode, self._tenant, self._structured = mode, tenant, structured
        self._gateway = os.path.abspath(sys.argv[0]) if gateway is None else gateway
        self._names = ["search", "execute"] if mode.servers else ["execute"]
        self._sessions = Sessions(mode)
        self._running: set[Call] = set()
        self._awaiting_answers: dict[str, Call] = {}
        """Calls that were answered with questions, by the state that the client must send back."""
        self._instructed: set[str] = set()
        """The servers whose instructions have been in a reply."""

    async def listing(self, *_: object) -> types.ListToolsResult:
        descriptions = self._mode.descriptions
        search = types.Tool(
            name="search",
            description=descriptions["search"],
            input_schema=_SEARCH_ARGUMENTS,
            annotations=types.ToolAnnotations(read_only_hint=True),
        )
        execute = types.Tool(
            name="execute",
            description=f"{descriptions['execute']}\n{_ON_SESSIONS}",
            input_schema=_ARGUMENTS,
        )
        return types.ListToolsResult(
            tools=[it for it in (search, execute) if it.name in self._names]
        )

    async def call(
        self, context: ServerRequestContext[Any], request: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if request.request_state is None:
            if isinstance(call := self._start(context, request), str):
                return refusal(call)
        elif request.request_state in self._awaiting_answers:
            call = self._awaiting_answers.pop(request.request_state)
            call.caller.give_answers(request.input_responses or {})
        else:
            return refusal(_NOT_WAITING)
        if questions := await call.wait(context.session):
            return types.InputRequiredResult(
                input_requests=questions, request_state=self._keep_until_answered(call)
            )
        return self._reply(context, call)

    async def aclose(self) -> None:
        for call in self._running:
            call.abort("the client has gone")
        if self._running:
            await asyncio.wait([call.run for call in self._running])
        await self._sessions.aclose()

    def _start(
        self, context: ServerRequestContext[Any], request: types.CallToolRequestParams
    ) -> Call | str:
        """Start the call, or return what is wrong with the request."""
        if request.name not in self._names:
            return f"There is no such tool; use {' or '.join(self._names)}."
        arguments = request.arguments or {}
        code = arguments.get("code")
        language = str(arguments.get("language") or "python").strip().lower()
        if not isinstance(code, str):
            return "Give the program, as text, in `code`."
        if language not in _LANGUAGES:
            return f"`language` must be one of {', '.join(_LANGUAGES)}."
        name = arguments.get("session") if request.name == "execute" else None
        if name is not None and not is_session_name(name):
            return (
                f"`session` must be a name: one line of text, of 1 to {MAX_NAME_CHARS} characters. "
                "Leave it out to run without a session."
            )

        run: Callable[..., Any] = (
            self._mode.search if request.name == "search" else self._mode.execute
        )
        if name is not None:
            run = functools.partial(self._sessions.execute, self._tenant_of(context), name)
        start = functools.partial(run, code, language=language)
        call = Call(Caller(context.session, self.roots), start, in_session=name is not None)
        self._running.add(call)
        call.run.add_done_callback(lambda _: self._running.discard(call))
        return call

    def _keep_until_answered(self, call: Call) -> str:
        """A client need not come back, so a result is kept for it only for a while."""
        state = secrets.token_urlsafe()
        self._awaiting_answers[state] = call
        forget_later = functools.partial(
            asyncio.get_running_loop().call_later,
            _UNCLAIMED_SECONDS,
            self._awaiting_answers.pop,
            state,
            None,
        )
        call.run.add_done_callback(lambda _: forget_later())
        return state

    def _reply(self, context: ServerRequestContext[Any], call: Call) -> types.CallToolResult:
        try:
            result = call.run.result()
        except (ConfigurationError, TooManySessionsError) as error:
            return refusal(f"Nothing was run: {error}.")
        result = result.model_copy(update={"notes": [*call.caller.notes, *result.notes]})
        reply = reply_to(result, in_session=call.in_session, instructions=self._new_instructions())
        has_images = any(block.type == "image" for block in reply.content)
        client = _client_name(context).lower()
        if not self._structured or (
            has_images and any(name in client for name in _CLIENTS_THAT_DROP_IMAGES)
        ):
            reply.structured_content = None
        return reply

    def _new_instructions(self) -> dict[str, str]:
        """Servers start after the client's handshake, so their instructions go in a reply."""
        new: dict[str, str] = {}
        room_chars = _INSTRUCTIONS_CHARS
        for server, text in self._mode.instructions.items():
            # Those that do not fit beside the first wait for the next reply.
            if server not in self._instructed and (not new or len(text) <= room_chars):
                rest = "\n(`actions.servers()` has the rest.)" * (len(text) > room_chars)
                new[server], room_chars = text[:room_chars] + rest, room_chars - len(text)
        self._instructed.update(new)
        return new

    def _tenant_of(self, context: ServerRequestContext[Any]) -> str:
        if self._tenant is not None:
            return self._tenant
        return tenant_for(_client_name(context), self._gateway)


def _client_name(context: ServerRequestContext[Any]) -> str:
    client = context.session.client_params
    return client.client_info.name if client else ""
