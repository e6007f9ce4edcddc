import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remote_runtime import Limits
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase
from remote_runtime.protocol.frames import FrameType
from remote_runtime.protocol.host_side import Call
from remote_runtime.protocol.messages import MessageKind, encode_message
from remote_runtime.protocol.values import encode_value
from tests.protocol.sides import give, sent_run

ABORT = Failure(ErrorKind.ABORT, Phase.ABORT, "stop")


@pytest.fixture
def state():
    return sent_run(Limits(output_bytes=100, message_bytes=10).model_dump())


def pack_fields(**fields):
    return json.dumps(fields).encode()


def say(state, kind, value, call_id=0):
    return give(state, FrameType.DATA, encode_message(kind, encode_value(value), call_id))


def end(state, **fields):
    return give(state, FrameType.END, pack_fields(is_clean=True, **fields))


def test_the_first_result_wins_and_later_frames_are_ignored(state):
    say(state, MessageKind.RESULT, "first")
    say(state, MessageKind.RESULT, "second")
    assert say(state, MessageKind.CALL, 0, call_id=1) == []
    state.fail(ABORT)
    end(state, status=-9)
    assert give(state, FrameType.STDOUT, b"late") == []
    assert (state.ending.value, state.ending.failure, state.logs) == ("first", None, [])


def test_an_abort_beats_a_later_result_and_a_later_limit(state):
    state.fail(ABORT)
    say(state, MessageKind.RESULT, 1)
    give(state, FrameType.STDOUT, bytes(200))
    end(state, limit="memory_bytes")
    assert (state.ending.value, state.ending.failure) == (None, ABORT)


@pytest.mark.parametrize(
    "limit", ["wall_seconds", "memory_bytes", "cpu_seconds", "disk_bytes", "processes"]
)
def test_finishing_quickly_does_not_escape_a_limit(state, limit):
    say(state, MessageKind.RESULT, 1)
    end(state, limit=limit)
    assert state.ending.value is None
    assert limit in state.ending.failure.message


@pytest.mark.parametrize(("printed", "fits"), [(50, True), (51, False)])
def test_logs_that_trail_the_result_count_with_it(state, printed, fits):
    say(state, MessageKind.RESULT, "v" * 48)
    give(state, FrameType.STDOUT, b"x" * printed)
    assert (state.ending.failure is None) == fits
    assert state.logs == [("stdout", "x" * printed)]


def test_logs_are_cut_between_characters(state):
    for byte in ("x" + "é" * 60).encode():
        give(state, FrameType.STDERR, bytes([byte]))
    give(state, FrameType.STDERR, b"y")
    assert state.logs == [("stderr", "x" + "é" * 49)]
    assert state.ending.failure.kind == ErrorKind.OUTPUT_LIMIT


def test_repeated_and_non_positive_call_ids_are_ignored(state):
    events = [e for n in (0, -1, 1, 1, 3, 2) for e in say(state, MessageKind.CALL, 7, call_id=n)]
    assert events == [Call(1, b"7"), Call(3, b"7")]


def test_well_framed_nonsense_is_ignored(state):
    give(state, 99, b"what")
    give(state, FrameType.END, b"null")
    say(state, 99, 1)
    for nonsense in (None, [], {"kind": "abort", "message": "x"}, {"kind": "exception"}):
        say(state, MessageKind.FAILURE, nonsense)
    assert (state.ending, state.is_closed) == (None, False)


@pytest.mark.parametrize("figure", [float("nan"), "1", -1.0, -1, [1], 10**40, True])
def test_absurd_figures_are_dropped(state, figure):
    end(state, cpu_seconds=figure, peak_memory_bytes=figure)
    assert (state.end.cpu_seconds, state.end.peak_memory_bytes) == (None, None)


fields = st.dictionaries(
    st.sampled_from(["limit", "status", "kind", "message", "reason", "exit_code", "is_clean"]),
    st.sampled_from([None, 1, -9, -999, "exception", "processes", "\ud800", [], {}, 0.5]),
)
frames = st.one_of(
    st.tuples(st.integers(0, 25), st.binary(max_size=60)),
    st.tuples(
        st.sampled_from([FrameType.END, FrameType.REJECTED]),
        fields.map(lambda fields: pack_fields(**fields)),
    ),
    st.tuples(
        st.just(FrameType.DATA),
        st.builds(encode_message, st.integers(0, 8), fields.map(encode_value) | st.binary()),
    ),
)


@given(st.lists(frames))
def test_any_frames_leave_a_sound_state(received):
    state = sent_run(Limits(output_bytes=100).model_dump())
    for frame_type, payload in received:
        give(state, frame_type, payload)
    assert sum(len(log.text.encode()) for log in state.logs) <= 100
    assert state.ending is not None or not state.is_closed
