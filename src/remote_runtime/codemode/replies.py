"""Reading a tool's whole reply, and finding what a plain call's value leaves out of it."""

import base64
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from remote_runtime.codemode.sources import Part, Reply
from remote_runtime.codemode.workload import checkpoint, is_large, leave_loop

_OPENS_LIKE_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[]["{\dtfn-])')
_NOT_JSON = object()
_MOST_LEVELS = 150  # A program cannot be sent much more.


def in_full(reply: Reply) -> dict[str, object]:
    """What `actions.call` gives. Its shape is the same however the tool chose to answer."""
    if is_large([reply.value, reply.parts]):
        leave_loop()
    texts = [part for part in reply.parts if isinstance(part, str)]
    if reply.is_structured and not _only_wraps_text(reply):
        data = _as_data(reply.value) if isinstance(reply.value, str) else reply.value
        rows = _rows_of(data, may_be_wrapped=isinstance(reply.value, dict))
    else:
        # Python's MCP frameworks send a list as one text for each row, and so as none for no rows.
        rows = [_as_data(text) for text in texts]
        if len(rows) == 1:
            data, rows = rows[0], _rows_of(rows[0], may_be_wrapped=False)
        elif any(isinstance(row, str) for row in rows):
            data = "\n".join(texts)
        else:
            data = rows or None
    if not texts and isinstance(reply.value, str):
        texts = [reply.value]
    attachments = [part for part in reply.parts if not isinstance(part, str)]
    return {"data": data, "rows": rows, "text": "\n".join(texts), "attachments": attachments}


def left_out_of_value(reply: Reply) -> list[Part]:
    """The parts that say more than the value does. Most servers only repeat the value in them."""
    if not (reply.is_structured and reply.parts):
        return []
    if is_large([reply.value, reply.parts]):
        leave_loop()
    wholes = [reply.value, *(reply.value.values() if isinstance(reply.value, dict) else ())]
    parsed = [_parse(part) if isinstance(part, str) else _NOT_JSON for part in reply.parts]
    if parsed in wholes:  # one text for each row
        return []
    # Only so many are compared, which keeps the time linear if both are long.
    wholes = [{"result": reply.value}, *wholes[:20]]
    others = [part for part, data in zip(reply.parts, parsed, strict=True) if data not in wholes]
    texts = _texts_in(reply.value) if others else set()
    return [part for part in others if _as_text(part) not in texts]


def gives_json_text(reply: Reply) -> bool:
    return _is_json_text(reply.parts[0] if _only_wraps_text(reply) else reply.value)


def _only_wraps_text(reply: Reply) -> bool:
    """A server with an output schema must send an object, even if all that it has is a text."""
    value = reply.value
    is_one_text = len(reply.parts) == 1 and isinstance(reply.parts[0], str)
    return is_one_text and isinstance(value, dict) and [*value.values()] == [*reply.parts]


def _is_json_text(value: object) -> bool:
    """A guess from how it opens, which is enough for a hint."""
    return isinstance(value, str) and bool(_OPENS_LIKE_JSON.match(value))


def _as_data(text: str) -> object:
    """Only objects and arrays are parsed, since an id such as `1234` must not become a number."""
    data = _parse(text) if _is_json_text(text) else _NOT_JSON
    return text if data is _NOT_JSON or _is_too_deep(data) else data


def _parse(text: str) -> object:
    checkpoint()
    try:
        return json.loads(text, parse_constant=_finite_or_none, parse_float=_finite_or_none)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _finite_or_none(text: str) -> float | None:
    """No value can carry NaN or an infinity."""
    return number if math.isfinite(number := float(text)) else None


def _is_too_deep(data: object) -> bool:
    level: list[Any] = [data]
    for _ in range(_MOST_LEVELS):
        checkpoint()
        holders = (it.values() if isinstance(it, dict) else it for it in level)
        level = [it for holder in holders for it in holder if isinstance(it, dict | list)]
    return bool(level)


def _rows_of(data: object, *, may_be_wrapped: bool) -> list[object]:
    """Structured content must be an object, so a list comes as the one member of one."""
    if may_be_wrapped and isinstance(data, dict) and len(data) == 1:
        [member] = data.values()
        data = member if isinstance(member, list) else data
    if isinstance(data, list | tuple):
        return list(data)
    return [] if data is None else [data]


def _texts_in(value: object) -> set[str]:
    texts, pending = {""}, [value]
    while pending:
        checkpoint()
        item = pending.pop()
        if isinstance(item, str):
            texts.add(item)
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, Mapping):
            pending += item.values()
    return texts


def _as_text(part: Part) -> Any:
    """The part's content as a JSON value would hold it, with bytes in base64."""
    content = part if isinstance(part, str) else part.get("data", part.get("uri"))
    return base64.b64encode(content).decode() if isinstance(content, bytes) else content
