"""Python functions as tools, with schemas from their signatures and docstrings."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, create_model

from remote_runtime import on_host_thread
from remote_runtime.codemode.conversion import Converter
from remote_runtime.codemode.errors import MISSING_EXTRA
from remote_runtime.codemode.sources import Tool, ToolSource

Functions = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]]


class FunctionSource(ToolSource):
    def __init__(self, functions: Functions) -> None:
        if isinstance(functions, Mapping):
            named = list(functions.items())
        else:
            named = [(getattr(function, "__name__", ""), function) for function in functions]
        for name, function in named:
            if not callable(function) or name in ("", "<lambda>"):
                raise TypeError(f"{function!r:.80} is not a named function; name it in a mapping")
        self._functions = {name: _Function(name, function) for name, function in named}
        self.listed = [self._functions[name].tool for name, _ in named]

    async def tools(self) -> Sequence[Tool]:
        return self.listed

    def check(self, tool: Tool, arguments: dict[str, Any]) -> list[str]:
        return self._functions[tool.name].converter.problems_with(arguments)

    def resolve(self, tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._functions[tool.name].resolve(arguments)

    async def call(self, name: str, arguments: dict[str, Any]) -> object:
        return await self._functions[name].call(arguments)


class _Function:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        try:
            import docstring_parser
        except ImportError:
            raise ImportError(MISSING_EXTRA) from None

        self._function = function
        signature = inspect.signature(function, eval_str=True)
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        notes = {note.arg_name: note.description for note in docstring.params}
        self._parameters = [
            parameter
            for parameter in signature.parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        takes_more = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())
        # Numbered fields with aliases, since a parameter may have a name that pydantic reserves.
        fields: dict[str, Any] = {
            f"field_{place}": _field(parameter, notes.get(parameter.name))
            for place, parameter in enumerate(self._parameters)
        }
        config = ConfigDict(extra="allow" if takes_more else "forbid")
        model = create_model("Arguments", __config__=config, **fields)
        self.converter = Converter(model)
        output = None
        if signature.return_annotation is not signature.empty:
            with suppress(Exception):  # it only serves the stubs
                output = TypeAdapter(signature.return_annotation).json_schema(mode="serialization")
        description = (docstring.description or "").strip()
        self.tool = Tool(
            name, description, input_schema=model.model_json_schema(), output_schema=output
        )

    def resolve(self, arguments: dict[str, Any]) -> dict[str, Any]:
        checked = self.converter.convert(arguments)
        named = {p.name: getattr(checked, f"field_{n}") for n, p in enumerate(self._parameters)}
        return {**(checked.model_extra or {}), **named}

    async def call(self, arguments: dict[str, Any]) -> object:
        kwargs = dict(arguments)
        args = [kwargs.pop(p.name) for p in self._parameters if p.kind == p.POSITIONAL_ONLY]
        if inspect.iscoroutinefunction(self._function):
            return await self._function(*args, **kwargs)
        result = await on_host_thread(lambda: self._function(*args, **kwargs))
        return await result if inspect.isawaitable(result) else result


def _field(parameter: inspect.Parameter, note: str | None) -> tuple[object, object]:
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    details = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[kind, details], default
