"""The object that a script is given, through which it does what a real program would."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from remote_runtime.limits import Limits
from remote_runtime.protocol.events import End
from remote_runtime.protocol.frames import FrameType
from remote_runtime.protocol.messages import (
    PLAIN_TEXT,
    Message,
    MessageKind,
    Program,
    encode_message,
    is_json_type,
    note_body,
)
from remote_runtime.protocol.names import is_wanted
from remote_runtime.protocol.supervisor_side import SupervisedRun
from remote_runtime.protocol.values import (
    TooLargeError,
    UnserializableError,
    decode_value,
    encode_value,
)

if TYPE_CHECKING:
    from remote_runtime.testing.process import FakeProcess

Script = Callable[["FakeProgram"], Awaitable[object]]
EnforcedLimit = Literal[
    "wall_seconds", "cpu_seconds", "memory_bytes", "output_bytes", "processes", "disk_bytes"
]


class HostError(Exception):
    """Raised in a script when its call to the host fails, as it would be in a program."""


class _Ended(BaseException):
    pass


class FakeProgram:
    """One run. Its script's return value is the result, and what the script raises is the error."""

    def __init__(
        self,
        process: "FakeProcess",
        run: SupervisedRun,
        end: End,
        program: Program,
        inputs: dict[str, Any],
        files: dict[str, bytes],
        folder: dict[str, bytes],
    ) -> None:
        self.code = program.code
        self.language = program.language
        self.mode = program.mode
        self.stdin = program.stdin or b""
        self.args = list(program.args)
        self.inputs = inputs
        self.files = files
        self.limits = Limits(**run.start.limits)
        self.process = process
        self._strict = program.strict
        self._folder = folder
        self._run = run
        self._lane = run.lane
        self._end = end
        self._call_ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Message]] = {}

    def print(self, *values: object, end: str = "\n", stderr: bool = False) -> None:
        text = " ".join(map(str, values)) + end
        stream = FrameType.STDERR if stderr else FrameType.STDOUT
        self._lane.send(stream, text.encode(errors="backslashreplace"))

    def write_file(self, name: str, data: bytes) -> None:
        """Give back a file, in `result.files` and in its session's folder."""
        self._folder[name] = data
        if is_wanted(name, self._run.start.return_files):
            message = encode_message(MessageKind.FILE, encode_value({"name": name, "data": data}))
            self._lane.send(FrameType.FILES, message)

    def delete_file(self, name: str) -> None:
        """Name a file in `result.deleted_files`, and take it out of its session's folder."""
        self._folder.pop(name, None)
        self._lane.send(FrameType.FILES, encode_message(MessageKind.DELETED, encode_value([name])))

    def show_image(self, png: bytes) -> None:
        self.display({PLAIN_TEXT: "<Figure>", "image/png": png})

    def display(self, data: str | Mapping[str, object], *, is_result: bool = False) -> None:
        """Add to `result.outputs`. `data` is a map by MIME type, or only the plain text."""
        parts: dict[str, object] = {PLAIN_TEXT: data} if isinstance(data, str) else dict(data)
        parts.setdefault(PLAIN_TEXT, f"<{', '.join(parts)}>")
        for mime_type, content in parts.items():
            if is_json_type(mime_type):
                parts[mime_type] = encode_value(content)
        kind = MessageKind.RESULT_DISPLAY if is_result else MessageKind.DISPLAY
        self._send(kind, encode_value(parts))

    def note(self, text: str) -> None:
        """Add to `result.notes`."""
        self._send(MessageKind.NOTE, note_body(text))

    async def call(self, function: str, /, *args: object, **kwargs: object) -> Any:
        """Call a real host function, named as in a program: `lookup` or `shop.orders`."""
        name, _, member = function.partition(".")
        call = {"name": name, "member": member or None, "args": list(args), "kwargs": kwargs}
        try:
            body = encode_value(call, name=None, strict=self._strict, envelope=2)
        except UnserializableError as error:
            raise HostError(str(error)) from None
        call_id = next(self._call_ids)
        waiting = self._replies[call_id] = asyncio.get_running_loop().create_future()
        self._send(MessageKind.CALL, body, call_id)
        reply = await waiting
        content = decode_value(reply.body or b"")
        if reply.kind == MessageKind.REPLY_ERROR:
            failure = HostError(content[0])
            vars(failure).update(content[1])
            raise failure
        return content

    def exceed(self, limit: EnforcedLimit) -> NoReturn:
        """End as a program that passed this limit. A session survives what it really would."""
        self._run.exceed(limit)
        raise _Ended

    def die(self, status: int = 1) -> NoReturn:
        """End as a process that exited with no result. A negative status is a signal."""
        self._end.status = status
        self.lose_state()
        raise _Ended

    def lose_state(self) -> None:
        """Have this run take its session's state with it, however it ends."""
        self._end.interpreter_kept = False

    def survive(self) -> None:
        """Have the run's processes outlive its ending, which makes its cleanup fail."""
        self._end.is_clean = False

    async def _play(self, script: Script) -> None:
        try:
            value = await script(self)
        except _Ended:
            return
        except Exception as error:
            self._fail("exception", f"{type(error).__name__}: {error}")
            return
        try:
            body = encode_value(
                value, name="result", strict=self._strict, max_bytes=self.limits.output_bytes
            )
        except UnserializableError as error:
            self._fail("invalid-output", str(error))
        except TooLargeError:
            self._run.exceed("output_bytes")
        else:
            self._send(MessageKind.RESULT, b"" if value is None else body)

    def _fail(self, kind: str, message: str) -> None:
        fields: dict[str, object] = {"kind": kind, "message": message, "exit_code": 0}
        if kind == "exception":
            fields |= {"traceback": f"{message}\n", "exit_code": 1}
        self._send(MessageKind.FAILURE, encode_value(fields))

    def _send(self, kind: MessageKind, body: bytes, call_id: int = 0) -> None:
        self._lane.send(FrameType.DATA, encode_message(kind, body, call_id))

    def _receive(self, reply: Message) -> None:
        waiting = self._replies.pop(reply.call_id, None)
        if waiting is not None and not waiting.done():
            waiting.set_result(reply)
