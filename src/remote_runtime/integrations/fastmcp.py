"""A sandbox provider for FastMCP's code mode."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from remote_runtime import Files, Limits, Mode, RunResult, Runtime, SyncRuntime
from remote_runtime.integrations._base_classes import WritesFiles
from remote_runtime.integrations._catalog import Entry
from remote_runtime.integrations._conversations import Choice
from remote_runtime.integrations._endings import CallError, is_infrastructure
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._images import images_of, left_out
from remote_runtime.integrations._runner import OnResult, Runner
from remote_runtime.integrations._threads import Function, awaited

with needs_extra("fastmcp"):
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.server.dependencies import get_context
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers import Provider
    from fastmcp.tools import Tool, ToolResult
    from mcp import MCPError
    from mcp.types import INTERNAL_ERROR, ContentBlock, ImageContent, TextContent

__all__ = ["CodeSandbox"]

_CALL_TOOL = Entry(
    "call_tool",
    "Call one of this server's tools.",
    {
        "properties": {"tool_name": {"type": "string"}, "params": {"type": "object"}},
        "required": ["tool_name", "params"],
    },
)
_additions: ContextVar[list[ContentBlock]] = ContextVar("additions")
"""What is to follow the value in the reply to the current call."""


class CodeSandbox(WritesFiles):
    """Runs the programs of `CodeMode(sandbox_provider=...)`.

    It adds itself to `server`: to close with it, to describe its mode and `files`, to add displays,
    notes and `images` to replies, and to report a broken sandbox as a protocol error, which a
    client raises and does not show to its model.

    `conversation` and `tenant` may be functions of the request's `Context`.
    """

    def __init__(
        self,
        server: FastMCP[Any],
        *,
        runtime: Runtime | SyncRuntime | None = None,
        limits: Limits | None = None,
        tenant: Choice[Context] = None,
        mode: Mode = "function",
        images: bool = True,
        files: Files | None = None,
        on_result: OnResult | None = None,
        conversation: Choice[Context] = None,
    ) -> None:
        if not isinstance(images, bool):
            raise TypeError(f"images must be True or False, not {type(images).__name__}")
        self._runner = Runner(
            runtime,
            limits,
            tenant,
            mode=mode,
            files=files,
            on_result=on_result,
            conversation=conversation,
        )
        self._has_images = images
        server.add_middleware(_ProtocolErrors())
        server.add_middleware(_Additions())
        if mode != "function" or files or conversation is not None or self._runner.grants:
            catalog = self._runner.catalog([_CALL_TOOL], has_images=images)
            server.add_middleware(_Description(server, self, catalog.describe()))
        server.add_provider(_Lifetime(self._runner))

    async def run(
        self,
        code: str,
        *,
        inputs: dict[str, Any] | None = None,
        external_functions: dict[str, Callable[..., Any]] | None = None,
    ) -> Any:
        """Return the program's value or, if it has none, what it printed."""
        functions = {name: _function(one) for name, one in (external_functions or {}).items()}
        context = get_context() if self._runner.callers.needs_context else None
        result = await self._runner.arun(code, functions, inputs, context=context)
        images, omissions = images_of(result) if self._has_images else ([], "")
        if not result.ok:
            omissions += left_out(len(images), "the program failed")
            raise ToolError(result.to_text() + omissions)  # the one kind that a server never masks
        is_text = result.value is None and bool(result.logs)
        additions = _additions.get([])
        if text := (("" if is_text else _beside_the_value(result)) + omissions).lstrip("\n"):
            additions.append(TextContent(text=text))
        additions += (ImageContent(data=one.as_base64(), mime_type=one.mime_type) for one in images)
        return result.to_text() if is_text else result.value


def _beside_the_value(result: RunResult) -> str:
    if not (result.outputs or result.notes or result.state_note):
        return ""
    beside = RunResult(outputs=result.outputs, notes=result.notes, state_note=result.state_note)
    return beside.to_text()


def _function(function: Callable[..., Any]) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return await awaited(function(*args, **kwargs))
        except Exception as error:
            if is_infrastructure(error) or is_infrastructure(error.__cause__):
                raise
            raise CallError(str(error)) from error  # which the server has masked, if it masks

    return call


class _ProtocolErrors(Middleware):
    async def on_call_tool(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, ToolResult]
    ) -> ToolResult:
        try:
            return await call_next(context)
        except ToolError as error:
            if not is_infrastructure(error.__cause__):
                raise
            # The server has logged the cause, and its own message is masked if it should be.
            raise MCPError(INTERNAL_ERROR, f"The sandbox failed. {error}") from error.__cause__


class _Additions(Middleware):
    """Appends `_additions` to the reply, once the server has made that from the value as usual."""

    async def on_call_tool(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, ToolResult]
    ) -> ToolResult:
        additions: list[ContentBlock] = []
        token = _additions.set(additions)
        try:
            reply = await call_next(context)
        finally:
            _additions.reset(token)
        if not additions:
            return reply
        return reply.model_copy(update={"content": [*reply.content, *additions]})


class _Description(Middleware):
    """Replaces `CodeMode`'s stock description, which knows of no mode, files, state or grants."""

    def __init__(self, server: FastMCP[Any], sandbox: CodeSandbox, description: str) -> None:
        self._server = server
        self._sandbox = sandbox
        self._description = description

    async def on_list_tools(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Sequence[Tool]]
    ) -> Sequence[Tool]:
        transforms: list[Any] = self._server.transforms
        names = {
            each.execute_tool_name
            for each in transforms
            if getattr(each, "sandbox_provider", None) is self._sandbox
            and each.execute_description is None
        }
        update = {"description": self._description}
        tools = await call_next(context)
        return [tool.model_copy(update=update) if tool.name in names else tool for tool in tools]


class _Lifetime(Provider):
    """A provider of nothing, which is the way to join the lifespan of an existing server."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self._runner = runner

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._runner.lifetime.hold()
        try:
            yield
        finally:
            await self._runner.lifetime.arelease()
