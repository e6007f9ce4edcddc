"""A sandbox provider for FastMCP's code mode."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from remote_runtime import Limits, Runtime, SyncRuntime
from remote_runtime.integrations._endings import CallError, is_infrastructure
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._runner import Function, Runner

with needs_extra("fastmcp"):
    from fastmcp import FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
    from fastmcp.server.providers import Provider
    from fastmcp.tools import ToolResult
    from mcp import MCPError
    from mcp.types import INTERNAL_ERROR

__all__ = ["CodeSandbox"]


class CodeSandbox:
    """Runs the programs of `CodeMode(sandbox_provider=...)`.

    It adds itself to `server`, to close with it, and to report a broken sandbox as a protocol
    error, which a client raises and does not show to its model.
    """

    def __init__(
        self,
        server: FastMCP[Any],
        *,
        runtime: Runtime | SyncRuntime | None = None,
        limits: Limits | None = None,
        tenant: str | None = None,
    ) -> None:
        self._runner = Runner(runtime, limits, tenant)
        server.add_middleware(_ProtocolErrors())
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
        result = await self._runner.arun(code, functions, inputs)
        if not result.ok:
            raise ToolError(result.to_text())  # the one kind that a server never masks
        return result.to_text() if result.value is None and result.logs else result.value


def _function(function: Callable[..., Any]) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        try:
            value = function(*args, **kwargs)
            return await value if inspect.isawaitable(value) else value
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


class _Lifetime(Provider):
    """It provides nothing. It is how an object joins the lifespan of a server that exists."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self._runner = runner

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._runner.hold()
        try:
            yield
        finally:
            await self._runner.release()
