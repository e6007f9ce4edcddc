"""Names that cross the connection: of files, and of host functions."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches

MAX_FILES = 10_000
"""Files that one run may take in, and that it may give back."""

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


def no_such_function(namespace: str, member: str, members: Collection[str]) -> str:
    member = member[:200]
    if nearest := get_close_matches(member, members):
        hint = f"did you mean {' or '.join(nearest)}?"
    else:
        hint = f"it has {', '.join(list(members)[:20]) or 'none'}{', ...' * (len(members) > 20)}"
    return f"{namespace} has no function {member!r}; {hint}"
