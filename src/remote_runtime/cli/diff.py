"""One name's change as a patch, in the form that `git apply` takes."""

import base64
import hashlib
import io
import os
import re
import stat
import string
import zlib
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import accumulate

from remote_runtime.cli.out_folder import File, Link

_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_LENGTH_LETTERS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_STEPS_PER_LINE = 200


def patch(name: str, old: File | Link | None, new: File | Link | None, *, is_brief: bool) -> bytes:
    """With `is_brief`, a binary file's contents are left out."""
    if old is not None and new is not None and type(old) is not type(new):
        return patch(name, old, None, is_brief=is_brief) + patch(name, None, new, is_brief=is_brief)
    before, after = _data(old), _data(new)
    if old is None and new is not None:
        modes = b"new file mode %o\n" % _mode(new)
    elif new is None and old is not None:
        modes = b"deleted file mode %o\n" % _git_mode(old)
    elif old is not None and new is not None and _mode(old) != _mode(new):
        modes = b"old mode %o\nnew mode %o\n" % (_mode(old), _mode(new))
    elif before == after:
        return b""
    else:
        modes = b""
    first, second = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    head = b"diff --git %s %s\n%s" % (first, second, modes)
    if before == after and old is not None and new is not None:
        return head
    kept_mode = b" %o" % _git_mode(new) if new is not None and not modes else b""
    head += b"index %s..%s%s\n" % (_object_id(old), _object_id(new), kept_mode)
    first, second = b"/dev/null" if old is None else first, b"/dev/null" if new is None else second
    if before == after:
        return head
    if b"\0" not in before and b"\0" not in after:
        return b"".join([head, b"--- %s\n+++ %s\n" % (first, second), *_hunks(before, after)])
    if is_brief:
        return head + b"Binary files %s and %s differ\n" % (first, second)
    return b"".join([head, b"GIT binary patch\n", *_literal(after)])


class _Matcher(SequenceMatcher[bytes]):
    """difflib can take quadratic time. Past a budget, what is left shows as replaced whole."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, old, new)
        places: dict[bytes, list[int]] = vars(self)["b2j"]
        self._steps_before = [0, *accumulate(1 + len(places.get(line, ())) for line in old)]
        self._steps_left = _STEPS_PER_LINE * (len(old) + len(new))

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        steps = self._steps_before[-1 if ahi is None else ahi] - self._steps_before[alo]
        if steps > self._steps_left:
            return Match(alo, blo, 0)
        self._steps_left -= steps
        return super().find_longest_match(alo, ahi, blo, bhi)


def _hunks(before: bytes, after: bytes) -> Iterator[bytes]:
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    for group in _Matcher(old, new).get_grouped_opcodes():
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield b"@@ -%s +%s @@\n" % (_range(old_start, old_end), _range(new_start, new_end))
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(b" " if tag == "equal" else b"-", old[old_start:old_end])
            if tag != "equal":
                yield from _marked(b"+", new[new_start:new_end])


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for start in range(0, len(packed), len(_LENGTH_LETTERS)):
        piece = packed[start : start + len(_LENGTH_LETTERS)]
        yield b"%c%s\n" % (_LENGTH_LETTERS[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"


def _data(content: File | Link | None) -> bytes:
    if content is None:
        return b""
    return os.fsencode(content.target) if isinstance(content, Link) else content.data


def _mode(content: File | Link) -> int:
    return stat.S_IFLNK if isinstance(content, Link) else stat.S_IFREG | content.mode


def _git_mode(content: File | Link) -> int:
    """Git knows only two modes of a file, and warns of any other."""
    if isinstance(content, Link):
        return stat.S_IFLNK
    return stat.S_IFREG | (0o755 if content.mode & stat.S_IXUSR else 0o644)


def _object_id(content: File | Link | None) -> bytes:
    if content is None:
        return b"0" * 40
    blob = b"blob %d\0%s" % (len(data := _data(content)), data)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest().encode()


def _quoted(name: str) -> bytes:
    plain = os.fsencode(name)
    escaped = _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], plain)
    return plain if escaped == plain and b" " not in plain else b'"%s"' % escaped
