"""A pydantic-ai toolset that turns the tools it wraps into one code tool."""

import asyncio
import itertools
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from remote_runtime import Files, Limits, Mode, Runtime, SyncRuntime
from remote_runtime.integrations._base_classes import WritesFiles
from remote_runtime.integrations._catalog import PARAMETERS, Catalog, Entry
from remote_runtime.integrations._conversations import Choice
from remote_runtime.integrations._endings import CallError
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._images import images_of, wants_images
from remote_runtime.integrations._runner import OnResult, Runner

with needs_extra("pydantic-ai"):
    from pydantic_ai import BinaryImage, RunContext, ToolDefinition, ToolDenied, ToolReturn
    from pydantic_ai.exceptions import (
        ApprovalRequired,
        CallDeferred,
        ModelRetry,
        ToolFailed,
        ToolRetryError,
        UserError,
    )
    from pydantic_ai.messages import ToolCallPart, UserContent
    from pydantic_ai.tools import AgentDepsT
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

__all__ = ["CodeToolset"]


class _Arguments(TypedDict):
    code: str


_VALIDATOR: Any = TypeAdapter(_Arguments).validator


@dataclass(kw_only=True)
class _CodeTool(ToolsetTool[Any]):
    """It carries the tools as they were when the model was told of them."""

    tools: dict[str, ToolsetTool[Any]]
    catalog: Catalog
    has_images: bool


@dataclass
class CodeToolset(WritesFiles, WrapperToolset[AgentDepsT]):
    """Offers the model one tool, whose programs can call the tools of `wrapped`.

    A tool that needs approval, is external or is yet to be discovered stays an ordinary tool.
    `conversation` and `tenant` may be functions of the call's `RunContext`.
    """

    _: KW_ONLY
    runtime: Runtime | SyncRuntime | None = None
    limits: Limits | None = None
    tenant: Choice[RunContext[AgentDepsT]] = None
    language: str = "python"
    name: str = "run_code"
    mode: Mode = "function"
    images: bool | None = None
    files: Files | None = field(default=None, repr=False)
    on_result: OnResult | None = None
    conversation: Choice[RunContext[AgentDepsT]] = None
    # A field, so that the copies that the framework makes for each run share it.
    _runner: Runner = field(default=None, repr=False, compare=False)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if not isinstance(self.wrapped, AbstractToolset):
            raise TypeError("wrap a toolset, such as FunctionToolset([...])")
        runner = Runner(
            self.runtime,
            self.limits,
            self.tenant,
            self.language,
            self.mode,
            self.files,
            self.on_result,
            self.conversation,
        )
        wants_images(self.images, self.mode)  # to refuse a bad one now
        if self._runner is None or not self._runner.is_like(runner):
            self._runner = runner

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._runner.lifetime.hold()
        return self

    async def __aexit__(self, *args: Any) -> bool | None:
        try:
            await self._runner.lifetime.arelease()
        finally:
            is_handled = await super().__aexit__(*args)
        return is_handled

    async def get_tools(self, ctx: RunContext[AgentDepsT]) -> dict[str, ToolsetTool[AgentDepsT]]:
        tools = await super().get_tools(ctx)
        inside = {name: tool for name, tool in tools.items() if _fits_a_program(tool.tool_def)}
        outside = {name: tool for name, tool in tools.items() if name not in inside}
        if self.name in outside:
            raise UserError(f"a wrapped tool is named {self.name!r}; give CodeToolset another name")
        definitions = {name: tool.tool_def for name, tool in inside.items()}
        has_images = wants_images(self.images, self.mode) and _may_take_images(ctx.model)
        entries = [
            Entry(name, tool.description, tool.parameters_json_schema, tool.return_schema)
            for name, tool in definitions.items()
        ]
        catalog = self._runner.catalog(entries, has_images=has_images)
        definition = ToolDefinition(
            name=self.name,
            description=catalog.describe(),
            parameters_json_schema=dict(PARAMETERS),
            sequential=any(tool.sequential for tool in definitions.values()),
        )
        code_tool = _CodeTool(
            toolset=self,
            tool_def=definition,
            max_retries=ctx.max_retries,
            args_validator=_VALIDATOR,
            tools=inside,
            catalog=catalog,
            has_images=has_images,
        )
        return {self.name: code_tool, **outside}

    async def call_tool(
        self,
        name: str,
        tool_args: dict[str, Any],
        ctx: RunContext[AgentDepsT],
        tool: ToolsetTool[AgentDepsT],
    ) -> Any:
        if not isinstance(tool, _CodeTool):
            return await super().call_tool(name, tool_args, ctx, tool)
        calls = _NestedCalls(self.wrapped, tool, ctx)
        functions = tool.catalog.functions(calls.make)
        result = await self._runner.arun(tool_args["code"], functions, context=ctx)
        images, left_out = images_of(result) if tool.has_images else ([], "")
        text = result.to_text() + left_out
        pictures = [BinaryImage(image.data, media_type=image.mime_type) for image in images]
        if not result.ok:
            if pictures:
                ctx.enqueue(*pictures)  # since a failure holds only text
            raise ToolFailed(text)  # `ModelRetry` would allow only one mistake
        return ToolReturn(text, content=[*calls.content, *pictures] or None)


