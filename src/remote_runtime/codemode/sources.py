"""Where tools come from."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import Any, TypeAlias

from remote_runtime.codemode.errors import MISSING_EXTRA, ToolError

Part: TypeAlias = str | Mapping[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    _: KW_ONLY
    input_schema: Mapping[str, Any] = field(default_factory=dict)
    """A JSON Schema for the object of its arguments."""
    output_schema: Mapping[str, Any] | None = None
    read_only: bool | None = None
    """Whether it changes nothing, by its server's own word. `None` if the server does not say."""
    destructive: bool | None = None
    """Whether it may delete or overwrite something, likewise."""


@dataclass(frozen=True)
class Reply:
    """All that a tool sent."""

    value: object
    """What a plain call gives the program."""
    _: KW_ONLY
    parts: Sequence[Part] = ()
    """Its content, in order: texts, and attachments such as `{type, mime_type, data}`."""
    is_structured: bool = True
    """The value was sent as data. Otherwise it is only the parts, put together."""


@dataclass(frozen=True)
class Resource:
    uri: str
    name: str = ""
    _: KW_ONLY
    description: str = ""
    mime_type: str | None = None


class ToolSource(ABC):
    """A server of tools. Whatever it raises is redacted before a program sees it."""

    secrets: Collection[str] = ()
    """Values that must never reach a program through an error."""
    plain_values: Collection[str] = ()
    """Its settings that an error may show, though they look like a path or an address."""
    instructions: str = ""
    """Its advice to a model on how to use its tools."""
    withheld: Mapping[str, str] = MappingProxyType({})
    """The tools that it has but left out of `tools`, each with the reason."""
    revision: int = 0
    """Change it to have `tools` asked again."""

    @abstractmethod
    async def tools(self) -> Sequence[Tool]: ...

    @abstractmethod
    async def call(self, name: str, arguments: dict[str, Any]) -> object:
        """The names are the source's own, and the arguments have come from `resolve`."""

    async def call_in_full(self, name: str, arguments: dict[str, Any]) -> Reply:
        """Define this too if a reply can hold more than the value that `call` returns."""
        return Reply(await self.call(name, arguments))

    def check(self, tool: Tool, arguments: dict[str, Any]) -> list[str]:
        """Return what is wrong with the arguments, as far as can be told cheaply.

        For large or costly arguments, this and `resolve` are called on a thread.
        """
        try:
            from remote_runtime.codemode.schema_check import problems_with
        except ImportError:
            raise ImportError(MISSING_EXTRA) from None

        try:
            return problems_with(arguments, tool.input_schema)
        except Exception as error:
            logging.getLogger("remote_runtime").warning("Bad schema for %s: %r", tool.name, error)
            return ["the tool's own schema is invalid, so its arguments cannot be checked"]

    def resolve(self, tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
        """Turn valid arguments into what the tool will get, which is what must be approved."""
        return arguments

    async def resources(self) -> Sequence[Resource]:
        return ()

    async def read(self, uri: str) -> str | bytes:
        raise ToolError("this server has no resources", code="unknown-resource")

    async def aclose(self) -> None:
        return None
