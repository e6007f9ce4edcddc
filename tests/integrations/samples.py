"""Typed values of every kind that can cross, and a strict comparison for them."""

import datetime
import decimal
import io
import uuid
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import PIL.Image

OSLO = ZoneInfo("Europe/Oslo")
MODES = ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "HSV", "I", "I;16", "F"]


def image(mode):
    return PIL.Image.linear_gradient("L").resize((9, 5)).convert(mode)


def opened_gif():
    image("RGB").quantize(4).save(file := io.BytesIO(), "GIF", transparency=1)
    return PIL.Image.open(file)


FRAME = pd.DataFrame(
    {
        "int8": np.array([1, 2, 3], "int8"),
        "float32": np.array([0.1, np.nan, np.inf], "float32"),
        "complex": [1j, 2, 3],
        "bool": [True, False, True],
        "text": ["a", None, "é"],
        "string": pd.array(["a", None, "c"], "string"),
        "objects": [decimal.Decimal("1.10"), (1, 2), datetime.date(2020, 1, 2)],
        "Int64": pd.array([2**62 + 1, None, 3], "Int64"),
        "Float32": pd.array([1.5, None, 3], "Float32"),
        "boolean": pd.array([True, None, False], "boolean"),
        "category": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
        "bins": pd.cut([1, 5, 9], 2),
        "naive": pd.to_datetime(["2020-01-01 00:00:00.000000001", None, None]),
        "zoned": pd.date_range("2020-10-25 01:00", periods=3, freq="h", tz=OSLO),
        "utc": pd.date_range("2020", periods=3, tz="UTC"),
        "lengths": pd.to_timedelta([1, None, 3], "s"),
        "periods": pd.PeriodIndex(["2020Q1", None, "2021Q2"], freq="Q"),
        "months": pd.period_range("2020-01", periods=3, freq="M"),
    },
).set_axis(pd.Index(["x", "x", "y"], name="key"))
SALES = pd.DataFrame({"shop": ["a", "a", "b"], "year": [1, 2, 1], "eur": [1.5, 2, 3]})

SAMPLES = {
    "frame": FRAME,
    "no rows": FRAME.iloc[:0],
    "no columns": FRAME[[]],
    "empty": pd.DataFrame(),
    "text as objects": pd.DataFrame({"a": ["x"]}, pd.Index(["i"], object), dtype=object),
    "levels": SALES.groupby(["shop", "year"]).agg(["sum", "max"]),
    "repeated columns": SALES[["eur", "eur"]].iloc[::-2],
    "pivot": SALES.pivot(index="year", columns="shop", values="eur"),
    "series": pd.Series(
        [1, 2], pd.date_range("2020", periods=2, freq="ME", tz=OSLO), name=("a", 1)
    ),
    "by period": pd.Series([1.0], pd.period_range("2020", periods=1, freq="Y")),
    "counts": FRAME["bins"].value_counts(),
    "row": FRAME.iloc[0],
    "gaps": FRAME.iloc[1],
    "index": SALES.columns,
    "unique": SALES["shop"].unique(),
    "arrays": [
        np.arange(6, dtype=">u2").reshape(2, 3).T,
        np.array([np.nan, -np.inf]),
        np.array(["é", "abc"]),
        np.array([b"a"]),
        np.array(["2020-01-01", "NaT"], "M8[D]"),
        np.zeros((0, 3)),
        np.array(5),
        np.array([[1], [2, 3]], object),
        np.array([(1, [2.5, 3])], [("a", "i1"), ("b", "f4", 2)]),
        np.ma.masked_array([1, 2], [True, False]),
    ],
    "scalars": [np.float32(1.5), np.float64("nan"), np.bool_(True), np.str_(""), np.int8(3)],
    "images": [*map(image, MODES), opened_gif(), PIL.Image.new("RGB", (0, 0))],
    "standard": {
        (1, "a"): {frozenset([1]), 2},
        3: [float("-inf"), 1j, range(1, 9, 2), b"\xff", 2**80, None, uuid.UUID(int=1)],
        "times": (
            datetime.datetime(2020, 10, 25, 2, 30, tzinfo=OSLO, fold=1),
            datetime.time(1, 2, tzinfo=datetime.UTC),
            datetime.timedelta(-1, 2, 3),
        ),
    },
    "like the mark": {"typed value": ["tuple", 1]},
}


def assert_same(got, expected):
    if isinstance(expected, PIL.Image.Image):
        facts = [
            (one.mode, one.size, one.tobytes(), one.getpalette(), one.info, one.format)
            for one in (got, expected)
        ]
        assert facts[0] == facts[1]
        return
    assert type(got) is type(expected)
    if isinstance(expected, pd.DataFrame):
        exactly = {"check_index_type": True, "check_column_type": True, "check_exact": True}
        pd.testing.assert_frame_equal(got, expected, **exactly)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(got, expected, check_index_type=True, check_exact=True)
    elif isinstance(expected, np.ndarray):
        assert (got.dtype, got.shape, repr(got)) == (expected.dtype, expected.shape, repr(expected))
        assert got.flags.writeable
    elif isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, set):
        assert got == expected
    else:
        assert repr(got) == repr(expected)
