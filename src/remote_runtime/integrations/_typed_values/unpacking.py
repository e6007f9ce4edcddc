"""Builds a typed value from its description, which may come from anyone.

No text from a description is imported, evaluated or opened as a path. Libraries are given only
fields of the expected types, and a size is checked before anything of that size is made.
"""

from __future__ import annotations

import datetime
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from .packing import MARK
from .refusals import is_a

_DTYPE = re.compile(r"[<>|]([biufcSU]\d{1,9}|[mM]8(\[([1-9]\d{0,3})?[A-Za-z]{1,2}\])?)")
_FREQUENCY = re.compile(r"-?([1-9]\d{0,3})?[A-Za-z]{1,4}(-[A-Z]{3})?")
_MOST_EQUAL_HASHES = 64
_NODE_BYTES = 128
_LIBRARY_OBJECT_BYTES = 2048
_CELL_BYTES = 8
_PIXEL_BYTES = 4


def unpack(value: object) -> Any:
    """Undo `pack`, for a value from the host."""
    return unpack_each([value], math.inf)[0]


def unpack_each(values: list[Any], max_bytes: float) -> list[Any]:
    """Raise `ValueError` if one is malformed, or if together they would take over `max_bytes`."""
    build = _Builder(max_bytes).build
    try:
        return [build(one[MARK]) if type(one) is dict and MARK in one else one for one in values]
    except ImportError as error:
        raise ValueError(f"it needs {error.name}, which its receiver has not installed") from None
    except Exception as error:  # the libraries have many kinds for a bad argument
        raise ValueError(f"{error!s:.300}") from None


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"it is malformed: a {type(value).__name__} is out of place")
    return value


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(f"it is malformed: {problem}")


def _keys(keys: Sequence[object]) -> Sequence[object]:
    """Numbers can be chosen to share a hash, and a dict of those takes quadratic time to build."""
    most = max(Counter(map(hash, keys)).values(), default=0)
    _require(most <= _MOST_EQUAL_HASHES, "too many of its keys have one hash")
    return keys


def _zone(zone: object) -> Any:
    """pandas is never given the name, since it would take `dateutil/...` for a path."""
    if zone is None:
        return None
    if isinstance(zone, str):
        return import_module("zoneinfo").ZoneInfo(zone)
    return datetime.timezone(datetime.timedelta(seconds=_expect(zone, int)))


def _frequency(name: str) -> str:
    _require(_FREQUENCY.fullmatch(name), "it has an unknown frequency")
    return name


def _vector(array: Any, kinds: str) -> Any:
    _expect(array, import_module("numpy").ndarray)
    _require(array.ndim == 1 and array.dtype.kind in kinds, "a column has the wrong shape or dtype")
    return array


def _cells(cells: Any) -> Any:
    is_extension = is_a(cells, "pandas.api.extensions", "ExtensionArray")
    return cells if is_extension else _vector(cells, "biufcmMOSU")


def _index(index: Any) -> Any:
    _require(is_a(index, "pandas", "Index"), "an index is missing")
    return index


