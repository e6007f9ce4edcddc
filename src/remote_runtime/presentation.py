"""A result as text for a model, and as HTML for a notebook."""

import base64
import html
import json
from typing import TYPE_CHECKING

from remote_runtime.protocol.endings import ErrorKind

if TYPE_CHECKING:
    from remote_runtime.results import RunResult

_LISTED_FILES = 20
_NOTEBOOK_CHARS = 20_000


def as_text(result: "RunResult", max_chars: int) -> str:
    logs = "".join(entry.text for entry in result.logs).rstrip("\n")
    parts = [part for part in (logs, _files(result), _ending(result), result.state_note) if part]
    if not parts:
        return _shorten("(no output)", max_chars)
    # The shorter parts are served first, and leave what they do not need to the longer ones.
    room = max_chars - (len(parts) - 1)
    for served, place in enumerate(sorted(range(len(parts)), key=lambda n: len(parts[n]))):
        parts[place] = _shorten(parts[place], max(0, room) // (len(parts) - served))
        room -= len(parts[place])
    return "\n".join(filter(None, parts))


def as_html(result: "RunResult") -> str:
    text = f"<pre>{html.escape(as_text(result, _NOTEBOOK_CHARS))}</pre>"
    images = (base64.b64encode(image).decode() for image in result.images)
    return text + "".join(f'<img alt="" src="data:image/png;base64,{image}">' for image in images)


def _ending(result: "RunResult") -> str:
    lines = []
    if result.value is not None:
        lines.append(f"Result: {json.dumps(result.value, ensure_ascii=False, default=repr)}")
    if (error := result.error) is not None:
        if error.kind == ErrorKind.EXCEPTION:  # whose traceback has the message in it
            detail = error.traceback or error.message
        else:
            detail = f"{error.message}\n{error.traceback or ''}"
        lines.append(f"Error ({error.kind}): {detail.rstrip()}")
    return "\n".join(lines)


def _files(result: "RunResult") -> str:
    written = [f"{name} ({len(data)} bytes)" for name, data in result.files.items()]
    skipped = [f"{name} ({reason})" for name, reason in result.skipped_files.items()]
    lines = [
        f"{title}: {', '.join(names[:_LISTED_FILES])}"
        + (f", and {len(names) - _LISTED_FILES} more" if len(names) > _LISTED_FILES else "")
        for title, names in (("Files written", written), ("Files left out", skipped))
        if names
    ]
    if result.images:
        lines.append(f"Images shown: {len(result.images)}")
    return "\n".join(lines)


def _shorten(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    marker = "\n[... {} characters cut ...]\n"
    kept = max_chars - len(marker.format(len(text)))
    if kept < 2:
        return text[:max_chars]
    return text[: kept - kept // 2] + marker.format(len(text) - kept) + text[-(kept // 2) :]
