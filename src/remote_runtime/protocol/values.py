"""Values as bytes: a JSON document, then a newline and raw attachments if there are any.

Three tags stand for what JSON carries badly: `{"$bytes": [offset, length]}`,
`{"$text": [offset, length]}` and `{"$int": "hex"}`. A real key that starts with `$` gains another.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Awaitable, Iterable
from itertools import accumulate, groupby
from json import JSONDecoder, JSONEncoder
from math import isfinite
from typing import Any

from remote_runtime.protocol.conversion import Pairs, convert
from remote_runtime.protocol.pieces import LONG_BYTES, Body, Piece, join, split_body

MAX_DEPTH = 200
MAX_DIGITS = 4300

_INT_BOUND = 10**MAX_DIGITS
_EXACT_IN_A_DOUBLE = 2**53
_ATTACHED_TEXT_CHARS = 1024
_SURROGATE = re.compile("[\ud800-\udfff]")
_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NUMBER_SHAPES = bytes.maketrans(b"123456789E", b"000000000e")
_NOT_PLAIN_MARKERS = (b'"$', b"\\u", b"NaN", b"Inf", b"0e000", b"0" * 200)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))

_to_json = JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_from_json = JSONDecoder().decode


class UnserializableError(Exception):
    """A value cannot be serialized. The message says where in it, and why."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.steps: list[object] = []  # innermost first

    def __str__(self) -> str:
        root, *steps = self.steps[::-1] or ["value"]
        shown = [f"[{step!r:.80}]" for step in steps]
        if len(shown) > 12:
            shown[8:-3] = ["..."]
        return f"{root}{''.join(shown)} cannot be serialized: {self.reason}"


class UnsupportedTypeError(UnserializableError):
    """The value holds an object that is not data at all."""


class TooLargeError(Exception):
    """The encoded value would be over its limit."""


class MalformedValueError(Exception):
    """The bytes are not an encoded value."""


def encode_value(
    value: object,
    *,
    name: str | None = "value",
    strict: bool = False,
    max_bytes: float = float("inf"),
    envelope: int = 0,
) -> bytes:
    """As `encode_pieces`, in one piece."""
    return join(
        encode_pieces(value, name=name, strict=strict, max_bytes=max_bytes, envelope=envelope)
    )


def encode_pieces(
    value: object,
    *,
    name: str | None = "value",
    strict: bool = False,
    max_bytes: float = float("inf"),
    envelope: int = 0,
) -> list[Piece]:
    """Encode `value`, whose outer `envelope` levels are ours and do not count as its depth.

    Errors call it `name`; without one, the envelope's own key starts the path.
    """
    return encode_with(Encoder(strict, max_bytes), value, name=name, envelope=envelope)


def encode_with(
    encoder: Encoder, value: object, *, name: str | None, envelope: int = 0
) -> list[Piece]:
    try:
        try:
            document = encoder.document_of(encoder.flatten(value, -envelope))
        except RecursionError:
            raise UnserializableError("it is nested too deeply") from None
    except UnserializableError as error:
        if name is not None:
            error.steps.append(name)
        raise error.with_traceback(None) from None
    pieces: list[Piece] = [document]
    if encoder.attachments:
        pieces.append(b"\n")
        for is_long, group in groupby(encoder.attachments, _is_long):
            neighbours = list(group)
            pieces += neighbours if is_long else [join(neighbours)]
    if sum(map(len, pieces)) > encoder.max_bytes:
        raise TooLargeError
    return pieces


def decode_value(body: Body, *, envelope: int = 0) -> Any:
    """Decode bytes from anyone. What comes out is plain data that `encode_value` would carry."""
    document, attachments = split_body(body)
    return Decoder(attachments, envelope).decode(document)


def plain_json(value: object) -> Piece:
    """Encode a value of our own that has no bytes, large integers or keys that start with `$`."""
    text = _to_json(value)
    return text if text.isascii() else well_formed(text).encode()


