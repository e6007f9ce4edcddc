"""A code tool for the OpenAI Agents SDK."""

import copy
import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from remote_runtime import Files, Limits, Mode, RunFailedError, RunResult, Runtime, SyncRuntime
from remote_runtime.integrations._base_classes import CloseableTool, WritesFiles
from remote_runtime.integrations._catalog import PARAMETERS, Entry
from remote_runtime.integrations._conversations import Choice
from remote_runtime.integrations._endings import CallError, is_infrastructure
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._images import images_of, wants_images
from remote_runtime.integrations._runner import OnResult, Runner

with needs_extra("openai-agents"):
    from agents import (
        AgentsException,
        FunctionTool,
        ToolOutputImage,
        ToolOutputText,
        ToolTimeoutError,
    )
    from agents.tool import (
        ToolOriginType,
        get_function_tool_origin,
        invoke_function_tool,
        maybe_invoke_function_tool_failure_error_function,
        set_function_tool_failure_error_function,
    )
    from agents.tool_context import ToolContext

__all__ = ["CodeTool"]

_Reply = str | list[ToolOutputText | ToolOutputImage]


class _RunFailedError(RunFailedError, AgentsException):
    """The SDK lets its own exceptions out as they are, and turns any other into `UserError`."""


class CodeTool(CloseableTool, WritesFiles, FunctionTool):
    """Runs a program that can call `tools`.

    A tool with an approval, a guardrail or another check that only the SDK's runner can make is
    refused. Set such checks on this tool, or give that one to the agent directly.

    `conversation` and `tenant` may be functions of the call's `ToolContext`.
    """

    def __init__(
        self,
        tools: Iterable[FunctionTool] = (),
        *,
        runtime: Runtime | SyncRuntime | None = None,
        limits: Limits | None = None,
        tenant: Choice[ToolContext[Any]] = None,
        language: str = "python",
        name: str = "run_code",
        mode: Mode = "function",
        images: bool | None = None,
        files: Files | None = None,
        on_result: OnResult | None = None,
        conversation: Choice[ToolContext[Any]] = None,
    ) -> None:
        self._runner = Runner(
            runtime, limits, tenant, language, mode, files, on_result, conversation
        )
        self._runner.lifetime.hold()  # never released, so that only `close` ends its sessions
        self._has_images = wants_images(images, mode)
        listed = list(map(_checked, tools))
        entries = [
            Entry(tool.name, tool.description, tool.params_json_schema, tool.output_json_schema)
            for tool in listed
        ]
        self._catalog = self._runner.catalog(entries, has_images=self._has_images)
        self._tools = {tool.name: tool for tool in listed}
        super().__init__(name, self._catalog.describe(), PARAMETERS, self._invoke)

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> _Reply:
        try:
            code = json.loads(arguments)["code"]
        except (ValueError, LookupError, TypeError):
            code = None
        if not isinstance(code, str):
            return 'Error: the arguments must be a JSON object with the program as text in "code".'
        dispatch = functools.partial(self._call, context, itertools.count(1))
        try:
            result = await self._runner.arun(
                code, self._catalog.functions(dispatch), context=context
            )
        except RunFailedError as error:
            raise _RunFailedError(error.result) from error.__cause__
        return _with_images(result) if self._has_images else result.to_text()

    async def _call(
        self, parent: ToolContext[Any], numbers: Iterator[int], name: str, arguments: dict[str, Any]
    ) -> Any:
        tool = _checked(self._tools[name])  # again, since a check can be added at any time
        try:
            text = json.dumps(arguments)
        except TypeError as error:
            raise CallError(f"{name} takes only what JSON can hold: {error}") from error
        call_id = f"{parent.tool_call_id}-{next(numbers)}"
        context = ToolContext.from_agent_context(
            parent, call_id, tool_name=name, tool_arguments=text
        )
        # The tool would return its failure as text, which a program would take for data.
        raising = set_function_tool_failure_error_function(copy.copy(tool), None)
        raising.timeout_behavior = "raise_exception"
        try:
            return await invoke_function_tool(
                function_tool=raising, context=context, arguments=text
            )
        except ToolTimeoutError as error:
            if tool.timeout_behavior == "raise_exception":
                raise
            raise CallError(str(error)) from error
        except Exception as error:
            if is_infrastructure(error):
                raise
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if message is None:
                raise
            raise CallError(message) from error


def _with_images(result: RunResult) -> _Reply:
    images, left_out = images_of(result)
    text = result.to_text() + left_out
    parts = [
        ToolOutputImage(image_url=f"data:{image.mime_type};base64,{image.as_base64()}")
        for image in images
    ]
    return [ToolOutputText(text=text), *parts] if parts else text


def _checked(tool: FunctionTool) -> FunctionTool:
    if not isinstance(tool, FunctionTool):
        raise TypeError(f"expected a FunctionTool, not {type(tool).__name__}; use @function_tool")
    origin = get_function_tool_origin(tool)
    checks = {
        "needs_approval": tool.needs_approval is not False,
        "tool_input_guardrails": bool(tool.tool_input_guardrails),
        "tool_output_guardrails": bool(tool.tool_output_guardrails),
        "is_enabled": tool.is_enabled is not True,
        "allowed_callers": "programmatic" not in (tool.allowed_callers or ["programmatic"]),
        "agent's own approvals": origin is not None and origin.type == ToolOriginType.AGENT_AS_TOOL,
    }
    for check, applies in checks.items():
        if applies:
            raise ValueError(
                f"a program cannot call {tool.name!r}, since its {check} could not be honoured "
                "there; give it to the agent directly"
            )
    return tool
