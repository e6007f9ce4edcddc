import base64
import itertools
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remote_runtime.protocol import events, quick_base64
from remote_runtime.protocol.flow import WINDOW_BYTES, Lane, Outbox
from remote_runtime.protocol.frames import (
    CHUNK_BYTES,
    MAX_LINE_BYTES,
    MAX_PAYLOAD_BYTES,
    Frame,
    FrameDecoder,
    FrameError,
    FrameType,
    encode_frame,
)
from remote_runtime.protocol.messages import Message, MessageDecoder, encode_message, message_pieces
from remote_runtime.protocol.pieces import LONG_BYTES
from remote_runtime.protocol.values import decode_value, encode_pieces, encode_value

frames = st.builds(Frame, st.integers(0, 255), st.integers(0, 2**32 - 1), st.binary(max_size=200))
cuts = st.lists(st.integers(0, 2000))
junk = st.lists(
    st.binary(max_size=8) | st.sampled_from([b"\n", b"=", b"QUJD", encode_frame(1, 2, b"x")])
).map(b"".join)


def split(data, places):
    return [data[a:b] for a, b in itertools.pairwise([0, *sorted(places), None])]


def decode(pieces):
    """The frames, and whether the stream then failed."""
    decoder, found = FrameDecoder(), []
    with suppress(FrameError):
        for piece in pieces:
            found.extend(decoder.feed(piece))
        decoder.close()
        return found, False
    return found, True


@given(st.lists(frames), cuts)
def test_frames_survive_any_split(sent, places):
    stream = b"".join(encode_frame(*frame) for frame in sent)
    assert decode(split(stream, places)) == (sent, False)


@given(junk, cuts)
def test_junk_gives_the_same_outcome_however_it_is_split(stream, places):
    assert decode(split(stream, places)) == decode([stream])


@given(st.text("AQz+/=! \r", max_size=16))
def test_only_strict_base64_is_accepted(line):
    _, failed = decode([line.encode() + b"\n"])
    if not failed:
        base64.b64decode(line, validate=True)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"not base64!\n", "base64"), (b"QUJD\xc3\xa9", "non-ASCII"), (b"QQ==QQ==\n", "base64")],
)
def test_frames_before_a_fault_are_kept(data, cause):
    decoded = FrameDecoder().feed(encode_frame(8, 1, b"first") + data)
    assert next(decoded) == (8, 1, b"first")
    with pytest.raises(FrameError, match=cause):
        next(decoded)


def test_the_bound_holds_both_ways_and_before_a_newline():
    largest = encode_frame(8, 1, bytes(MAX_PAYLOAD_BYTES))
    assert decode([largest]) == ([(8, 1, bytes(MAX_PAYLOAD_BYTES))], False)
    with pytest.raises(FrameError):
        encode_frame(8, 1, bytes(MAX_PAYLOAD_BYTES + 1))
    decoder = FrameDecoder()
    assert not list(decoder.feed(b"A" * MAX_LINE_BYTES))
    with pytest.raises(FrameError, match="oversized"):
        list(decoder.feed(b"A"))


@pytest.mark.parametrize("payload", [b"null", b"[1]", b"{", b"\xff", b"[" * 100_000], ids=range(5))
def test_fields_that_are_nonsense_are_none(payload):
    assert events.decode(Frame(FrameType.END, 1, payload)) is None


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-5, 5), st.binary(max_size=40))), cuts)
def test_messages_survive_any_split_and_large_or_unknown_ones_are_skipped(sent, places):
    stream = b"".join(encode_message(kind, body, call_id) for kind, call_id, body in sent)
    decoder = MessageDecoder({1: 10, 2: 100})
    assert [message for piece in split(stream, places) for message in decoder.feed(piece)] == [
        Message(kind, call_id, None if kind == 1 and len(body) > 10 else body)
        for kind, call_id, body in sent
        if kind in (1, 2)
    ]


def test_an_oversized_message_is_reported_from_its_header_alone():
    header = encode_message(1, bytes(11), 4)[:-11]
    assert list(MessageDecoder({1: 10}).feed(header)) == [Message(1, 4, None)]