def well_formed(text: str) -> str:
    """Replace each lone surrogate with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class Encoder:
    def __init__(self, strict: bool, max_bytes: float) -> None:
        self.attachments: list[Piece] = []
        self.max_bytes = max_bytes
        self._attached_bytes = 0
        self._strict = strict
        # Spent as the walk goes, since a small structure that shares parts can be vast written out.
        self._budget = max_bytes
        self._enclosing: set[int] = set()

    def document_of(self, flat: object) -> bytes:
        return b"%d" % flat if type(flat) is int else _to_json(flat).encode()

    def flatten(self, value: Any, depth: int) -> object:
        self._budget -= 1
        if self._budget < 0:
            raise TooLargeError
        original, kind = value, type(value)
        if kind is str:
            return self._flatten_text(value)
        if kind is int:
            if abs(value) < _EXACT_IN_A_DOUBLE:
                return value
            self._budget -= value.bit_length() // 4
            return {"$int": format(_checked_int(value), "x")}
        if kind is float:
            if isfinite(value):
                return value
            self.flatten_non_finite(value)
            return None
        if value is None or kind is bool:
            return value
        if kind is bytes:
            return {"$bytes": self._attach(value)}
        if kind is not list and kind is not dict and kind is not Pairs:
            value = self._convert(value)
            kind = type(value)
            if kind is not list and kind is not dict:
                return self.flatten(value, depth)

        if id(original) in self._enclosing:
            raise UnserializableError(f"the {type(original).__name__} contains itself (a cycle)")
        if depth >= MAX_DEPTH:
            raise UnserializableError(f"the {kind.__name__} is nested over {MAX_DEPTH} levels deep")
        self._enclosing.add(id(original))
        if kind is list:
            flat: object = self._flatten_list(value, depth + 1)
        else:
            flat = self._flatten_map(value.items() if kind is dict else value, depth + 1)
        self._enclosing.remove(id(original))
        return flat

    def convert(self, value: Any) -> Any:
        """Take an object a step towards plain data. A subclass may know more kinds of them."""
        return convert(value)

    def flatten_non_finite(self, number: float) -> None:
        """Refuse it. If a subclass does not, the number becomes `None`."""
        raise UnserializableError(f"the float {number} is not finite; use None or text")

    def _flatten_list(self, items: list[object], depth: int) -> list[object]:
        flat: list[object] = []
        try:
            for item in items:
                flat.append(self.flatten(item, depth))
        except UnserializableError as error:
            error.steps.append(len(flat))
            raise
        return flat

    def _flatten_map(self, pairs: Iterable[tuple[Any, object]], depth: int) -> dict[str, object]:
        flat: dict[str, object] = {}
        for key, item in pairs:
            text = key if type(key) is str and key.isascii() else self._key_text(key)
            self._budget -= len(text)
            escaped = "$" + text if text[:1] == "$" else text
            if escaped in flat:
                raise UnserializableError(f"two of its keys collide as {text!r:.80}")
            try:
                flat[escaped] = self.flatten(item, depth)
            except UnserializableError as error:
                error.steps.append(text)
                raise
        return flat

    def _key_text(self, key: Any) -> str:
        if type(key) is str:
            return self._checked_text(key)
        if not self._strict:
            if key is None or type(key) in (bool, float, int):
                return _to_json(_checked_int(key) if type(key) is int else key)
            converted = convert(key)
            if converted is None or isinstance(converted, (str, int, float)):
                return self._key_text(converted)
        raise UnsupportedTypeError(f"it has a key of type {type(key).__name__}; use text keys")

    def _flatten_text(self, text: str) -> object:
        if len(text) > self._budget:
            raise TooLargeError
        if len(text) < _ATTACHED_TEXT_CHARS:
            self._budget -= len(text)
            return text if text.isascii() else self._checked_text(text)
        try:
            data = text if text.isascii() else text.encode()
        except UnicodeEncodeError:
            data = self._checked_text(text).encode()
        return {"$text": self._attach(data)}

    def _checked_text(self, text: str) -> str:
        if self._strict and _SURROGATE.search(text):
            raise UnserializableError("the str has a lone surrogate")
        return well_formed(text)

    def _attach(self, data: Piece) -> list[int]:
        self._budget -= len(data)
        if self._budget < 0:
            raise TooLargeError
        self.attachments.append(data)
        self._attached_bytes += len(data)
        return [self._attached_bytes - len(data), len(data)]

    def _convert(self, value: object) -> object:
        name = type(value).__name__
        if isinstance(value, Awaitable):
            raise UnserializableError(f"the {name} was never awaited; add `await`")
        try:
            converted = NotImplemented if self._strict else self.convert(value)
        except MemoryError:
            raise
        except Exception as error:
            raise UnserializableError(f"converting the {name} raised {error!r:.200}") from None
        if converted is NotImplemented:
            mode = " in strict mode" if self._strict else ""
            raise UnsupportedTypeError(
                f"its type, {name}, is not supported{mode}; "
                "use None, bool, int, float, str, bytes, list or dict"
            )
        return converted


class Decoder:
    def __init__(self, attachments: bytes, envelope: int) -> None:
        self._attachments = attachments
        self._unclaimed_bytes = len(attachments)
        self._envelope = envelope

    def decode(self, document: bytes) -> Any:
        try:
            if _is_plain(document):
                check_bracket_depth(document, MAX_DEPTH + self._envelope)
                return _from_json(document.decode())
            check_bracket_depth(document, MAX_DEPTH + self._envelope + 2)  # a tag takes two more
            return self.restore(_from_json(document.decode()), -self._envelope)
        except (ValueError, TypeError, RecursionError) as error:
            raise MalformedValueError(str(error)[:200]) from None

    def restore(self, node: Any, depth: int) -> object:
        kind = type(node)
        if kind is str:
            return well_formed(node)
        if kind is float:
            if not isfinite(node):
                raise ValueError("a float is not finite")
        elif kind is int:
            if abs(node) >= _INT_BOUND:
                raise ValueError("an integer has too many digits")
        elif kind is list or kind is dict:
            if kind is dict and len(node) == 1:
                for tag in node:
                    if tag in ("$bytes", "$text", "$int"):
                        return self._restore_tagged(tag, node[tag])
            if depth >= MAX_DEPTH:
                raise ValueError("it is nested too deeply")
            if kind is list:
                return [self.restore(item, depth + 1) for item in node]
            return {
                well_formed(key.removeprefix("$")): self.restore(item, depth + 1)
                for key, item in node.items()
            }
        return node

    def _restore_tagged(self, tag: str, content: Any) -> object:
        if tag == "$int":
            return self.restore(int(content, 16), 0)
        offset, length = content
        # Each byte can be claimed once, or a short document could unfold without bound.
        self._unclaimed_bytes -= length
        if min(offset, length, self._unclaimed_bytes, len(self._attachments) - offset - length) < 0:
            raise ValueError("an attachment is out of range")
        span = slice(offset, offset + length)
        if tag == "$bytes":
            return self._attachments[span]  # which is no copy, if it is all of them
        return str(memoryview(self._attachments)[span], "utf-8")


def _is_long(piece: Piece) -> bool:
    return len(piece) >= LONG_BYTES


def _checked_int(number: int) -> int:
    if abs(number) >= _INT_BOUND:
        raise UnserializableError(f"the int has over {MAX_DIGITS} digits")
    return number


def _is_plain(document: bytes) -> bool:
    """Whether parsing alone is enough: no tag or escape, and no number that could be too large."""
    shapes = document.translate(_NUMBER_SHAPES, b"+")
    return max(map(shapes.find, _NOT_PLAIN_MARKERS)) < 0


def check_bracket_depth(document: bytes, max_depth: int) -> None:
    """The JSON parser recurses in C, which a raised recursion limit leaves unguarded."""
    if document.count(b"[") + document.count(b"{") <= max_depth:
        return
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_BRACKET_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = array("b", b"".join(structure.split(b'"')[::2]))
    if max(accumulate(steps), default=0) > max_depth:
        raise ValueError("it is nested too deeply")
