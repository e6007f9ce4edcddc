"""Repairing a server's list of tools, since the SDK refuses a whole list for one odd tool in it."""

import logging
from typing import Any

from mcp import types
from mcp.shared.message import SessionMessage

_logger = logging.getLogger("remote_runtime")
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint")


def repaired(received: SessionMessage | Exception) -> SessionMessage | Exception:
    """Of the replies that we ask for, only a listing has `tools`."""
    message = received.message if isinstance(received, SessionMessage) else None
    if not isinstance(message, types.JSONRPCResponse):
        return received
    if not isinstance(listed := message.result.get("tools"), list):
        return received
    named = [it for it in listed if isinstance(it, dict) and _is_name(it.get("name"))]
    if len(named) < len(listed):
        _logger.warning("A server listed %d tools that have no name", len(listed) - len(named))
    is_newer_protocol = "resultType" in message.result
    message.result["tools"] = [_repaired_tool(tool, is_newer_protocol) for tool in named]
    return received


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(name)


def _repaired_tool(tool: dict[str, Any], is_newer_protocol: bool) -> dict[str, Any]:
    """Only what we use is kept, so that nothing else about it can be wrong."""
    texts = ("name", "title", "description")
    kept: dict[str, Any] = {key: tool[key] for key in texts if isinstance(tool.get(key), str)}
    hints = _as_dict(tool.get("annotations"))
    kept["annotations"] = {key: hints[key] for key in _HINTS if isinstance(hints.get(key), bool)}
    kept["inputSchema"] = {**_repaired_schema(tool.get("inputSchema")), "type": "object"}
    output = _repaired_schema(tool.get("outputSchema"))
    if output.get("type") == "object" or (output and is_newer_protocol):
        kept["outputSchema"] = output
    return kept


def _repaired_schema(given: object) -> dict[str, Any]:
    schema = dict(_as_dict(given))
    if not isinstance(schema.get("$schema"), str):
        schema.pop("$schema", None)
    if "properties" in schema:
        properties = _as_dict(schema["properties"]).items()
        schema["properties"] = {
            name: part if isinstance(part, dict | bool) else {} for name, part in properties
        }
    if isinstance(required := schema.pop("required", None), list):
        schema["required"] = [name for name in required if isinstance(name, str)]
    return schema


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
