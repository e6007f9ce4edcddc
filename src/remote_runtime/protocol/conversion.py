"""Everyday objects that are not carried as they are, and what each becomes.

Nothing is imported for the purpose: a value can only be of a type whose module is already loaded.
"""

from __future__ import annotations

import sys
from enum import Enum
from typing import Any


class Pairs(list[tuple[Any, Any]]):
    """A map whose keys may repeat, so that a collision is refused and not lost."""


def convert(value: Any) -> Any:
    """Take `value` one step towards plain data, or return `NotImplemented`."""
    if isinstance(value, Enum):
        return value.value
    if _is(value, "numpy", "generic", "ndarray"):
        return _from_numpy(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, dict):
        return dict(value.items())
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, (set, frozenset)):
        try:
            return sorted(value)
        except TypeError:
            return list(value)
    return _from_library_type(value)


def _from_library_type(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if pandas is not None and (value is pandas.NaT or value is pandas.NA):
        return None
    if _is(value, "datetime", "date", "time"):
        return value.isoformat()
    if (
        _is(value, "datetime", "timedelta")
        or _is(value, "decimal", "Decimal")
        or _is(value, "uuid", "UUID")
        or _is(value, "pathlib", "PurePath")
        or _is(value, "pandas", "Period")
    ):
        return str(value)
    if _is(value, "pandas", "DataFrame"):
        return _to_records(value)
    if _is(value, "pydantic.main", "BaseModel"):
        return value.model_dump() if hasattr(value, "model_dump") else value.dict()
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    return NotImplemented


def _is(value: object, module_name: str, *class_names: str) -> bool:
    module = sys.modules.get(module_name)
    return isinstance(value, tuple(getattr(module, name, ()) for name in class_names))


def _from_numpy(value: Any) -> Any:
    kind = value.dtype.kind
    if kind in "mM":  # at nanosecond precision, `tolist` would give bare integers
        return value.astype(str).tolist()
    if kind == "f":  # a long double has no Python twin
        return value.astype(float).tolist()
    return NotImplemented if kind == "c" else value.tolist()


def _to_records(frame: Any) -> list[Pairs]:
    # An index holds data, such as the keys of a group-by, unless it merely numbers the rows.
    index = frame.index
    levels = [
        level
        for level, name in enumerate(index.names)
        if name not in frame.columns
        and (name is not None or index.get_level_values(level).dtype.kind not in "iu")
    ]
    if levels:
        frame = frame.reset_index(levels)
    columns = list(frame.columns)
    rows = frame.itertuples(index=False, name=None)
    return [
        Pairs((column, None if gap else cell) for column, cell, gap in zip(columns, row, gaps))
        for row, gaps in zip(rows, frame.isna().to_numpy().tolist())
    ]
