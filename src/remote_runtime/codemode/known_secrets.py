"""Finding secrets whose values are known in a text, however they were escaped or cut."""

import base64
import functools
import html
import json
import operator
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

_READ_CHARS = 4000
_WORD_CHARS = 1000
_SHORTEST_SECRET = 4
_SHORTEST_FRAGMENT = 12
_MOST_CHARS_PER_ESCAPE = 32
_BACKSLASH = r"(?:\\|%(?:25)?5[cC])"
_REST_OF_WORD = re.compile(rf"\S{{0,{_WORD_CHARS}}}")


def redacted_start(text: str, secrets: Iterable[str]) -> str:
    """The start of the text, with the secrets replaced. The cut splits no secret and no token."""
    secrets = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
    end = _cut_between_words(text)
    # A secret that begins before the cut is found whole, by reading on past it.
    text = text[: end + _MOST_CHARS_PER_ESCAPE * max(map(len, secrets), default=0)]
    pieces, place = [], 0
    for start, stop in sorted(span for secret in secrets for span in _spans(secret, text, end)):
        if start >= place:  # otherwise it overlaps the one before, and extends it
            pieces += [text[place:start], "[secret]"]
        place = max(place, stop)
    return "".join([*pieces, text[place:end]])


def _cut_between_words(text: str) -> int:
    """Part of a token may not look like one, so no cut may leave such a part behind."""
    if len(text) <= _READ_CHARS:
        return len(text)
    rest = _REST_OF_WORD.match(text, _READ_CHARS)
    if rest is not None and len(rest[0]) < _WORD_CHARS:
        return rest.end()
    # The word is huge, as compact JSON is, so the cut goes after the last mark that no token has.
    last_part = re.match(r"[\w.+/=@:~-]*", text[_READ_CHARS - 1 :: -1])
    return _READ_CHARS - (last_part.end() if last_part else 0)


def _spans(secret: str, text: str, end: int) -> Iterator[tuple[int, int]]:
    """Where the secret begins before `end`, in any of its forms."""
    for form in _plain_forms(secret):
        yield from ((start, start + len(form)) for start in _places(form, text, end))
    # No escape changes a letter or digit, so this spares compiling a pattern for most secrets.
    if max(re.findall("[A-Za-z0-9]*", secret), key=len) in text:
        matches = _escaped_forms(secret).finditer(text)
        yield from (match.span() for match in matches if match.start() < end)
    # Other code cuts values too: `int` shows only the start of one, and pydantic both its ends.
    if len(secret) > _SHORTEST_FRAGMENT:
        for start in _places(secret[:_SHORTEST_FRAGMENT], text, end):
            yield start, start + _shared_chars(secret, text[start : start + len(secret)])
        for start in _places(secret[-_SHORTEST_FRAGMENT:], text, end):
            stop = start + _SHORTEST_FRAGMENT
            before = text[max(stop - len(secret), 0) : stop]
            yield stop - _shared_chars(secret[::-1], before[::-1]), stop


def _shared_chars(one: str, other: str) -> int:
    return len(list(takewhile(bool, map(operator.eq, one, other))))


def _places(part: str, text: str, end: int) -> Iterator[int]:
    start = text.find(part)
    while 0 <= start < end:
        yield start
        start = text.find(part, start + len(part))


def _plain_forms(secret: str) -> set[str]:
    data = secret.encode(errors="replace")
    encoded = (base64.b64encode(data), base64.urlsafe_b64encode(data))
    return {secret, data.hex(), *(form.decode().rstrip("=") for form in encoded)}


@functools.lru_cache(maxsize=256)
def _escaped_forms(secret: str) -> re.Pattern[str]:
    """Each character may be escaped or not, since encoders differ over which ones need it."""
    parts = []
    for piece in re.findall(r"[A-Za-z0-9]+|\\+|[\s\S]", secret):
        if piece.isascii() and piece.isalnum():
            parts.append(piece)
        elif piece[0] == "\\":  # each quoting doubles them
            parts.append(_backslashes(len(piece), 16 * len(piece) + 16))
        else:
            parts.append(f"{_backslashes(0, 16)}(?i:{'|'.join(_spellings(piece))})")
    return re.compile("".join(parts))


def _backslashes(least: int, most: int) -> str:
    # Atomic, so that it cannot backtrack. A possessive repeat misbehaves before Python 3.11.5.
    return f"(?>{_BACKSLASH}{{{least},{most}}})"


def _spellings(char: str) -> list[str]:
    """Patterns for a character in Python, JSON, URLs and HTML, less any backslash at the start."""
    data = char.encode(errors="replace")
    percent = "".join(f"%{byte:02x}" for byte in data)
    forms = {char, percent, percent.replace("%", "%25"), html.escape(char)}
    forms |= {ascii(char)[1:-1], json.dumps(char)[1:-1], repr(data)[2:-1]}
    forms |= {f"u{ord(char):04x}", f"&#{ord(char)};", *(["+", "%2b"] if char == " " else [])}
    longest_first = sorted({form.lstrip("\\") for form in forms}, key=len, reverse=True)
    return [_backslashes(1, 16).join(map(re.escape, form.split("\\"))) for form in longest_first]
