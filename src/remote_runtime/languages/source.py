"""Takes off what models and editors wrap a program in, and keeps its line numbers."""

import re
from typing import NamedTuple

from remote_runtime.protocol.values import well_formed

LANGUAGES = {
    "python": "python",
    "typescript": "typescript",
    "javascript": "typescript",
    "shell": "shell",
}
"""Each name that a user may give, and the language that it is run as."""

_OPENING_FENCE = re.compile(r"(`{3,}+|~{3,}+)[^`]*")


class Source(NamedTuple):
    code: str
    notes: tuple[str, ...] = ()
    """What was left out, for `result.notes`."""


def unwrap(source: str, language: str) -> Source:
    """Drop a BOM, make line ends plain, and blank the two lines of one outer Markdown fence."""
    source = well_formed(source.removeprefix("\ufeff")).replace("\r\n", "\n").replace("\r", "\n")
    opening, _, rest = source.strip().partition("\n")
    body, _, closing = rest.rpartition("\n")
    fence = _OPENING_FENCE.fullmatch(opening)
    closing = closing.strip()
    if fence is None or not closing.startswith(fence[1]) or closing.strip(fence[1][0]):
        return Source(source)
    blank_lines = source.count("\n", 0, source.index(opening)) + 1
    return Source("\n" * blank_lines + body + "\n")
