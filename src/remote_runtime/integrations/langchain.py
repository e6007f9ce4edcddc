"""A code tool for LangChain and LangGraph."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field, PrivateAttr, ValidationError

from remote_runtime import Files, Limits, Mode, RunResult, Runtime, SyncRuntime
from remote_runtime.integrations._base_classes import CloseableTool, WritesFiles
from remote_runtime.integrations._catalog import Entry
from remote_runtime.integrations._conversations import Choice, ConversationError, Id
from remote_runtime.integrations._endings import CallError
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._images import images_of, wants_images
from remote_runtime.integrations._runner import OnResult, Runner
from remote_runtime.integrations._threads import Function

with needs_extra("langchain"):
    from langchain_core.messages.tool import ToolOutputMixin
    from langchain_core.runnables import RunnableConfig, ensure_config
    from langchain_core.tools import BaseTool, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_function
    from langchain_core.utils.pydantic import get_fields

__all__ = ["CodeTool", "thread_id"]

_Content = str | list[dict[str, str]]


class _Arguments(BaseModel):
    code: str = Field(description="The whole program.")


def thread_id(config: RunnableConfig) -> Id:
    """For `CodeTool(conversation=thread_id)`, which keeps a session for each LangGraph thread."""
    found: Id | None = config.get("configurable", {}).get("thread_id")
    if found is None:
        raise ConversationError(
            "this call has no thread_id to name its conversation; "
            "pass config={'configurable': {'thread_id': ...}}"
        )
    return found


class CodeTool(CloseableTool, WritesFiles, BaseTool):
    """Runs a program that can call `tools`. Its artifact is a `RunResult`.

    Its content is text or, when there are `images` to pass on, a text block and image blocks.
    `conversation` and `tenant` may be functions of the call's `RunnableConfig`.
    """

    _runner: Runner = PrivateAttr()
    _functions: dict[str, Function] = PrivateAttr()
    _has_images: bool = PrivateAttr()

    def __init__(
        self,
        tools: Iterable[BaseTool] = (),
        *,
        runtime: Runtime | SyncRuntime | None = None,
        limits: Limits | None = None,
        tenant: Choice[RunnableConfig] = None,
        language: str = "python",
        name: str = "run_code",
        mode: Mode = "function",
        images: bool | None = None,
        files: Files | None = None,
        on_result: OnResult | None = None,
        conversation: Choice[RunnableConfig] = None,
    ) -> None:
        if conversation == "thread_id":
            raise ValueError(
                "the text 'thread_id' would name one session for all threads; "
                f"pass the function thread_id, from {__name__}"
            )
        runner = Runner(runtime, limits, tenant, language, mode, files, on_result, conversation)
        runner.lifetime.hold()  # never released, so that only `close` ends its sessions
        listed = list(tools)
        has_images = wants_images(images, mode)
        catalog = runner.catalog(map(_entry, listed), has_images=has_images)
        by_name = {tool.name: tool for tool in listed}
        super().__init__(
            name=name,
            description=catalog.describe(),
            args_schema=_Arguments,
            response_format="content_and_artifact",
        )
        self._runner = runner
        self._has_images = has_images
        self._functions = catalog.functions(lambda name, arguments: _call(by_name[name], arguments))

    def _run(self, code: str) -> tuple[_Content, RunResult]:
        return self._reply(self._runner.run(code, self._functions, context=ensure_config()))

    async def _arun(self, code: str) -> tuple[_Content, RunResult]:
        return self._reply(await self._runner.arun(code, self._functions, context=ensure_config()))

    def _reply(self, result: RunResult) -> tuple[_Content, RunResult]:
        return _with_images(result) if self._has_images else result.to_text(), _artifact(result)


def _with_images(result: RunResult) -> _Content:
    images, left_out = images_of(result)
    text = result.to_text() + left_out
    blocks = [
        {"type": "image", "base64": image.as_base64(), "mime_type": image.mime_type}
        for image in images
    ]
    return [{"type": "text", "text": text}, *blocks] if blocks else text


def _artifact(result: RunResult) -> RunResult:
    outputs = [each.model_copy(update={"data": _storable(each.data)}) for each in result.outputs]
    return result.model_copy(update={"value": _storable(result.value), "outputs": outputs})


def _storable(value: Any) -> Any:
    """LangGraph's checkpoints hold no integer past 64 bits, and fail the whole run on one."""
    if isinstance(value, list):
        return list(map(_storable, value))
    if isinstance(value, dict):
        return dict(zip(value, map(_storable, value.values()), strict=True))
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def _entry(tool: BaseTool) -> Entry:
    if not isinstance(tool, BaseTool):
        raise TypeError(f"expected a LangChain tool, not {type(tool).__name__}; use @tool")
    if isinstance(tool.args_schema, type):
        injected = get_fields(tool.args_schema).keys() - tool.args.keys()
        if injected:
            raise ValueError(
                f"{tool.name!r} needs the graph to inject {min(injected)!r}, so a program cannot "
                "call it; give it to the agent directly"
            )
    return Entry(tool.name, tool.description, convert_to_openai_function(tool)["parameters"])


async def _call(tool: BaseTool, arguments: dict[str, Any]) -> Any:
    # The caller's config and callbacks come in context variables.
    try:
        # Left to handle its own errors, it would return their text as if it were the value.
        tool = tool.model_copy(
            update={"handle_tool_error": False, "handle_validation_error": False}
        )
        value = await tool.ainvoke(arguments)
    except (ValidationError, ToolException) as error:
        raise CallError(str(error)) from error
    if isinstance(value, ToolOutputMixin):
        raise TypeError(
            f"{tool.name!r} returned a {type(value).__name__}, which only the graph can act on; "
            "give it to the agent directly"
        )
    return value
