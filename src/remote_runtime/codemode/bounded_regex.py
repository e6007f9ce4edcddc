"""A schema's regular expressions, matched under a deadline, which `re` cannot do."""

import functools
import math
import re

import regex

_MATCH_SECONDS = 0.01
_PATTERN_CHARS = 2000
_TEXT_CHARS = 20_000  # `regex` looks at its clock less often the longer the text is
_UNROLLED_PARTS = 10_000
_LEAST_REPEATS = re.compile(r"(\)?)\{(\d+)")


def search(pattern: str, text: str) -> bool | None:
    """Whether the text has a match, or `None` if that cannot be told cheaply."""
    if len(pattern) > _PATTERN_CHARS or len(text) > _TEXT_CHARS:
        return None
    if (compiled := _compile(pattern)) is None:
        return None
    try:
        return compiled.search(text, timeout=_MATCH_SECONDS) is not None
    except TimeoutError:
        return None


@functools.lru_cache(maxsize=256)
def _compile(pattern: str) -> "regex.Pattern[str] | None":
    # `regex` writes out each counted repeat, so nested ones multiply its time and memory.
    repeats = [(bool(group), int(count) or 1) for group, count in _LEAST_REPEATS.findall(pattern)]
    of_groups = math.prod(count for is_group, count in repeats if is_group)
    of_characters = sum(count for is_group, count in repeats if not is_group)
    if of_groups * (1 + of_characters) > _UNROLLED_PARTS:
        return None
    try:
        # A pattern that `re` rejects is in another dialect, which `regex` might misread.
        re.compile(pattern)
        return regex.compile(pattern, cache_pattern=False)
    except Exception:
        return None
