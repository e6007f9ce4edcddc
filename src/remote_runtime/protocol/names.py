"""Names that cross the connection: of files, and of host functions."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import dropwhile

MAX_FILES = 10_000
"""Files that one run may be given one by one, and that it may give back."""
MAX_GIVEN_FILES = 200_000
"""Files, folders and links that one run may be given, and names that it may report as deleted."""

_MAX_PATH_BYTES = 1024
_MAX_PART_BYTES = 255


def is_file_name(name: object) -> bool:
    """Whether `name` is a plain relative path, which cannot lead out of a folder."""
    if not isinstance(name, str) or "\0" in name:
        return False
    try:
        encoded = name.encode()
    except UnicodeEncodeError:
        return False
    return len(encoded) <= _MAX_PATH_BYTES and all(
        part not in (b"", b".", b"..") and len(part) <= _MAX_PART_BYTES
        for part in encoded.split(b"/")
    )


def is_inner_link(name: str, target: object) -> bool:
    """Whether a link at `name` stays in the folder, so long as all the folder's links do.

    A `..` after a name could follow another link out, so it may only come first.
    """
    if not isinstance(target, str) or target.startswith("/") or not target:
        return False
    parts = [part for part in target.split("/") if part not in ("", ".")]
    rest = list(dropwhile("..".__eq__, parts))
    return len(parts) - len(rest) <= name.count("/") and is_file_name("/".join(rest) or "folder")


def is_wanted(name: str, patterns: Iterable[str] | None) -> bool:
    """Match a file's name as `.gitignore` would. `None` takes every name."""
    parts, is_taken = name.split("/"), patterns is None
    for pattern in patterns or ():
        if _matches(parts, pattern.removeprefix("!")):
            is_taken = not pattern.startswith("!")
    return is_taken


def _matches(parts: list[str], pattern: str) -> bool:
    """A pattern that matches a folder matches all that is in it."""
    wanted = [part for part in pattern.split("/") if part not in ("", ".")]
    starts = {0} if "/" in pattern.rstrip("/") else set(range(len(parts)))
    for glob in wanted:
        if glob == "**":
            starts = set(range(min(starts), len(parts) + 1)) if starts else starts
        else:
            starts = {at + 1 for at in starts if at < len(parts) and fnmatchcase(parts[at], glob)}
    return bool(starts)


def no_such_function(namespace: str, member: str, members: Collection[str]) -> str:
    from difflib import get_close_matches

    member = member[:200]
    if nearest := get_close_matches(member, members):
        hint = f"did you mean {' or '.join(nearest)}?"
    else:
        hint = f"it has {', '.join(list(members)[:20]) or 'none'}{', ...' * (len(members) > 20)}"
    return f"{namespace} has no function {member!r}; {hint}"
