"""Decoding values of any size without holding up the host's event loop.

The JSON parser cannot be paused, and keeps the interpreter's lock, so a thread would not help. A
long document is therefore cut at commas. Each piece is made whole with the brackets that are open
around it, parsed alone, and grafted onto what the pieces before it gave.

Small items take far more memory than their text: `[],` is 3 bytes, and a list is 30 times that. So
the cutting also estimates what the value will cost, and one that is too costly is never built.
"""

import re
from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

from remote_runtime.protocol.pieces import Body, split_body
from remote_runtime.protocol.values import (
    MAX_DEPTH,
    Decoder,
    MalformedValueError,
    TooLargeError,
)

PIECE_BYTES = 16 * 1024
"""A document of this size takes a few milliseconds to decode at worst."""

Result = TypeVar("Result")
Steps = Generator[None, None, Result]
"""Work that yields wherever it may be paused, and returns its result."""

# What CPython takes for each, rounded up. Lists and maps are also charged for the time that every
# full collection of garbage spends on them.
_ITEM_BYTES, _NUMBER_BYTES, _STRING_BYTES, _KEY_BYTES = 9, 32, 56, 36
_LIST_BYTES, _MAP_BYTES = 160, 224
# Only a key of many kilobytes gives no place to cut. It is parsed in one step, so it costs dearly.
_UNCUT_BYTE_COST = 50
_NUMBER_SHAPES = bytes(b"0"[0] if byte in b"0123456789.eE+-" else b","[0] for byte in range(256))
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_CLOSERS = bytes.maketrans(b"[{", b"]}")
_WIDEST = range(0xF0, 0xF5)  # the bytes that begin a character of four
_TEXT_TAG = re.compile(rb'"\$text":\[(\d{1,15}),(\d{1,15})\]')
_ENDS_IN_A_TAG = re.compile(rb'"\$(bytes|text)":\[\d+\Z')


def is_quick_to_decode(body: Body, max_bytes: int) -> bool:
    """Whether `decode_value` may be used: the document is short, and cannot be over the limit."""
    document_bytes = len(split_body(body)[0])
    return (
        document_bytes <= PIECE_BYTES and _LIST_BYTES * document_bytes + 6 * len(body) <= max_bytes
    )


class _Cut(NamedTuple):
    offset: int
    """Of a comma that belongs to neither piece, or of the document's end."""
    open_brackets: bytes


