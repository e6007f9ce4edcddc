"""Describes a typed value in plain values."""

from __future__ import annotations

import datetime
import math
import sys
from enum import Enum
from typing import Any

from .refusals import PLAIN_TYPES, is_a, is_refused

MARK = "typed value"

_COLLECTIONS = (list, tuple, set, frozenset)


def pack(value: object, keep_types: bool) -> object:
    """Without `keep_types`, a value that the runtime can convert is left for it to convert."""
    if type(value) in PLAIN_TYPES:
        return value
    if keep_types or is_refused(value):
        try:
            return {MARK: _node(value)}
        except RecursionError:
            raise ValueError("it contains itself, or is nested too deeply") from None
    return {MARK: ["plain", value]} if isinstance(value, dict) and MARK in value else value


def _make(kind: str, *fields: object) -> list[object]:
    return [kind, *map(_node, fields)]


def _node(value: Any) -> object:
    if type(value) in PLAIN_TYPES:
        return value
    if type(value) is float:
        return value if math.isfinite(value) else ["float", repr(value)]
    if isinstance(value, dict):
        return _make("dict", *(part for pair in value.items() for part in pair))
    for kind in _COLLECTIONS:
        if isinstance(value, kind):
            return _make(kind.__name__, *value)
    # A library's types come first, since some are subclasses of the standard ones.
    return _from_numpy(value) or _from_pandas(value) or _from_pillow(value) or _standard(value)


def _standard(value: Any) -> list[object]:
    if isinstance(value, float) and not isinstance(value, Enum):
        return ["float", repr(float(value))]
    if isinstance(value, complex):
        return _make("complex", value.real, value.imag)
    if isinstance(value, range):
        return _make("range", value.start, value.stop, value.step)
    if isinstance(value, (datetime.datetime, datetime.time)):
        kind = "time" if isinstance(value, datetime.time) else "datetime"
        return [
            kind,
            value.replace(tzinfo=None).isoformat(),
            _zone(value.tzinfo, value),
            value.fold,
        ]
    if isinstance(value, datetime.date):
        return ["date", value.isoformat()]
    if isinstance(value, datetime.timedelta):
        return ["timedelta", value.days, value.seconds, value.microseconds]
    if is_a(value, "decimal", "Decimal"):
        return ["decimal", str(value)]
    if is_a(value, "uuid", "UUID"):
        return ["uuid", str(value)]
    return ["plain", value]  # for the runtime to convert, or to refuse


def _zone(zone: Any, moment: object = None) -> object:
    """Its name, or else its offset in seconds."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    offset = zone.utcoffset(moment if isinstance(moment, datetime.datetime) else None)
    if offset is None:
        raise ValueError(f"the time zone {zone!r} has no name; convert to a zoneinfo.ZoneInfo")
    return int(offset.total_seconds())


def _from_numpy(value: Any) -> list[object] | None:
    if not is_a(value, "numpy", "ndarray", "generic"):
        return None
    if is_a(value, "numpy.ma", "MaskedArray"):
        return _make("masked_array", value.data, sys.modules["numpy.ma"].getmaskarray(value))
    array = sys.modules["numpy"].asarray(value)
    if is_a(value, "numpy", "generic"):
        return _make("scalar", array)
    if names := array.dtype.names:
        return _make("structured_array", array.shape, {name: array[name] for name in names})
    if array.dtype.kind in "OT":  # which hold pointers
        return _make("object_array", array.shape, array.ravel().tolist())
    return _make("array", array.shape, array.dtype.str, array.tobytes())


def _from_pandas(value: Any) -> object:
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    if value is pandas.NA or value is pandas.NaT:
        return ["missing" if value is pandas.NA else "missing_time"]
    if isinstance(value, pandas.DataFrame):
        columns = [_column(column) for _, column in value.items()]
        return [*_make("frame", value.index, value.columns), ["list", *columns]]
    if isinstance(value, pandas.Series):
        return [*_make("series", value.index, value.name), _column(value)]
    if isinstance(value, pandas.RangeIndex):
        return _make("range_index", range(value.start, value.stop, value.step), value.name)
    if isinstance(value, pandas.MultiIndex):
        return _make("multi_index", list(value.levels), list(value.codes), list(value.names))
    if isinstance(value, pandas.Index):
        return [*_make("index", value.name, getattr(value, "freqstr", None)), _column(value)]
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        return _column(pandas.Series(value))
    if isinstance(value, pandas.Timestamp):
        return _make("timestamp", value.asm8, _zone(value.tzinfo, value))
    if isinstance(value, pandas.Timedelta):
        return _make("duration", value.asm8)
    if isinstance(value, pandas.Period):
        return _make("period", value.ordinal, value.freqstr)
    if isinstance(value, pandas.Interval):
        return _make("interval", value.left, value.right, value.closed)
    return None


def _column(column: Any) -> object:
    """The cells of a series or an index, with their dtype."""
    pandas, dtype, cells = sys.modules["pandas"], column.dtype, column.array
    if isinstance(dtype, pandas.CategoricalDtype):
        return _make("categories", cells.codes, dtype.categories, bool(dtype.ordered))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _make("timestamps", cells.tz_convert(None).to_numpy(), _zone(dtype.tz))
    if isinstance(dtype, pandas.PeriodDtype):
        return _make("periods", cells.asi8, cells.freqstr)
    if isinstance(dtype, pandas.IntervalDtype):
        return _make("intervals", cells.left, cells.right, cells.closed)
    if isinstance(dtype, pandas.StringDtype):
        texts = cells.to_numpy(object, na_value=None).tolist()
        return _make("texts", texts, dtype.na_value is pandas.NA)
    if is_a(cells, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray"):
        filled = cells.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _make("nullable", filled, cells.isna())
    return _node(column.to_numpy())


def _from_pillow(value: Any) -> list[object] | None:
    if not is_a(value, "PIL.Image", "Image"):
        return None
    # smolagents' `AgentImage` is a subclass that keeps its pixels in another image.
    image = value.to_raw() if hasattr(value, "to_raw") else value
    pixels = image.tobytes()  # first, since it loads the palette too
    palette = None
    if image.mode in ("P", "PA") and image.palette is not None:
        palette = image.palette.mode, bytes(image.getpalette(image.palette.mode))
    info = {name: item for name, item in image.info.items() if _is_simple(item)}
    return _make("image", image.mode, image.size, pixels, palette, info, image.format)


def _is_simple(item: object) -> bool:
    parts = item if isinstance(item, tuple) else (item,)
    return all(isinstance(part, (int, float, str, bytes)) for part in parts)
