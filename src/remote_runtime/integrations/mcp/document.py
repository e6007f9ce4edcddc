"""JSON as people write it, with each value knowing its place for the sake of errors."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import json5

from remote_runtime import ConfigurationError

_COMMENT_OR_STRING = re.compile(r"""//[^\r\n]*|/\*.*?\*/|(["'])(?:(?!\1)[^\\]|\\.)*\1""", re.DOTALL)


class _Pairs(tuple[tuple[str, object], ...]):
    """An object, with any repeated keys still in it."""


@dataclass(frozen=True, repr=False)
class Node:
    """Refusals name the place and never the value, which may be a secret."""

    value: object
    place: str

    def refuse(self, problem: str) -> ConfigurationError:
        return ConfigurationError(f"{self.place}: {problem}" if self.place else problem)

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
        return {key: node for key, node in self.members().items() if node.value is not None}

    def has(self, key: str) -> bool:
        return isinstance(self.value, _Pairs) and key in dict(self.value)

    def items(self) -> list["Node"]:
        if not isinstance(self.value, list):
            raise self.refuse("expected a list, in square brackets")
        return [Node(item, f"{self.place}[{index}]") for index, item in enumerate(self.value)]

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


def read_document(path: Path) -> Node:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigurationError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    if not text.strip():
        raise ConfigurationError("the file is empty")
    _refuse_stray_backslashes(text)
    try:
        value, failure, position = json5.parse(
            text, object_pairs_hook=_Pairs, parse_int=_as_written, parse_float=str
        )
    except RecursionError:
        raise ConfigurationError("it is nested too deeply") from None
    if failure:
        found = repr(text[position]) if position < len(text) else "end of the file"
        raise ConfigurationError(f"{_line_of(text, position)}: not JSON: unexpected {found}")
    return Node(value, "")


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
