"""The format in which smolagents' values cross, with no sandbox."""

import ast
import copy
import datetime
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from remote_runtime.integrations import _typed_values
from remote_runtime.integrations._typed_values.packing import MARK, pack
from remote_runtime.integrations._typed_values.unpacking import unpack, unpack_each
from remote_runtime.protocol.values import decode_value, encode_value
from tests.integrations.samples import FRAME, SALES, SAMPLES, assert_same, image


def crossed(value, keep_types=True):
    return unpack(decode_value(encode_value(pack(value, keep_types))))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_value_crosses_as_itself(name):
    assert_same(crossed(SAMPLES[name]), SAMPLES[name])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_so_does_any_array(array):
    got = crossed(array)
    assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize(
    "value",
    [
        SALES,
        SALES.set_index(["shop", "year"]),
        FRAME.drop(columns=["float32", "complex", "bins"]),
        FRAME.iloc[:0],
        np.eye(2),
        np.ma.masked_invalid([1, np.nan]),
        {1: (np.float32(1), {datetime.date.min})},
    ],
)
def test_by_default_what_can_be_converted_is_left_to_the_runtime(value):
    assert pack(value, False) is value
    encode_value(value)


@pytest.mark.parametrize(
    "value",
    [
        SALES["eur"],
        [SALES, image("L")],
        *(FRAME[[column]] for column in ("float32", "complex", "bins")),
        SAMPLES["counts"].to_frame(),
        SAMPLES["levels"],
        SAMPLES["repeated columns"],
        np.array([np.nan]),
        np.array([{"a": [1j]}]),
        {(1, 2): 3},
        float("inf"),
        SAMPLES["like the mark"],
    ],
)
def test_and_the_rest_crosses_as_itself(value):
    assert_same(crossed(value, keep_types=False), value)


def test_a_dtype_that_is_not_known_keeps_its_cells():
    assert_same(crossed(pd.Series([0, 1.5], dtype="Sparse[float]")), pd.Series([0, 1.5]))


def test_a_cycle_is_refused():
    (cycle := [1j]).append(cycle)
    with pytest.raises(ValueError, match="contains itself"):
        pack(cycle, False)


def test_a_missing_library_is_named(monkeypatch):
    packed = pack(SALES, True)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ValueError, match="needs pandas"):
        unpack(packed)


def picture(width, height, pixels):
    return ["image", "1", ["tuple", width, height], pixels, None, ["dict"], None]


def rows(count):
    return ["range_index", ["range", 0, count, 1], None]


NO_CELLS = ["array", ["tuple", 0], "<f8", b""]


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        (picture(1000, 1000, bytes(125_000)), "raise decoded_bytes"),
        (picture(0, 10**6, b""), "raise decoded_bytes"),
        (picture(100, 100, b"x"), "do not fit its size"),
        (["array", ["tuple", 10**7, 0], "<f8", b""], "raise decoded_bytes"),
        (["array", ["tuple", 1], "|O8", bytes(8)], "unsupported dtype"),
        (["array", ["tuple", 1], "<M8[0s]", bytes(8)], "unsupported dtype"),
        (["array", ["tuple", -1], "|u1", b"x"], "out of range"),
        (["array", ["tuple", 1], "<U1", b"\xff" * 4], "not Unicode"),
        (["frame", rows(10**7), rows(0), ["list"]], "raise decoded_bytes"),
        (["frame", rows(0), rows(999), ["list", *[NO_CELLS] * 999]], "raise decoded_bytes"),
        (["frame", rows(9), rows(1), ["list", NO_CELLS]], "does not fit its index"),
        (["set", *(n * sys.hash_info.modulus for n in range(99))], "one hash"),
        (["datetime", "2020-01-01", "../zone", 0], "subdirectories of TZPATH"),
        (["pickle", b"."], "unknown kind"),
    ],
)
def test_a_bad_description_is_refused(node, problem):
    with pytest.raises(ValueError, match=problem):
        unpack_each([{MARK: node}], 10**6)


def test_the_arguments_of_a_call_share_one_bound():
    one = {MARK: picture(400, 400, bytes(20_000))}
    assert unpack_each([one], 10**6)[0].size == (400, 400)
    with pytest.raises(ValueError, match="raise decoded_bytes"):
        unpack_each([one, one], 10**6)


def lists_in(node):
    if isinstance(node, list):
        yield node
        for field in node:
            yield from lists_in(field)


NODES = [pack(value, True)[MARK] for value in SAMPLES.values()]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.data())
def test_a_damaged_description_gives_a_value_or_a_value_error(data):
    node = copy.deepcopy(data.draw(st.sampled_from(NODES)))
    parts = list(lists_in(node))
    part = parts[data.draw(st.integers(0, len(parts) - 1))]
    other = copy.deepcopy(parts[data.draw(st.integers(0, len(parts) - 1))])
    junk = st.sampled_from([other, None, -1, 2**70, "", b"", [], {}])
    part[data.draw(st.integers(0, len(part) - 1))] = data.draw(junk)
    with suppress(ValueError):
        assert len(unpack_each([{MARK: node}], 10**6)) == 1


def test_the_source_has_the_syntax_of_the_oldest_python_that_a_sandbox_may_have():
    for path in Path(_typed_values.__file__).parent.glob("*.py"):
        assert ast.parse(path.read_text("utf-8"), feature_version=(3, 9)).body
