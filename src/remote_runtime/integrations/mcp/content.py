"""What a server sends, as the plain values that a program gets."""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mcp import types

from remote_runtime.codemode import Reply, Tool, ToolError

_Contents = types.TextResourceContents | types.BlobResourceContents


def tool_from(listed: types.Tool) -> Tool:
    schema = listed.output_schema
    if schema is not None and wraps_result(listed):
        definitions = {key: part for key, part in schema.items() if key in ("$defs", "definitions")}
        schema = {**definitions, **schema["properties"]["result"]}
    hints = listed.annotations or types.ToolAnnotations()
    return Tool(
        listed.name,
        listed.description or listed.title or "",
        input_schema=listed.input_schema,
        output_schema=schema,
        read_only=hints.read_only_hint,
        destructive=hints.destructive_hint,
    )


def wraps_result(tool: types.Tool) -> bool:
    """Whether `result` is a wrapper added by the server's framework, and not the tool's field."""
    schema: Mapping[str, Any] = tool.output_schema or {}
    properties = schema.get("properties")
    if not isinstance(properties, dict) or [*properties] != ["result"]:
        return False
    # The official SDK's wrapper has no title, or the function's. An author's class has its own.
    is_bare = schema.keys() - {"$defs"} == {"type", "properties", "required"}
    is_generated = is_bare or re.fullmatch(r"[a-z_]\w*Output", str(schema.get("title")))
    is_marked = schema.get("x-fastmcp-wrap-result") is True
    return isinstance(properties["result"], dict) and bool(is_generated or is_marked)


def reply_from(result: types.CallToolResult, tool: types.Tool | None) -> Reply:
    if result.is_error:
        raise ToolError(_error_text(result))
    if (data := result.structured_content) is not None:
        is_wrapped = (
            tool and wraps_result(tool) and isinstance(data, dict) and [*data] == ["result"]
        )
        return Reply(data["result"] if is_wrapped else data, parts=[*_decodable_parts(result)])
    parts = [_part(block) for block in result.content]
    value: object = parts
    if len(parts) <= 1:
        value = parts[0] if parts else None
    elif all(isinstance(part, str) for part in parts):
        value = "\n".join(map(str, parts))
    return Reply(value, parts=parts, is_structured=False)


def _error_text(result: types.CallToolResult) -> str:
    lines = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if (data := result.structured_content) and not any(line[:1] == "{" for line in lines):
        lines.append(json.dumps(data, ensure_ascii=False))
    if others := [block.type for block in result.content if block.type != "text"]:
        lines.append(f"(with content that an error cannot carry: {', '.join(others[:10])})")
    return "\n".join(lines) or "it gave no reason"


def _decodable_parts(result: types.CallToolResult) -> Iterator[str | dict[str, Any]]:
    """A damaged attachment must not cost a program the data that came with it."""
    for block in result.content:
        try:
            yield _part(block)
        except ValueError:
            yield f"(its {block.type} is not valid base64)"


def joined(contents: Sequence[_Contents]) -> str | bytes:
    parts = [_content(part) for part in contents]
    if all(isinstance(part, str) for part in parts):
        return "\n".join(map(str, parts))
    return b"".join(part.encode() if isinstance(part, str) else part for part in parts)


def _content(part: _Contents) -> str | bytes:
    if isinstance(part, types.TextResourceContents):
        return part.text
    return base64.b64decode(part.blob)


def _part(block: types.ContentBlock) -> str | dict[str, Any]:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        data = base64.b64decode(block.data)
        return {"type": block.type, "mime_type": block.mime_type, "data": data}
    if isinstance(block, types.EmbeddedResource):
        held = block.resource
        about = {"type": block.type, "uri": held.uri, "mime_type": held.mime_type}
        return {**about, "data": _content(held)}
    return {"type": block.type, "uri": block.uri, "mime_type": block.mime_type, "name": block.name}
