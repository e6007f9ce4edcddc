"""Keeping the host's secrets out of an error, and keeping the error useful.

Secrets whose values are known always go. So does whatever merely looks sensitive, unless the
program passed it itself, or it is one of the operator's plain settings.
"""

import functools
import re
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from remote_runtime.codemode.known_secrets import redacted_start

_SHOWN_CHARS = 2000
# A program could pass a list of guesses at a short password, so only this much counts as passed.
_PASSED_CHARS = 20_000
_MOST_PASSED = 1000
_CLOSING_MARKS = ".,;:!?)]}"
_PATH = "[path]"
# Where a pattern has a group called `label`, that part stays.
_SENSITIVE = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"-----BEGIN [A-Z ]{0,40}KEY-----[\s\S]*", "[secret]"),
        (r"\b[a-z][a-z0-9+.-]{0,20}://[^\s'\"<>]+", "[url]"),
        (r"\b(?P<label>(bearer|basic)\s+)[\w.~+/=-]{8,}", "[secret]"),
        (
            r"(?P<label>(key|token|secret|passw(?:or)?d|pwd|credentials?|authorization|cookie)"
            r"['\"]?\s{0,3}[=:]\s{0,3})(?!bearer |basic )"
            r"(\"[^\"]*\"?|'[^']*'?|[^\s,;&]+)",  # the closing quote may have been cut off
            "[secret]",
        ),
        (r"[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63})*", "[address]"),
        (r"\b\d{1,3}(\.\d{1,3}){3}(:\d+)?", "[address]"),
        (r"(?<![\w:])(?=[\da-f:]{0,39}::|([\da-f]{1,4}:){7})[\da-f:]{3,39}(?![\w:])", "[address]"),
        (r"\b(localhost|[a-z][\w-]{0,62}(\.[\w-]{1,63}){1,8}):\d{2,5}\b", "[address]"),
        (r"\b([\w-]{1,63}\.){1,8}(com|net|org|io|dev|internal|local|lan|corp)\b", "[address]"),
        (r"(?<![\w.\]])(~?/[\w.@+~-]+){2,}/?|\b[a-z]:\\[^\s'\"]+", _PATH),
        (r"\b(sk|pk|ghp|gho|xox[a-z]|glpat|e2b)[-_][\w-]{8,}|\bAKIA\w{12,}", "[secret]"),
        (r"(?<![\w+/-])(?=[\w+/-]{0,200}\d)[\w+/-]{32,}(\.[\w-]{8,}){0,2}={0,2}", "[secret]"),
    )
]


def redact(
    text: str,
    secrets: Iterable[str],
    *,
    plain_values: Collection[str] = (),
    passed: Collection[str] = (),
) -> str:
    """Remove these secrets, and whatever looks like a credential, an address or a host's path."""
    text = redacted_start(text, secrets)
    # Servers resolve a relative path against their folder, and report the two together.
    folders = [value.rstrip("/") for value in plain_values if value.startswith("/")]
    joined = (f"{folder}/{name.removeprefix('./')}" for folder in folders for name in passed)
    harmless = "\0".join([*plain_values, *passed, *(path for path in joined if path in text)])
    for pattern, replacement in _SENSITIVE:
        text = pattern.sub(functools.partial(_replace, replacement, harmless, passed), text)
    return text[:_SHOWN_CHARS]


def texts_in(given: object) -> list[str]:
    """The texts and keys in a call's arguments, outermost first, as far as they count as passed."""
    texts: list[str] = []
    pending, room_chars = deque([given]), _PASSED_CHARS
    for _ in range(_MOST_PASSED):
        if not pending or room_chars <= 0:
            break
        item = pending.popleft()
        if isinstance(item, str) and item:
            texts.append(item[: min(_SHOWN_CHARS, room_chars)])
            room_chars -= len(texts[-1])
        elif isinstance(item, Mapping):
            pending += [part for pair in islice(item.items(), _MOST_PASSED) for part in pair]
        elif isinstance(item, list):
            pending += item[:_MOST_PASSED]
    return texts


def _replace(replacement: str, harmless: str, passed: Collection[str], match: re.Match[str]) -> str:
    label = match.groupdict().get("label", "")
    suspect = match[0].removeprefix(label).rstrip(_CLOSING_MARKS).strip("'\"")
    if suspect in harmless:
        return match[0]
    if replacement == _PATH:
        endings = (name for name in passed if suspect.endswith(f"/{name.lstrip('/')}"))
        if ending := max(endings, key=len, default=""):
            return f"{_PATH}/{ending.lstrip('/')}"
    return label + replacement
