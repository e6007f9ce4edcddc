"""A value that is decoded in pieces is the value that would have been decoded whole."""

import dataclasses
import sys
import tracemalloc
from contextlib import suppress

import numpy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from remote_runtime import Limits
from remote_runtime.host import codec
from remote_runtime.host.codec import PausingEncoder, count_items
from remote_runtime.protocol import large_values
from remote_runtime.protocol.large_values import LargeValue
from remote_runtime.protocol.logs import LogBuffer
from remote_runtime.protocol.pieces import join
from remote_runtime.protocol.skipped import SkippedFiles, merged
from remote_runtime.protocol.values import (
    MalformedValueError,
    TooLargeError,
    decode_value,
    encode_value,
    encode_with,
)
from tests.protocol.test_values import fragments, nested, values

piece_sizes = st.integers(2, 60)
DEFAULTS = Limits()


def finish(steps):
    try:
        while True:
            next(steps)
    except StopIteration as finished:
        return finished.value


def in_pieces(body, piece_bytes=large_values.PIECE_BYTES):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_values, "PIECE_BYTES", piece_bytes)
        value = LargeValue(body)
        finish(value.measure(float("inf")))
        return finish(value.decode())


@given(values, piece_sizes)
def test_any_value_survives_any_size_of_piece(value, piece_bytes):
    assert repr(in_pieces(encode_value([value, value]), piece_bytes)) == repr([value, value])


@given(st.lists(st.text('\\",[]{}:é$', max_size=8), max_size=8), piece_sizes)
def test_text_that_looks_like_syntax_is_left_alone(texts, piece_bytes):
    value = {"": texts, "$": dict.fromkeys(texts, texts)}
    assert in_pieces(encode_value(value), piece_bytes) == value


@given(
    st.lists(fragments | st.sampled_from([b'"a":', b'"', b"\\", b" "]), max_size=12), piece_sizes
)
def test_junk_is_refused_unless_it_is_the_same_value_whole(parts, piece_bytes):
    body = b"".join(parts)
    try:
        value = in_pieces(body, piece_bytes)
    except MalformedValueError:
        return
    assert value == decode_value(body)


@given(values, piece_sizes, st.data())
def test_a_damaged_value_is_refused_or_is_plain_data(value, piece_bytes, data):
    body = bytearray(encode_value([value, [value]]))
    body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.sampled_from(b'[]{},:"\\ 0'))
    with suppress(MalformedValueError):
        encode_value(in_pieces(bytes(body), piece_bytes), strict=True)


@pytest.mark.parametrize("body", [b"[1,,2]", b"[,1]", b"[1,]", b"1,2", b"[1],[2]", b'{"a":1,}'])
@pytest.mark.parametrize("piece_bytes", [2, 3, 4, 6])
def test_a_comma_out_of_place_is_refused_wherever_the_cut_falls(body, piece_bytes):
    with pytest.raises(MalformedValueError):
        in_pieces(body, piece_bytes)


def test_depth_is_counted_across_pieces():
    assert in_pieces(encode_value(nested(200, 0)), 7) == nested(200, 0)
    with pytest.raises(MalformedValueError, match="too deeply"):
        in_pieces(b"[0," * 201 + b"0" + b"]" * 201, 7)


