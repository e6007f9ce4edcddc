"""A run's result, as the reply to a client.

Some clients show a model only the text, and others only the structured content, so each of the two
says everything.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from mcp import types
from pydantic_core import from_json, to_json

from remote_runtime import RunResult
from remote_runtime.integrations._images import images_of
from remote_runtime.integrations.mcp.returned_images import with_images_shown

_TEXT_CHARS = 20_000
"""For the text, and again for the logs, traceback, preview and notes in the structured content."""
_VALUE_BYTES = 64 * 2**10
_VALUE_LEVELS = 50  # clients' parsers give up sooner than the runtime does
_MESSAGE_CHARS = 2000
_PART_CHARS = 4000
_NOTES_CHARS = 10_000
_MOST_FILES = 100
_TOO_LARGE = "The value is too large to return as data. Return less, or stash it."


def reply_to(
    result: RunResult,
    *,
    in_session: bool = False,
    instructions: Mapping[str, str] | None = None,
) -> types.CallToolResult:
    shown = with_images_shown(result)
    images, images_left_out = images_of(shown)
    advice = images_left_out.strip().splitlines()
    data: dict[str, Any] = {"ok": result.ok, "value": None, "error": None}
    if (encoded := _encoded(result.value)) is not None:
        data["value"] = from_json(encoded)
    else:
        data["value_omitted"] = True
        data["value_preview"] = RunResult(value=shown.value).to_text(_PART_CHARS)
        # There is nothing to put right if it was only its images that made it large.
        advice += [_TOO_LARGE] * (shown is result or _encoded(shown.value) is None)
    traceback = ""
    if (error := result.error) is not None:
        data["error"] = error.model_dump(mode="json", exclude={"traceback"})
        data["error"]["message"] = error.message[:_MESSAGE_CHARS]
        if error.traceback:
            data["error"]["traceback"] = traceback = _ends_of(error.traceback)
    notes = _within_bound([*advice, *result.notes])
    used = [data.get("value_preview", ""), traceback, *notes]
    data |= _if_any(
        logs=_logs(result, _TEXT_CHARS - sum(map(len, used))),
        files=[name[:255] for name in list(result.files)[:_MOST_FILES]],
        images=[{"mime_type": one.mime_type, "bytes": len(one.data)} for one in images],
        notes=notes,
        state_note=(result.state_note or "")[:_MESSAGE_CHARS] if in_session else "",
        instructions=instructions,
    )

    told = [f"Instructions from {name}:\n{text}" for name, text in (instructions or {}).items()]
    text = result.model_copy(update={"value": shown.value}).to_text(_TEXT_CHARS)
    blocks = [types.ImageContent(data=one.as_base64(), mime_type=one.mime_type) for one in images]
    return types.CallToolResult(
        content=[types.TextContent(text="\n".join([text, *advice, *told])), *blocks],
        structured_content=data,
        is_error=not result.ok,
    )


def refusal(reason: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=reason)], is_error=True)


def _logs(result: RunResult, most_chars: int) -> str:
    """What it printed and displayed, and the changes to files that `files` does not list."""
    names = ("logs", "outputs", "links", "deleted_files", "skipped_files")
    parts = _if_any(**{name: getattr(result, name) for name in names})
    return RunResult.model_construct(**parts).to_text(most_chars) if parts else ""


def _within_bound(notes: Sequence[str]) -> list[str]:
    kept: list[str] = []
    room_chars = _NOTES_CHARS
    for note in notes:
        if (room_chars := room_chars - min(len(note), _MESSAGE_CHARS)) < 0:
            return [*kept, f"There were {len(notes) - len(kept)} more notes."]
        kept.append(note[:_MESSAGE_CHARS])
    return kept


def _ends_of(traceback: str) -> str:
    """Python's says the most at its end, and Node's at its start."""
    if len(traceback) <= _PART_CHARS:
        return traceback
    return f"{traceback[: _PART_CHARS // 2]}\n[...]\n{traceback[-_PART_CHARS // 2 :]}"


def _if_any(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _encoded(value: object) -> bytes | None:
    """As JSON, unless that would be too much for a client."""
    encoded = to_json(value, bytes_mode="base64") if _is_shallow(value) else None
    return encoded if encoded is not None and len(encoded) <= _VALUE_BYTES else None


def _is_shallow(value: object, levels: int = _VALUE_LEVELS) -> bool:
    if not isinstance(value, dict | list):
        return True
    members = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_shallow(member, levels - 1) for member in members)
