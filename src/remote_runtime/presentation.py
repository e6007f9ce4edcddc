"""A result as text for a model, and as HTML for a notebook."""

import base64
import json
import re
from typing import TYPE_CHECKING

from remote_runtime.protocol.endings import ErrorKind, Phase

if TYPE_CHECKING:
    from remote_runtime.results import Output, RunResult

_LISTED_FILES = 20
_NOTEBOOK_CHARS = 20_000
_PLACEHOLDER_TEXT = re.compile(r"<[\w.<>]+( object)?( at 0x[0-9a-f]+)?>|<[\w./+, -]+/[\w.+-]+>")
_ELLIPSIS = "..."
_MARKUP_CHARS = 200_000
_UNSEEN_ELEMENT = re.compile(r"<(style|script)\b[^<]*", re.IGNORECASE)
_LINE_END_TAG = re.compile(r"<(br ?/?|/(p|div|tr|li|h\d|caption))>", re.IGNORECASE)
_CELL_END_TAG = re.compile(r"</t[dh]>", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")


def as_text(result: "RunResult", max_chars: int) -> str:
    notes = "\n".join(f"Note: {note}" for note in result.notes)
    sections = (_transcript(result), _files(result), *_ending(result), notes, result.state_note)
    parts = [part for part in sections if part]
    if not parts:
        return _shorten("(no output)", max_chars)
    # The shorter parts are served first, and leave what they do not need to the longer ones.
    room = max_chars - (len(parts) - 1)
    for served, place in enumerate(sorted(range(len(parts)), key=lambda n: len(parts[n]))):
        parts[place] = _shorten(parts[place], max(0, room) // (len(parts) - served))
        room -= len(parts[place])
    return "\n".join(filter(None, parts))


def as_html(result: "RunResult") -> str:
    import html

    text = f"<pre>{html.escape(as_text(result, _NOTEBOOK_CHARS))}</pre>"
    images = (base64.b64encode(image).decode() for image in result.images)
    return text + "".join(f'<img alt="" src="data:image/png;base64,{image}">' for image in images)


def _transcript(result: "RunResult") -> str:
    """The logs, with each display in its place among them."""
    logs, shown = "".join(entry.text for entry in result.logs), _shown_in_ending(result)
    parts, start = [], 0
    for output in result.outputs:
        if output is not shown:
            printed, text = logs[start : output.log_position], _readable(output)
            # In the default mode, a last expression that is not data has been printed already.
            is_printed = output.is_result and printed.endswith(f"{text}\n")
            parts += [printed.removesuffix("\n")] * bool(printed) + [text] * (not is_printed)
            start = max(start, output.log_position)
    return "\n".join([*parts, logs[start:]]).rstrip("\n")


def _shown_in_ending(result: "RunResult") -> "Output | None":
    """The display of a value that was given, or refused."""
    refusals = (ErrorKind.INVALID_OUTPUT, ErrorKind.OUTPUT_LIMIT)
    if result.value is None and not (result.error and result.error.kind in refusals):
        return None
    return next((output for output in result.outputs if output.is_result), None)


def _readable(output: "Output") -> str:
    """Its plain text, unless that only names a class and another of its forms says more."""
    data, text = output.data, str(output.data.get("text/plain", ""))
    if len(text) > 200 or not _PLACEHOLDER_TEXT.fullmatch(text):
        return text
    for mime_type in ("text/markdown", "text/latex"):
        if mime_type in data:
            return str(data[mime_type])
    if "application/json" in data:
        return json.dumps(data["application/json"], ensure_ascii=False)
    return _text_of_html(data.get("text/html", "")) or text


def _text_of_html(markup: str) -> str:
    import html

    text = " ".join(_UNSEEN_ELEMENT.sub("", _shorten(markup, _MARKUP_CHARS)).split())
    text = _TAG.sub("", _CELL_END_TAG.sub(" |", _LINE_END_TAG.sub("\n", text)))
    return "\n".join(filter(None, (line.strip() for line in html.unescape(text).split("\n"))))


def _ending(result: "RunResult") -> list[str]:
    """The value's own text stands in for its JSON, unless it has left something out."""
    lines, text = [], _ELLIPSIS
    if (shown := _shown_in_ending(result)) is not None:
        text = _readable(shown)
        title = "Result (refused):" if result.value is None else "Result:"
        lines.append(f"{title}\n{text}" if "\n" in text else f"{title} {text}")
    if result.value is not None and _ELLIPSIS in text:
        title = "As data" if lines else "Result"
        lines.append(f"{title}: {json.dumps(result.value, ensure_ascii=False, default=repr)}")
    if (error := result.error) is not None:
        # A program's own traceback has the message in it.
        if error.kind == ErrorKind.EXCEPTION and error.phase != Phase.SAVE:
            detail = error.traceback or error.message
        else:
            detail = f"{error.message}\n{error.traceback or ''}"
        lines.append(f"Error ({error.kind}): {detail.rstrip()}")
    return lines


def _files(result: "RunResult") -> str:
    written = [f"{name} ({len(data)} bytes)" for name, data in result.files.items()]
    skipped = [
        f"{name} ({reason})"
        for name, reason in result.skipped_files.items()
        if name not in result.links
    ]
    links = [f"{name} -> {target}" for name, target in result.links.items()]
    lines = [
        f"{title}: {', '.join(names[:_LISTED_FILES])}"
        + (f", and {len(names) - _LISTED_FILES} more" if len(names) > _LISTED_FILES else "")
        for title, names in (
            ("Files written", written),
            ("Links made", links),
            ("Files deleted", result.deleted_files),
            ("Files left out", skipped),
        )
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
