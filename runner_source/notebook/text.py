"""The plain text of a value: its `repr`, within a bound, and with tables as a notebook has them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", dict: "{}"}
_MAX_DEPTH = 100
_CUT = "..."

# Each option has the value that pandas gives it in a terminal, and the one that replaces that. The
# first would drop all the columns that do not fit in 80 characters.
_Options = dict[str, tuple[object, object]]
_NOTEBOOK_OPTIONS: _Options = {"max_columns": (0, 20)}
_THOROUGH_OPTIONS: _Options = {
    "max_columns": (0, 100),
    "max_rows": (60, 500),
    "min_rows": (10, 500),
    "max_colwidth": (50, 500),
    "max_seq_items": (100, 1000),
    "float_format": (None, lambda number: repr(float(number))),
    "width": (80, 1000),
}


def text_of(value: object, max_chars: float, *, is_thorough: bool = False) -> tuple[str, bool]:
    """Return the text, and whether it is whole.

    `is_thorough` shows more of a table or an array, for text that is to stand in for its data.
    """
    with table_settings(is_thorough=is_thorough):
        pieces, chars = [], 0
        for piece in _pieces(value, set()):
            pieces.append(piece)
            if (chars := chars + len(piece)) > max_chars:
                return "".join(pieces)[: int(max_chars)] + _CUT, False
        return "".join(pieces), True


@contextmanager
def table_settings(*, is_thorough: bool = False) -> Iterator[None]:
    with ExitStack() as settings:
        if pandas := sys.modules.get("pandas"):
            options = _THOROUGH_OPTIONS if is_thorough else _NOTEBOOK_OPTIONS
            for name, (usual, wanted) in options.items():
                if pandas.get_option(f"display.{name}") == usual:  # or the program has chosen
                    settings.enter_context(pandas.option_context(f"display.{name}", wanted))
        if is_thorough and (numpy := sys.modules.get("numpy")):
            settings.enter_context(numpy.printoptions(floatmode="unique"))
        yield


def _pieces(value: Any, enclosing: set[int]) -> Iterator[str]:
    """Yield the text lazily, since a small structure with shared parts can have a huge one."""
    kind = type(value)
    if kind not in _BRACKETS or not value:
        text = repr(value)
        is_table = "\n" in text and bool(enclosing)
        yield f"\n{text}" if is_table else text
        return
    opening, closing = _BRACKETS[kind][0], _BRACKETS[kind][1]
    if id(value) in enclosing or len(enclosing) >= _MAX_DEPTH:
        yield f"{opening}{_CUT}{closing}"
        return
    enclosing.add(id(value))
    yield opening
    for place, item in enumerate(value):
        if place:
            yield ", "
        yield from _pieces(item, enclosing)
        if kind is dict:
            yield ": "
            yield from _pieces(value[item], enclosing)
    yield "," * (kind is tuple and len(value) == 1) + closing
    enclosing.remove(id(value))