class _NestedCalls:
    """One program's calls, made as the agent makes them: validated, hooked, traced and counted."""

    def __init__(self, toolset: AbstractToolset[Any], tool: _CodeTool, ctx: RunContext[Any]):
        if ctx.tool_manager is None:
            raise UserError("CodeToolset needs the run's tool manager, which this context lacks")
        self.content: list[UserContent] = []
        """What tools meant for the model itself."""
        self._ctx = ctx
        self._manager = replace(ctx.tool_manager, toolset=toolset, tools=tool.tools)
        self._numbers = itertools.count(1)
        self._running = 1  # the program itself, which is counted when it ends
        mode = self._manager.get_parallel_execution_mode()
        is_serial = tool.tool_def.sequential or mode == "sequential"
        self._turn = asyncio.Lock() if is_serial else nullcontext()

    async def make(self, name: str, arguments: dict[str, Any]) -> Any:
        call_id = f"{self._ctx.tool_call_id}-{next(self._numbers)}"
        async with self._turn:
            value = await self._handle(ToolCallPart(name, arguments, tool_call_id=call_id))
        if isinstance(value, ToolDenied):
            raise CallError(value.message)
        if not isinstance(value, ToolReturn):
            return value
        self.content += [value.content] if isinstance(value.content, str) else value.content or []
        return value.return_value

    async def _handle(self, call: ToolCallPart) -> Any:
        usage = self._ctx.usage
        self._running += 1
        try:
            if self._ctx.usage_limits is not None:
                projected = replace(usage, tool_calls=usage.tool_calls + self._running)
                self._ctx.usage_limits.check_before_tool_call(projected)
            return await self._manager.handle_call(call, wrap_validation_errors=False)
        except (ValidationError, ModelRetry, ToolFailed, ToolRetryError) as error:
            raise CallError(str(error)) from error
        except (ApprovalRequired, CallDeferred) as error:
            problem = "needs an approval or an outside result, which a program cannot wait for"
            raise CallError(f"{call.tool_name} {problem}") from error
        finally:
            self._running -= 1


def _may_take_images(model: object) -> bool:
    try:
        return bool(getattr(model, "profile", {}).get("supports_image_input", True))
    except NotImplementedError:  # a `FallbackModel` has no profile of its own
        return True


def _fits_a_program(tool: ToolDefinition) -> bool:
    """The framework itself must see the others, to pause for them, reveal them or swap them."""
    is_special = tool.defer_loading or tool.tool_kind or tool.unless_native or tool.with_native
    return tool.kind == "function" and not is_special
