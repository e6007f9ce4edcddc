"""Encodes a program's result, and keeps track of what the conversions leave out."""

from __future__ import annotations

import sys
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from remote_runtime.protocol.conversion import has_labels, repeats_a_column
from remote_runtime.protocol.values import Encoder

_BASES_WITHOUT_STATE = {"builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol"}


class ResultEncoder(Encoder):
    """`own_folder`, if given, holds the modules whose plain instances are data too."""

    def __init__(
        self,
        strict: bool,
        max_bytes: float,
        *,
        allows_non_finite: bool = False,
        own_folder: str | None = None,
    ) -> None:
        super().__init__(strict, max_bytes)
        self.lost_labels = self.lost_floats = self.renamed_columns = False
        self._allows_non_finite = allows_non_finite
        self._own_folder = own_folder

    def convert(self, value: Any) -> Any:
        if has_labels(value):
            self.lost_labels = True
            self.renamed_columns |= repeats_a_column(value)
        converted = super().convert(value)
        if converted is not NotImplemented or self._own_folder is None:
            return converted
        if isinstance(value, BaseException):
            return {"name": type(value).__name__, "message": str(value)}
        is_plain = all(_is_own(kind, self._own_folder) for kind in type(value).__mro__)
        # One with no attributes has its data elsewhere, if it has any, and `{}` would hide that.
        return (is_plain and _attributes(value)) or NotImplemented

    def flatten_non_finite(self, number: float) -> None:
        if not self._allows_non_finite:
            super().flatten_non_finite(number)
        self.lost_floats = True


def _is_own(kind: type, folder: str) -> bool:
    """A library's object may keep its state anywhere, so its attributes could mislead."""
    if kind is SimpleNamespace or f"{kind.__module__}.{kind.__name__}" in _BASES_WITHOUT_STATE:
        return True
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return kind.__module__ == "__main__" or path.startswith(f"{folder}/")


def _attributes(value: object) -> dict[str, object]:
    slots = {
        name: getattr(value, name)
        for kind in reversed(type(value).__mro__)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType) and name != "__dict__" and hasattr(value, name)
    }
    return {**slots, **getattr(value, "__dict__", {})}