class LargeValue:
    """Call `measure` and then `decode`. Either may raise `MalformedValueError`."""

    def __init__(self, body: Body, *, envelope: int = 0) -> None:
        self._document, self._attachments = split_body(body)
        self._envelope = envelope
        self._cuts: list[_Cut] = []

    def measure(self, max_bytes: float) -> Steps[int]:
        """Return the memory that the value will take, or raise `TooLargeError`."""
        document, opened, start, in_string = self._document, bytearray(), 0, False
        cost = len(self._attachments)
        while start < len(document):
            window = document[start : start + PIECE_BYTES]
            # Escapes are blanked without moving anything, so that every quote that is left counts.
            blanked = window.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            is_last = start + len(window) == len(document)
            comma = -1 if is_last else self._last_comma(blanked, start, in_string)
            if comma >= 0:
                blanked = blanked[:comma]
            elif not is_last:
                blanked = blanked.removesuffix(b"\\")  # it escapes the next window's first byte
                cost += _UNCUT_BYTE_COST * len(blanked)
            parts = blanked.split(b'"')
            syntax = b"".join(parts[in_string::2])
            cost += _cost_of(blanked, syntax, strings=len(parts) // 2)
            for tag in _TEXT_TAG.finditer(blanked):
                cost += self._widening_bytes(int(tag[1]), int(tag[2])) if cost <= max_bytes else 0
            if cost > max_bytes:
                raise TooLargeError
            self._follow_brackets(syntax, opened)
            in_string ^= len(parts) % 2 == 0
            start += len(blanked)
            if comma >= 0 or is_last:
                self._cuts.append(_Cut(start, bytes(opened)))
                start += 1
            yield
        if opened or not self._cuts:
            raise MalformedValueError("it ends too soon")
        return cost

    def decode(self) -> Steps[Any]:
        decoder, start, before = Decoder(self._attachments, self._envelope), 0, b""
        open_containers: list[Any] = []
        value = None
        for offset, after in self._cuts:
            text = self._document[start:offset]
            follows_no_item = after and text.rstrip()[-1:] in b"[{"
            if follows_no_item or (start and (not before or text.lstrip()[:1] in b"]}")):
                raise MalformedValueError("it has a comma out of place")
            # This stands for the key whose value is being continued. No piece holds its own hash.
            key = f"{hash(text):x}"
            opening = before[:-1].replace(b"{", b'{"%b":' % key.encode()) + before[-1:]
            piece = decoder.decode(opening + text + after.translate(_CLOSERS)[::-1])
            if start:
                _graft(piece, open_containers, key)
            else:
                value = piece
            open_containers = _last_containers(value, after)
            start, before = offset + 1, after
            yield
        return value

    def _widening_bytes(self, offset: int, length: int) -> int:
        """Python gives each character of a text the width of the widest, copying as it goes."""
        has_emoji = any(self._attachments.find(b, offset, offset + length) >= 0 for b in _WIDEST)
        return length * (5 if has_emoji else 1)

    def _last_comma(self, blanked: bytes, start: int, in_string: bool) -> int:
        """Find the window's last comma that is in neither a string nor a tag, if it has one."""
        end = len(blanked)
        in_string ^= blanked.count(b'"') % 2 == 1
        while end >= 0:
            quote = blanked.rfind(b'"', 0, end)
            while not in_string and (end := blanked.rfind(b",", quote + 1, end)) >= 0:
                if not _ENDS_IN_A_TAG.search(self._document, max(0, start + end - 40), start + end):
                    return end
            end, in_string = quote, not in_string
        return -1

    def _follow_brackets(self, syntax: bytes, opened: bytearray) -> None:
        brackets = syntax.translate(None, _NOT_BRACKETS).replace(b"[]", b"").replace(b"{}", b"")
        for bracket in brackets:
            if bracket in b"[{":
                opened.append(bracket)
                if len(opened) > MAX_DEPTH + self._envelope + 2:  # a tag takes two more
                    raise MalformedValueError("it is nested too deeply")
            elif not opened or _CLOSERS[opened.pop()] != bracket:
                raise MalformedValueError("its brackets do not match")


def _cost_of(text: bytes, syntax: bytes, strings: int) -> int:
    """Estimate the memory for a stretch of a document. `syntax` is what is outside its strings."""
    characters = len(text) - len(syntax)
    # The shortest numbers and the empty string are shared, so they take no memory of their own.
    numbers = (b"," + syntax.translate(_NUMBER_SHAPES)).count(b",000") + syntax.count(b"-")
    strings -= text.count(b'"",')
    tags = text.count(b'{"$bytes":[') + text.count(b'{"$text":[') if b"{" in syntax else 0
    tags = min(tags, syntax.count(b"{:["))  # each becomes one object, and not a map and a list
    return (
        characters * (1 if text.isascii() and b"\\u" not in text else 4)
        + _ITEM_BYTES * (syntax.count(b",") + 1)
        + _NUMBER_BYTES * numbers
        + _STRING_BYTES * max(0, strings)
        + _KEY_BYTES * syntax.count(b":")
        + _LIST_BYTES * (syntax.count(b"[") - tags)
        + _MAP_BYTES * (syntax.count(b"{") - tags)
    )


def _graft(piece: Any, open_containers: list[Any], key: str) -> None:
    """Add a piece's items to the containers that were open where it began, outermost first."""
    for container in open_containers:
        if type(piece) is not type(container):
            raise MalformedValueError("it has a tag that is cut or a key that is repeated")
        continued = None
        if container is not open_containers[-1]:
            continued = piece.pop(0) if type(piece) is list else piece.pop(key, None)
        container.extend(piece) if type(piece) is list else container.update(piece)
        piece = continued


def _last_containers(value: Any, brackets: bytes) -> list[Any]:
    containers: list[Any] = []
    for bracket in brackets:
        if containers:
            outer = containers[-1]
            value = next(reversed(outer if type(outer) is list else outer.values()), None)
        if type(value) is not (list if bracket in b"[" else dict):
            raise MalformedValueError("it has a tag that is cut or a key that is repeated")
        containers.append(value)
    return containers
