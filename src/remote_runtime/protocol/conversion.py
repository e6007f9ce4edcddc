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


def has_labels(value: Any) -> bool:
    """Whether a person would see names in it that its plain data may lack."""
    if isinstance(value, tuple):
        return hasattr(value, "_fields")
    if _is(value, "numpy", "void", "ndarray"):
        return value.dtype.names is not None
    return _is(value, "pandas", "DataFrame")


def repeats_a_column(value: Any) -> bool:
    if not _is(value, "pandas", "DataFrame"):
        return False
    levels = [value.index.names[level] for level in _levels_with_data(value)]
    names = [str(name) for name in value.columns] + [str(n) for n in levels if n is not None]
    return len(set(names)) < len(names)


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
    # At nanosecond precision, `tolist` would give these two as bare integers.
    if kind == "M":
        return value.astype(str).tolist()
    if kind == "m":  # `astype` would cut its text off after 21 characters
        return list(value) if value.ndim else str(value[()])
    if kind == "f":  # a long double has no Python twin
        return value.astype(float).tolist()
    return NotImplemented if kind == "c" else value.tolist()


def _levels_with_data(frame: Any) -> list[int]:
    """An index holds data, such as the keys of a group-by, unless it merely numbers the rows."""
    index = frame.index
    return [
        level
        for level, name in enumerate(index.names)
        if name not in frame.columns
        and (name is not None or index.get_level_values(level).dtype.kind not in "iu")
    ]


def _distinct(names: list[Any]) -> list[Any]:
    """Number the repeats of a name, as `read_csv` does: `a`, `a.1`, `a.2`."""
    taken, distinct = set(map(str, names)), []
    repeats: dict[str, int] = {}
    for name in names:
        text = str(name)
        if text in repeats:
            while str(name) in taken:
                repeats[text] += 1
                name = f"{text}.{repeats[text]}"
            taken.add(name)
        repeats.setdefault(text, 0)
        distinct.append(name)
    return distinct


def _to_records(frame: Any) -> list[Pairs]:
    if levels := _levels_with_data(frame):
        try:
            frame = frame.reset_index(levels)
        except ValueError:  # Two levels share a name. Only pandas 1.5 and later can allow that.
            frame = frame.reset_index(levels, allow_duplicates=True)
    columns = _distinct(list(frame.columns))
    rows = frame.itertuples(index=False, name=None)
    return [
        Pairs((column, None if gap else cell) for column, cell, gap in zip(columns, row, gaps))
        for row, gaps in zip(rows, frame.isna().to_numpy().tolist())
    ]
