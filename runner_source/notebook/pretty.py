"""The printer that an object's `_repr_pretty_` writes to. It does not wrap long lines."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def has_pretty_form(value: object) -> bool:
    """A subclass's own `__repr__` comes before a `_repr_pretty_` that it inherits."""
    names = {"_repr_pretty_", "__repr__"}
    nearest = next(kind for kind in type(value).__mro__ if not names.isdisjoint(vars(kind)))
    return callable(vars(nearest).get("_repr_pretty_"))


def pretty_text(value: object) -> str:
    printer = _Printer()
    printer.pretty(value)
    return "".join(printer.pieces)


class _Printer:
    """Its methods and their arguments have the names that IPython gave them."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.indentation = 0
        self._enclosing: list[int] = []

    def pretty(self, obj: Any) -> None:
        if not has_pretty_form(obj):
            self.text(repr(obj))
            return
        is_cycle = id(obj) in self._enclosing
        self._enclosing.append(id(obj))
        obj._repr_pretty_(self, is_cycle)
        self._enclosing.pop()

    def text(self, obj: str) -> None:
        self.pieces.append(obj)

    def breakable(self, sep: str = " ") -> None:
        self.text(sep)

    def break_(self) -> None:
        self.text("\n" + " " * self.indentation)

    def begin_group(self, indent: int = 0, open: str = "") -> None:
        self.text(open)
        self.indentation += indent

    def end_group(self, dedent: int = 0, close: str = "") -> None:
        self.indentation -= dedent
        self.text(close)

    @contextmanager
    def group(self, indent: int = 0, open: str = "", close: str = "") -> Iterator[None]:
        self.begin_group(indent, open)
        yield
        self.end_group(indent, close)

    indent = group