class _Builder:
    """It has a method `_make_KIND` for each kind of node, which takes the node's fields."""

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = self._room_bytes = max_bytes

    def build(self, node: Any) -> Any:
        if type(node) is not list:
            return node
        kind, *fields = node
        if kind == "plain":
            return fields[0]
        make: Any = getattr(self, f"_make_{_expect(kind, str)}", None)
        _require(make, "it has a part of an unknown kind")
        self._spend(_NODE_BYTES)
        return make(*map(self.build, fields))

    def _spend(self, size_bytes: int) -> None:
        self._room_bytes -= size_bytes
        if self._room_bytes < 0:
            raise ValueError(
                f"it would take over {self._max_bytes} bytes; send less, or raise decoded_bytes"
            )

    def _library(self, name: str) -> Any:
        self._spend(_LIBRARY_OBJECT_BYTES)
        return import_module(name)

    def _spend_on_shape(self, shape: Any, item_bytes: int) -> int:
        """Charge for an array of this shape, and return its number of items.

        An empty dimension is charged as one, since the others can still be iterated over.
        """
        _require(len(_expect(shape, tuple)) <= 64, "it has too many dimensions")
        _require(all(0 <= _expect(side, int) < 2**63 for side in shape), "a size is out of range")
        self._spend(math.prod(max(side, 1) for side in shape) * max(item_bytes, 1))
        return int(math.prod(shape))

    # The standard library.

    def _make_list(self, *items: object) -> object:
        return list(items)

    def _make_tuple(self, *items: object) -> object:
        return items

    def _make_set(self, *items: object) -> object:
        return set(_keys(items))

    def _make_frozenset(self, *items: object) -> object:
        return frozenset(_keys(items))

    def _make_dict(self, *parts: object) -> object:
        _require(len(parts) % 2 == 0, "a key has no value")
        return dict(zip(_keys(parts[::2]), parts[1::2]))

    def _make_float(self, text: str) -> object:
        return float(_expect(text, str))

    def _make_complex(self, real: float, imaginary: float) -> object:
        return complex(_expect(real, float), _expect(imaginary, float))

    def _make_range(self, start: int, stop: int, step: int) -> object:
        numbers = range(start, stop, step)
        self._spend(len(numbers) * _CELL_BYTES)
        return numbers

    def _make_date(self, text: str) -> object:
        return datetime.date.fromisoformat(text)

    def _make_time(self, text: str, zone: object, fold: int) -> object:
        return datetime.time.fromisoformat(text).replace(tzinfo=_zone(zone), fold=fold)

    def _make_datetime(self, text: str, zone: object, fold: int) -> object:
        return datetime.datetime.fromisoformat(text).replace(tzinfo=_zone(zone), fold=fold)

    def _make_timedelta(self, days: int, seconds: int, microseconds: int) -> object:
        return datetime.timedelta(days, seconds, microseconds)

    def _make_decimal(self, text: str) -> object:
        return import_module("decimal").Decimal(_expect(text, str))

    def _make_uuid(self, text: str) -> object:
        return import_module("uuid").UUID(_expect(text, str))

    # numpy.

    def _make_array(self, shape: Any, dtype_name: str, data: bytes) -> object:
        _require(_DTYPE.fullmatch(dtype_name), "an array has an unsupported dtype")
        numpy = import_module("numpy")
        dtype = numpy.dtype(dtype_name)
        size_bytes = self._spend_on_shape(shape, dtype.itemsize) * dtype.itemsize
        _require(len(_expect(data, bytes)) == size_bytes, "an array's bytes do not fit its shape")
        if not data:
            return numpy.zeros(shape, dtype)
        if dtype.kind == "U":
            code_points = numpy.frombuffer(data, f"{dtype_name[0]}u4")
            _require(code_points.max() <= 0x10FFFF, "an array's text is not Unicode")
        return numpy.frombuffer(data, dtype).reshape(shape).copy()  # which can be written to

    def _make_object_array(self, shape: Any, items: list[object]) -> object:
        count = self._spend_on_shape(shape, _CELL_BYTES)
        _require(len(_expect(items, list)) == count, "an array's items do not fit its shape")
        array = import_module("numpy").empty(count, object)
        for place, item in enumerate(items):  # one by one, or numpy would look inside them
            array[place] = item
        return array.reshape(shape)

    def _make_structured_array(self, shape: Any, fields: dict[str, Any]) -> object:
        numpy, layout = self._library("numpy"), []
        for name, field in _expect(fields, dict).items():
            outer = _expect(field, numpy.ndarray).shape[: len(shape)]
            _require(outer == shape, "a field does not fit its array")
            layout.append((_expect(name, str), field.dtype, field.shape[len(shape) :]))
        dtype = numpy.dtype(layout)
        self._spend_on_shape(shape, dtype.itemsize)
        array = numpy.empty(shape, dtype)
        for name, field in fields.items():
            array[name] = field
        return array

    def _make_masked_array(self, data: Any, mask: Any) -> object:
        array = import_module("numpy").ndarray
        _require(_expect(data, array).shape == _expect(mask, array).shape, "a mask does not fit")
        return self._library("numpy.ma").MaskedArray(data, mask)

    def _make_scalar(self, array: Any) -> object:
        return _expect(array, import_module("numpy").ndarray)[()]

    # pandas: single values.

    def _make_missing(self) -> object:
        return import_module("pandas").NA

    def _make_missing_time(self) -> object:
        return import_module("pandas").NaT

    def _make_timestamp(self, moment: object, zone: object) -> object:
        _expect(moment, import_module("numpy").datetime64)
        stamp = import_module("pandas").Timestamp(moment)
        return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_zone(zone))

    def _make_duration(self, length: object) -> object:
        _expect(length, import_module("numpy").timedelta64)
        return import_module("pandas").Timedelta(length)

    def _make_period(self, ordinal: int, frequency: str) -> object:
        period = import_module("pandas").Period
        return period(ordinal=_expect(ordinal, int), freq=_frequency(frequency))

    def _make_interval(self, left: object, right: object, closed: str) -> object:
        return import_module("pandas").Interval(left, right, _expect(closed, str))

    # pandas: columns.

    def _make_categories(self, codes: Any, categories: Any, is_ordered: bool) -> object:
        from_codes = self._library("pandas").Categorical.from_codes
        return from_codes(_vector(codes, "i"), _index(categories), _expect(is_ordered, bool))

    def _make_timestamps(self, moments: Any, zone: object) -> object:
        index = self._library("pandas").DatetimeIndex(_vector(moments, "M"))
        return index.tz_localize("UTC").tz_convert(_zone(zone)).array

    def _make_periods(self, ordinals: Any, frequency: str) -> object:
        pandas = self._library("pandas")
        dtype = pandas.PeriodDtype(_frequency(frequency))
        return pandas.arrays.PeriodArray(_vector(ordinals, "i"), dtype=dtype)

    def _make_intervals(self, left: Any, right: Any, closed: str) -> object:
        from_arrays = self._library("pandas").arrays.IntervalArray.from_arrays
        return from_arrays(_index(left), _index(right), _expect(closed, str))

    def _make_texts(self, texts: list[object], has_na: bool) -> object:
        """Before pandas 3, `str` gives a column of objects, which is its usual kind for text."""
        for text in _expect(texts, list):
            _expect(text, str, type(None))
        series = self._library("pandas").Series(texts, dtype="string" if has_na else "str")
        return series.to_numpy() if series.dtype == object else series.array

    def _make_nullable(self, filled: Any, gaps: Any) -> object:
        arrays, kind = self._library("pandas").arrays, _vector(filled, "biuf").dtype.kind
        make = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}.get(kind, arrays.IntegerArray)
        return make(filled, _vector(gaps, "b"))

    # pandas: indexes, series and frames. A dtype is always given, or pandas would infer another.

    def _make_range_index(self, numbers: range, name: object) -> object:
        return self._library("pandas").RangeIndex(_expect(numbers, range), name=name)

    def _make_multi_index(self, levels: list[Any], codes: list[Any], names: list[Any]) -> object:
        return self._library("pandas").MultiIndex(
            [_index(level) for level in _expect(levels, list)],
            [_vector(each, "i") for each in _expect(codes, list)],
            names=_expect(names, list),
        )

    def _make_index(self, name: object, frequency: str | None, cells: Any) -> object:
        make = self._library("pandas").Index
        index = make(_cells(cells), dtype=cells.dtype, name=name, tupleize_cols=False)
        if frequency is not None and cells.dtype.kind in "mM":
            with suppress(ValueError):  # A frequency with holidays is more than its name.
                index = type(index)(index, freq=_frequency(frequency))
        return index

    def _make_series(self, index: Any, name: object, cells: Any) -> object:
        _require(len(_cells(cells)) == len(_index(index)), "a column does not fit its index")
        return self._library("pandas").Series(cells, index, cells.dtype, name)

    def _make_frame(self, index: Any, names: Any, columns: list[Any]) -> object:
        pandas = self._library("pandas")
        # The real index is set afterwards, since columns cannot be aligned on one with repeats.
        rows = pandas.RangeIndex(len(_index(index)))
        series = [self._make_series(rows, None, cells) for cells in _expect(columns, list)]
        frame = pandas.DataFrame(dict(enumerate(series)), rows)
        frame.index, frame.columns = index, _index(names)
        return frame

    # Pillow.

    def _make_image(
        self, mode: str, size: Any, pixels: bytes, palette: Any, info: Any, file_format: object
    ) -> object:
        pillow = self._library("PIL.Image")
        count = self._spend_on_shape(size, _PIXEL_BYTES)
        self._spend(size[1] * _CELL_BYTES)  # Pillow keeps a pointer to each row.
        _require(count <= 8 * len(_expect(pixels, bytes)), "an image's bytes do not fit its size")
        image = pillow.frombytes(_expect(mode, str), size, pixels)
        if palette is not None:
            palette_mode, colours = _expect(palette, tuple)
            image.putpalette(_expect(colours, bytes), _expect(palette_mode, str))
        image.info, image.format = _expect(info, dict), _expect(file_format, str, type(None))
        return image
