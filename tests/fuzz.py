"""Fuzzes one of our parsers with atheris. Usage: python -m tests.fuzz TARGET [LIBFUZZER OPTIONS]"""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["remote_runtime.protocol", "remote_runtime.languages"]):
    from remote_runtime import Limits
    from remote_runtime.languages.typescript import SourceError, compile_program, compiler  # noqa: F401
    from remote_runtime.protocol import messages as message_codec
    from remote_runtime.protocol import quick_base64
    from remote_runtime.protocol.frames import FrameDecoder, FrameError, encode_frame
    from remote_runtime.protocol.messages import encode_message
    from remote_runtime.protocol.values import MalformedValueError, decode_value, encode_value
    from tests.protocol.sides import give, sent_run

FIXTURES = Path(__file__).parent.parent / "fixtures"
LIMITS = Limits(output_bytes=500, message_bytes=500, files_bytes=500).model_dump()
VALUES = [v["encoded"].encode() for v in json.loads((FIXTURES / "values.json").read_text())]

# So that short inputs reach the code for long messages and long lines too.
message_codec.LONG_BYTES = quick_base64._LONG_BYTES = 48


def frames(data):
    def decode(*pieces):
        decoder, found = FrameDecoder(), []
        with suppress(FrameError):
            for piece in pieces:
                found.extend(decoder.feed(piece))
        return found

    assert decode(data) == decode(data[: len(data) // 2], data[len(data) // 2 :])


def messages(data):
    state = sent_run(LIMITS)
    for piece in filter(None, data.split(b"\xfe")):
        give(state, piece[0], piece[1:])
    assert sum(len(log.text.encode()) for log in state.logs) <= 500
    assert state.ending is not None or not state.is_closed


def values(data):
    with suppress(MalformedValueError):
        value = decode_value(data)
        assert decode_value(encode_value(value, strict=True)) == value


def typescript(data):
    source = data.decode(errors="ignore").replace("\r", "")
    with suppress(SourceError):
        assert compile_program(source).body.count("\n") == source.count("\n")


def seeds(target):
    failure = encode_value({"kind": "exception", "message": "m", "exit_code": 1, "status": -9})
    bodies = [*VALUES, failure, encode_value({"name": "a", "data": b"1"}), b'[["a","b"]]']
    end = b'\xfe\x12{"is_clean":true,"status":0,"limit":"processes","reason":"e"}'
    cases = json.loads((FIXTURES / "programs.json").read_text())
    corpus = [path.read_bytes() for path in FIXTURES.glob("typescript/**/*") if path.is_file()]
    return {
        "frames": [encode_frame(8, 1, body) * 2 for body in bodies],
        "messages": [
            frame + encode_message(kind, body, 1) + end
            for frame in (b"\x08", b"\x13")
            for kind in range(3, 11)
            for body in bodies
        ],
        "values": bodies,
        "typescript": [case["program"].encode() for case in cases]
        + [part for text in corpus for part in text.split(b"\n\n")],
    }[target]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(sys.argv[1])):
            Path(corpus, f"{number}").write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-max_len=1024", *sys.argv[2:]], globals()[sys.argv[1]])
        atheris.Fuzz()
