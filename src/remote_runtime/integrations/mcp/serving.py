"""Code mode as an MCP server."""

import asyncio
from importlib.metadata import version
from typing import IO, Any

import anyio
from mcp import stdio_server, types
from mcp.server import Server

from remote_runtime import AbortSignal, RunResult
from remote_runtime.codemode import CodeMode
from remote_runtime.integrations.mcp.replies import refusal, reply_to

_LANGUAGES = ["python", "typescript", "javascript"]
_ARGUMENTS = {
    "type": "object",
    "properties": {
        "code": {"type": "string"},
        "language": {"type": "string", "enum": _LANGUAGES, "default": "python"},
    },
    "required": ["code"],
}


async def serve(mode: CodeMode, *, stdout: IO[str] | None = None) -> None:
    """Offer `execute`, and `search` if there are tools to find, over stdio until stdin ends."""
    tools = _Tools(
        mode,
        ["search", "execute"] if mode.servers else ["execute"],
    )
    server: Server[Any] = Server(
        "remote-runtime",
        version=version("remote-runtime"),
        on_list_tools=tools.listing,
        on_call_tool=tools.call,
    )
    try:
        output = anyio.wrap_file(stdout) if stdout else None
        async with stdio_server(stdout=output) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())
    finally:
        if tools.runs:
            await asyncio.wait(tools.runs)


class _Tools:
    def __init__(self, mode: CodeMode, names: list[str]) -> None:
        self._mode, self._names = mode, names
        self.runs: set[asyncio.Task[RunResult]] = set()

    async def listing(self, *_: object) -> types.ListToolsResult:
        reading = types.ToolAnnotations(read_only_hint=True)
        tools = [
            types.Tool(
                name=name,
                description=self._mode.descriptions[name],
                input_schema=_ARGUMENTS,
                annotations=reading if name == "search" else None,
            )
            for name in self._names
        ]
        return types.ListToolsResult(tools=tools)

    async def call(self, _: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        if request.name not in self._names:
            return refusal(f"There is no such tool; use {' or '.join(self._names)}.")
        arguments = request.arguments or {}
        code = arguments.get("code")
        language = str(arguments.get("language") or "python").strip().lower()
        if not isinstance(code, str):
            return refusal("Give the program, as text, in `code`.")
        if language not in _LANGUAGES:
            return refusal(f"`language` must be one of {', '.join(_LANGUAGES)}.")

        # In a task of its own, since the SDK would also cancel the run's cleanup and its audit.
        method = self._mode.search if request.name == "search" else self._mode.execute
        signal = AbortSignal()
        run = asyncio.create_task(method(code, language=language, signal=signal))
        self.runs.add(run)
        run.add_done_callback(self.runs.discard)
        try:
            return reply_to(await asyncio.shield(run))
        except asyncio.CancelledError:
            signal.abort("the client cancelled the call")
            raise