@given(st.lists(st.sampled_from([0, 5, LONG_BYTES - 1, LONG_BYTES, 3 * LONG_BYTES])), st.randoms())
def test_a_large_message_keeps_its_body_when_more_follows(sizes, chance):
    bodies = [(bytes([n % 256, 10, 0]) * size)[:size] for n, size in enumerate(sizes)]
    stream = b"".join(encode_message(1, body) for body in bodies)
    pieces = split(stream, [chance.randint(0, len(stream)) for _ in range(4)])
    decoder = MessageDecoder({1: float("inf")})
    messages = [message for piece in pieces for message in decoder.feed(piece)]
    assert [bytes(message.body) for message in messages] == bodies


@pytest.mark.parametrize("has_library", [True, False])
def test_long_frames_are_the_same_with_either_base64(monkeypatch, has_library):
    assert quick_base64._library() is not None
    if not has_library:
        monkeypatch.setattr(quick_base64, "_library", lambda: None)
    payload = bytes(range(256)) * 100
    line = encode_frame(8, 1, payload)
    assert line == base64.b64encode(b"\x08\0\0\0\x01" + payload) + b"\n"
    assert list(FrameDecoder().feed(line)) == [(8, 1, payload)]
    for foreign in (b"!", b"!!!!", b" ", b"====", b"\r"):
        with pytest.raises(FrameError, match="not valid base64"):
            list(FrameDecoder().feed(line[:1000] + foreign + line[1000:]))


def drain(outbox):
    return decode(iter(outbox.take, b""))[0]


def test_control_goes_first_and_runs_take_turns():
    outbox = Outbox()
    Lane(outbox, 1).send(FrameType.DATA, bytes(3 * CHUNK_BYTES))
    Lane(outbox, 2).send(FrameType.DATA, bytes(2 * CHUNK_BYTES))
    outbox.send_control(FrameType.STOP, 3)
    assert [frame.run for frame in drain(outbox)] == [3, 1, 2, 1, 2, 1]


def test_a_run_without_credit_waits_and_holds_up_no_other():
    outbox, answers, sent = Outbox(), Outbox(), []
    slow = Lane(outbox, 1)
    slow.send(FrameType.DATA, bytes(2 * WINDOW_BYTES), lambda: sent.append("all"))
    assert sum(len(frame.payload) for frame in drain(outbox)) == WINDOW_BYTES
    Lane(outbox, 2).send(FrameType.DATA, b"quick")
    assert (drain(outbox), sent) == ([(FrameType.DATA, 2, b"quick")], [])

    Lane(answers, 1).acknowledge(WINDOW_BYTES)
    slow.receive_credit(drain(answers)[0].payload)
    assert sum(len(frame.payload) for frame in drain(outbox)) == WINDOW_BYTES
    assert sent == ["all"]


def test_a_last_frame_follows_the_queue_without_credit():
    outbox = Outbox()
    lane = Lane(outbox, 1)
    lane.send(FrameType.STDOUT, bytes(WINDOW_BYTES + 1))
    lane.finish(FrameType.END, b"{}")
    assert drain(outbox)[-2:] == [(FrameType.STDOUT, 1, b"\0"), (FrameType.END, 1, b"{}")]


def test_neighbours_of_one_type_share_a_frame():
    outbox, sent = Outbox(), []
    lane = Lane(outbox, 1)
    for kind, data in ((8, b"a"), (8, "b"), (14, b"c"), (8, b"d")):
        lane.send(kind, data, lambda data=data: sent.append(data))
    assert drain(outbox) == [(8, 1, b"ab"), (14, 1, b"c"), (8, 1, b"d")]
    assert (sent, lane.queued_bytes) == ([b"a", "b", b"c", b"d"], 0)


def test_a_large_value_is_queued_uncopied_and_arrives_whole():
    value = [b"b" * 400_000, b"short", "t" * 400_000, "\u00e9" * 2000, b""]
    outbox = Outbox()
    tracemalloc.start()
    Lane(outbox, 1).send_pieces(FrameType.DATA, message_pieces(1, encode_pieces(value)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100_000
    (message,) = MessageDecoder({1: 10**6}).feed(b"".join(f.payload for f in drain(outbox)))
    assert decode_value(message.body) == value


def test_a_values_one_attachment_is_received_without_a_second_copy():
    blob = b"line\n" * 400_000
    stream = encode_message(1, encode_value({"data": blob}))
    pieces = split(stream, range(0, len(stream), CHUNK_BYTES))
    decoder = MessageDecoder({1: len(stream)})
    tracemalloc.start()
    (value,) = [decode_value(message.body) for piece in pieces for message in decoder.feed(piece)]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (value, peak_bytes < 1.5 * len(blob)) == ({"data": blob}, True)