SHAPES = {
    "zeros": lambda n: 0,
    "small negatives": lambda n: -9,
    "floats": lambda n: 0.5,
    "large numbers": lambda n: 2**60 + n,
    "short text": lambda n: "ab",
    "empty text": lambda n: "",
    "wide text": lambda n: "😀" + "x" * 20,
    "one wide character": lambda n: "ĕ",
    "bytes": lambda n: b"ab",
    "empty lists": lambda n: [],
    "empty maps": lambda n: {},
    "chains": lambda n: nested(20, 0),
    "maps with their own keys": lambda n: {f"k{n}": 0},
    "records": lambda n: {"id": n, "name": f"row {n}", "total": n / 2, "tags": ["a"]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_estimate_covers_what_a_value_really_takes(shape):
    value = LargeValue(encode_value([SHAPES[shape](n) for n in range(20_000)]))
    estimate = finish(value.measure(float("inf")))
    tracemalloc.start()
    decoded = finish(value.decode())
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(decoded) == 20_000
    assert held_bytes <= 1.05 * estimate


@pytest.mark.parametrize("shape", list(SHAPES)[:9])
def test_any_flat_list_that_fits_the_output_limit_fits_the_default(shape):
    body = encode_value([SHAPES[shape](n) for n in range(50_000)])
    estimate = finish(LargeValue(body).measure(float("inf")))
    assert estimate * DEFAULTS.output_bytes / len(body) <= DEFAULTS.decoded_bytes


def test_a_costly_value_is_refused_without_reading_the_rest():
    steps = LargeValue(b"[" + b"[]," * 10**6 + b"0]").measure(10**6)
    with pytest.raises(TooLargeError):
        for _ in zip(range(3), steps, strict=False):
            pass


def test_a_key_too_long_to_parse_in_one_step_is_refused():
    finish(LargeValue(encode_value({"k" * 10**6: 1})).measure(DEFAULTS.decoded_bytes))
    with pytest.raises(TooLargeError):
        finish(LargeValue(encode_value({"k" * 10**7: 1})).measure(DEFAULTS.decoded_bytes))


@given(values)
def test_the_pausing_encoder_gives_the_same_bytes(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codec, "_ITEMS_IN_ONE_CALL", 0)
        encoder = PausingEncoder(False, float("inf"), lambda: None)
        assert join(encode_with(encoder, value, name="value")) == encode_value(value)


def test_counting_stops_early_even_on_a_cycle():
    cycle = []
    cycle.append(cycle)
    assert count_items(cycle, 100) == 101
    assert count_items({"a": [1, 2]}, 100) == 4


def test_what_is_inside_a_record_or_an_array_is_counted():
    rows = [0] * 1000
    record = dataclasses.make_dataclass("Record", ["rows"], slots=True)(rows)
    model = pydantic.create_model("Model", rows=(list, ...))(rows=rows)
    for value in (record, model, numpy.zeros((2, 500)), set(range(1000)), "é" * 10**6):
        assert count_items([value], 999) > 999
    assert count_items(numpy.float64(1), 999) == 1


def test_text_is_charged_for_its_width_and_bytes_are_not():
    def estimate(value):
        return finish(LargeValue(encode_value(value)).measure(float("inf"))) // 10**6

    assert estimate(["a" * 10**6 + "😀"]) == 6
    assert estimate(["a" * 2000, "😀".encode() * 250_000]) == 1


def test_output_that_keeps_changing_streams_takes_memory_in_proportion():
    logs, count = LogBuffer(), 200_000
    for n in range(count):
        logs.add("stdout", b"%d" % (n % 10))
        logs.add("stderr", b"%d" % (n % 7))
    entries = logs.entries()
    assert sum(map(sys.getsizeof, entries)) < 2 * count
    assert [entry.text for entry in entries[:4]] == ["0", "0", "1", "1"]
    for stream, period in (("stdout", 10), ("stderr", 7)):
        text = "".join(entry.text for entry in entries if entry.stream == stream)
        assert text == "".join(str(n % period) for n in range(count))


@given(st.lists(st.sampled_from(["a", "...", "a (2)", "\udce5", "\udcf6", "d" * 2000]), max_size=9))
def test_every_skipped_file_has_its_own_entry_or_is_counted(names):
    skipped = SkippedFiles(most=6)
    for name in names:
        skipped.add(name, "why")
    entries = skipped.as_dict()
    assert len(merged(entries, {"a": "sent"})) == len(entries) + 1
    assert entries.pop("...", None) == (f"and {len(names) - 6} more" if len(names) > 6 else None)
    assert len(entries) == min(6, len(names))
    "".join(entries).encode()
