"""Fuzzes one of our parsers with atheris. Usage: python -m tests.fuzz TARGET [LIBFUZZER OPTIONS]"""

import asyncio
import hashlib
import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["remote_runtime", "runner_source", "h11"]):
    from remote_runtime.allow_list import canonical
    from remote_runtime.channel import Channel
    from remote_runtime.host.network.dialer import RefusedError
    from remote_runtime.host.network.proxy import serve
    from remote_runtime.languages import replies  # noqa: F401
    from remote_runtime.languages.source import unwrap
    from remote_runtime.languages.typescript import SourceError, compile_program, compiler  # noqa: F401
    from remote_runtime.limits import Limits
    from remote_runtime.packages.in_program import asked_by, without_installs
    from remote_runtime.protocol import events, quick_base64
    from remote_runtime.protocol import messages as message_codec
    from remote_runtime.protocol.archive import read_listing
    from remote_runtime.protocol.flow import Lane, Outbox
    from remote_runtime.protocol.frames import FrameDecoder, FrameError, encode_frame
    from remote_runtime.protocol.messages import encode_message
    from remote_runtime.protocol.values import MalformedValueError, decode_value, encode_value
    from remote_runtime.protocol.wire import Wire
    from remote_runtime.snapshots.snapshot import Snapshot, SnapshotError
    from runner_source.notebook.syntax import translate
    from tests.protocol.sides import give, sent_run

FIXTURES = Path(__file__).parent.parent / "fixtures"
LIMITS = Limits(output_bytes=500, message_bytes=500, files_bytes=500).model_dump()
VALUES = [v["encoded"].encode() for v in json.loads((FIXTURES / "values.json").read_text())]
LOOP = asyncio.new_event_loop()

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


def wire(data):
    """Whatever a sandbox says, and wherever it is cut, the host writes only its own frames."""
    host = Wire(lambda: None, is_resumable=True)
    host.open_lane(1).send(events.Data.frame_type, b"program")
    with suppress(FrameError):
        for piece in filter(None, data.split(b"\xfe")):
            if piece == b"!":
                host.ask_to_resume("secret")
            else:
                list(host.receive(encode_frame(piece[0] % 128, piece[0] // 128, piece[1:])))
            written = [events.decode(frame) for frame in FrameDecoder().feed(host.take())]
            assert all(
                isinstance(each, events.Ack | events.Resume) or each.data == b"program"
                for each in written
            )


def snapshots(data):
    """The checksum is made right, or hardly any input would get past it."""
    contents, _, pieces = data.partition(b"\xfe")
    checksum = hashlib.sha256(contents).hexdigest().encode()
    sealed = b"remote-runtime snapshot 1 %d %s\n%s" % (len(contents), checksum, contents + pieces)
    for each in (data, sealed):
        with suppress(SnapshotError):
            snapshot = Snapshot.from_bytes(each)
            again = Snapshot.from_bytes(snapshot.to_bytes())
            assert (repr(again), again.skipped) == (repr(snapshot), snapshot.skipped)
    with suppress(ValueError):
        read_listing(data)


def proxy(data):
    """Every connection is refused, so nothing is dialled."""

    async def connect(host, port):
        assert 0 < port < 2**16
        assert (name := canonical(host)) is None or canonical(name) == name
        raise RefusedError("refused")

    channel = Channel(Lane(outbox := Outbox(), 1))
    channel.receive(events.Data(data))
    channel.receive(events.EndOfData())
    LOOP.run_until_complete(serve(channel, connect))
    answer = b"".join(frame.payload for frame in FrameDecoder().feed(outbox.take()))
    assert answer.startswith((b"HTTP/1.1 400 ", b"HTTP/1.1 403 ")) or not (answer or data)


def fences(data):
    """The code that is found is on the lines where it was written."""
    source = data.decode(errors="ignore").replace("\r", "")
    lines = source.split("\n")
    for language in ("python", "typescript", "shell"):
        code, notes = unwrap(source, language)
        if not "".join(notes).startswith("Nothing was run"):
            for found, written in zip(code.rstrip("\n").split("\n"), lines, strict=False):
                assert all(part.strip() in written for part in found.split("; "))
            assert code.rstrip("\n").count("\n") < len(lines)


def magics(data):
    source = data.decode(errors="ignore").replace("\r", "")
    with suppress(ValueError):
        asked_by(source, "python")
    assert without_installs(source).count("\n") == source.count("\n")
    with suppress(SyntaxError):
        assert translate(source).count("\n") == source.count("\n")


def seeds(target):
    failure = encode_value({"kind": "exception", "message": "m", "exit_code": 1, "status": -9})
    bodies = [*VALUES, failure, encode_value({"name": "a", "data": b"1"}), b'[["a","b"]]']
    end = b'\xfe\x12{"is_clean":true,"status":0,"limit":"processes","reason":"e"}'
    cases = json.loads((FIXTURES / "programs.json").read_text())
    corpus = [path.read_bytes() for path in FIXTURES.glob("typescript/**/*") if path.is_file()]
    programs = [case["program"].encode() for case in cases]
    cells = (FIXTURES / "notebook.txt").read_bytes().split(b"\n\n")
    stored = (FIXTURES / "snapshot-1.bin").read_bytes()
    first_line, _, rest = stored.partition(b"\n")
    told = [events.Ack(17), events.Ping(0, 1.5), events.Hello(1, ["seccomp"]), events.End(True)]
    return {
        "wire": [b"!\xfe%c%s" % (each.frame_type, each.payload()) for each in told]
        + [b"\x90\0\4\0\0\xfe\x88data"],
        "snapshots": [
            first_line + b"\n{}",
            rest[: int(first_line.split()[3])] + b"\xfe",
            b'{"parts":[{"kind":"files","skipped":{"a":"b"}}],"sizes":{}}',
            b'[["a","file",420,0,"",[],1]]\nx',
        ],
        "proxy": [
            b"CONNECT [::1]:443 HTTP/1.1\r\nHost: a\r\n\r\n",
            b"POST http://u@a.test:80/b?c HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx",
        ],
        "fences": [b"Try:\n```python\n%s\n```\n> ~~~sh\n> ls\n> ~~~" % each for each in programs],
        "magics": [*cells, b'# /// script\n# dependencies = ["a"]\n# ///\n%pip install b==1 && ls'],
        "frames": [encode_frame(8, 1, body) * 2 for body in bodies],
        "messages": [
            frame + encode_message(kind, body, 1) + end
            for frame in (b"\x08", b"\x13")
            for kind in range(3, 11)
            for body in bodies
        ],
        "values": bodies,
        "typescript": programs + [part for text in corpus for part in text.split(b"\n\n")],
    }[target]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(sys.argv[1])):
            Path(corpus, f"{number}").write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-max_len=2048", *sys.argv[2:]], globals()[sys.argv[1]])
        atheris.Fuzz()
