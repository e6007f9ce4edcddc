"""JSON as people write it, or TOML, with each value knowing its place for the sake of errors."""

import json
import math
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import json5

from remote_runtime import ConfigurationError

# An unfinished comment or string runs to the end, so that the text is scanned only once.
_COMMENT_OR_STRING = re.compile(
    r"""//[^\r\n]*|/\*.*?(?:\*/|\Z)|(["'])(?:(?!\1)[^\\]|\\.)*\1?""", re.DOTALL
)
_START_OF_TOML = re.compile(r"""\s*+(?:#|\[|[\w"'. \t-]+=)""")


class UnavailableError(ConfigurationError):
    """An entry is well formed, but it cannot work here."""


class _Pairs(tuple[tuple[str, object], ...]):
    """An object, with any repeated keys still in it."""


@dataclass(frozen=True, repr=False)
class Node:
    """A value and its place in the file. Errors never quote the value, which may be a secret."""

    value: object
    place: str

    def refuse(self, problem: str) -> ConfigurationError:
        return ConfigurationError(f"{self.place}: {problem}" if self.place else problem)

    def unavailable(self, problem: str) -> UnavailableError:
        return UnavailableError(f"{self.place}: {problem}")

    @property
    def is_object(self) -> bool:
        return isinstance(self.value, _Pairs)

    @cached_property
    def members(self) -> dict[str, "Node"]:
        if not isinstance(self.value, _Pairs):
            raise self.refuse("expected an object, in braces")
        members: dict[str, Node] = {}
        for key, value in self.value:
            member = Node(value, f"{self.place}.{key}" if self.place else key)
            if key in members:
                raise member.refuse("this key appears twice; remove one")
            members[key] = member
        return members

    def fields(self) -> dict[str, "Node"]:
        """Its members, where a null is as good as absent."""
        return {key: node for key, node in self.members.items() if node.value is not None}

    def has(self, *keys: str) -> bool:
        """Whether these keys, one inside the other, lead to a value. It refuses nothing."""
        value = self.value
        for key in keys:
            value = dict(value).get(key) if isinstance(value, _Pairs) else None
        return value is not None

    def at(self, *keys: str) -> "Node | None":
        """The value that these keys lead to. Whatever is on the way must be an object."""
        node = self
        for key in keys:
            member = node.members.get(key)
            if member is None or member.value is None:
                return None
            node = member
        return node

    def fields_at(self, *keys: str) -> dict[str, "Node"]:
        return node.fields() if (node := self.at(*keys)) else {}

    def items(self) -> list["Node"]:
        if not isinstance(self.value, list):
            raise self.refuse("expected a list, in square brackets")
        # A list that a dialect made from part of another holds nodes, which keep their places.
        return [
            item if isinstance(item, Node) else Node(item, f"{self.place}[{index}]")
            for index, item in enumerate(self.value)
        ]

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.refuse("expected text, in quotes")
        # The parser leaves an escaped surrogate pair as two characters.
        return self.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def scalar(self) -> str:
        """Text, or an unquoted number or boolean as it was written."""
        return json.dumps(self.value) if isinstance(self.value, bool) else self.text()

    def seconds(self) -> float:
        with suppress(ValueError):
            if isinstance(self.value, str) and 0 < float(self.value) < math.inf:
                return float(self.value)
        raise self.refuse("expected a positive number of seconds")

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            raise self.refuse("expected true or false, without quotes")
        return self.value


def read_text(path: Path) -> str:
    """The file's text, without a BOM. A refusal does not name the file."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigurationError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    except ValueError:
        raise ConfigurationError("cannot be read: its path is not valid") from None


def read_document(path: Path) -> Node:
    """The syntax is told from the text, because people copy these files under other names."""
    text = read_text(path)
    if not text.strip():
        raise ConfigurationError("the file is empty")
    try:
        # Claude Code's file can be many megabytes of plain JSON, which would take json5 minutes.
        with suppress(json.JSONDecodeError):
            plain = json.loads(text, object_pairs_hook=_Pairs, parse_int=str, parse_float=str)
            return Node(plain, "")
        return Node(_parse_toml(text) if _START_OF_TOML.match(text) else _parse_json5(text), "")
    except RecursionError:
        raise ConfigurationError("it is nested too deeply") from None


def _parse_toml(text: str) -> object:
    try:
        return _like_json(tomllib.loads(text, parse_float=str))
    except ValueError as error:
        raise ConfigurationError(f"not TOML: {error}") from None


def _like_json(value: object) -> object:
    """Tables become pairs, and numbers and dates become text, as the JSON parsers leave them."""
    if isinstance(value, dict):
        return _Pairs((key, _like_json(member)) for key, member in value.items())
    if isinstance(value, list):
        return [_like_json(item) for item in value]
    return value if isinstance(value, bool) else str(value)


def _parse_json5(text: str) -> object:
    _refuse_stray_backslashes(text)
    value, failure, position = json5.parse(
        text, object_pairs_hook=_Pairs, parse_int=_as_written, parse_float=str
    )
    if failure:
        found = repr(text[position]) if position < len(text) else "end of the file"
        raise ConfigurationError(f"{_line_of(text, position)}: not JSON: unexpected {found}")
    return value


def _as_written(number: str, base: int = 10) -> str:
    return number


def _refuse_stray_backslashes(text: str) -> None:
    """JSON5 drops them, which would silently change a path or a pattern."""
    for token in _COMMENT_OR_STRING.finditer(text):
        for escape in re.finditer(r"\\(.)", token[0] if token[1] else "", re.DOTALL):
            if escape[1] not in "\"'\\/bfnrtu":
                place = _line_of(text, token.start() + escape.start())
                raise ConfigurationError(f"{place}: a backslash must be written twice")


def _line_of(text: str, position: int) -> str:
    lines = re.split(r"\r\n?|\n", text[:position])
    return f"line {len(lines)}, column {len(lines[-1]) + 1}"
