"""Where tools come from."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from remote_runtime.codemode.errors import ToolError


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    _: KW_ONLY
    input_schema: Mapping[str, Any] = field(default_factory=dict)
    """A JSON Schema for the object of its arguments."""
    output_schema: Mapping[str, Any] | None = None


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
    revision: int = 0
    """Change it to have `tools` asked again."""

    @abstractmethod
    async def tools(self) -> Sequence[Tool]: ...

    @abstractmethod
    async def call(self, name: str, arguments: dict[str, Any]) -> object:
        """The names are the source's own, and the arguments have come from `resolve`."""

    def check(self, tool: Tool, arguments: dict[str, Any]) -> list[str]:
        """Return what is wrong with the arguments, as far as can be told cheaply.

        For large or costly arguments, this and `resolve` are called on a thread.
        """
        try:
            from remote_runtime.codemode.schema_check import problems_with
        except ImportError:
            raise ImportError("code mode needs: pip install 'remote-runtime[codemode]'") from None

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
