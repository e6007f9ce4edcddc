"""One run as the host sees it: frames go in; logs, calls and one ending come out.

The rules:
- The first ending wins. Calls that come after it are ignored.
- Logs count until the supervisor's END, since they travel apart from the result and can trail it.
- So the program's own ending is provisional until END: it gives way to a limit that the run turns
  out to have passed. A run never succeeds over its limit by finishing quickly.
- Nonsense is ignored. Output and calls are counted here, whatever the sandbox says.
"""

import codecs
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from remote_runtime.protocol.endings import ErrorKind, Failure, Phase, infrastructure_failure
from remote_runtime.protocol.frames import Frame, FrameType, unpack_fields
from remote_runtime.protocol.messages import Message, MessageDecoder, MessageKind
from remote_runtime.protocol.pieces import Body
from remote_runtime.protocol.returned import Returned
from remote_runtime.protocol.values import MalformedValueError, decode_value, well_formed

Stream = Literal["stdout", "stderr"]

_STREAMS: dict[int, Stream] = {FrameType.STDOUT: "stdout", FrameType.STDERR: "stderr"}
_STDERR_TAIL_CHARS = 2000
_LIMITS = {
    "wall_seconds": (ErrorKind.TIMEOUT, "wall time limit of {:g} s"),
    "cpu_seconds": (ErrorKind.TIMEOUT, "CPU time limit of {:g} s"),
    "memory_bytes": (ErrorKind.MEMORY_LIMIT, "memory limit of {} bytes"),
    "output_bytes": (ErrorKind.OUTPUT_LIMIT, "output limit of {} bytes"),
    "processes": (ErrorKind.WORKER_EXIT, "limit of {} processes"),
    "disk_bytes": (ErrorKind.WORKER_EXIT, "disk limit of {} bytes"),
}


class Log(NamedTuple):
    stream: Stream
    text: str


class Call(NamedTuple):
    id: int
    body: Body | None
    """`None` if it was over `message_bytes`."""


@dataclass(frozen=True)
class Ending:
    value: object = None
    failure: Failure | None = None
    exit_code: int | None = None
    by_program: bool = False
    output_bytes: int = 0


class RunState:
    def __init__(self, limits: Mapping[str, Any]) -> None:
        self.ending: Ending | None = None
        self.started = False
        self.closed = False
        """The supervisor's END has come."""
        self.clean = False
        """END said that the run's processes are gone."""
        self.kept = False
        """END said that the session's worker lives on."""
        self.never_spawned = False
        self.returned = Returned(limits["message_bytes"], limits["files_bytes"])
        self.cpu_seconds: float | None = None
        self.peak_memory_bytes: int | None = None
        self._limits = limits
        self._logs: list[tuple[Stream, bytearray]] = []
        self._log_bytes = 0
        self._last_call_id = 0
        self._text = {
            stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in _STREAMS.values()
        }
        self._messages = MessageDecoder(
            {
                MessageKind.CALL: limits["message_bytes"],
                MessageKind.IMAGE: limits["message_bytes"],
                MessageKind.RESULT: limits["output_bytes"],
                MessageKind.FAILURE: limits["output_bytes"],
            }
        )

    @property
    def logs(self) -> list[Log]:
        """The output so far. Neighbouring entries are never of the same stream."""
        return [Log(stream, data.decode()) for stream, data in self._logs]

    def fail(self, failure: Failure) -> None:
        if self.ending is None:
            self.ending = Ending(failure=failure)

    def over_limit(self, name: str) -> Failure:
        kind, wording = _LIMITS[name]
        message = f"the program exceeded its {wording.format(self._limits[name])} ({name})"
        return Failure(kind, Phase.PROGRAM, message)

    def receive(self, frame: Frame) -> Iterator[Log | Call]:
        if self.closed:
            return
        if stream := _STREAMS.get(frame.type):
            yield from self._log(stream, self._text[stream].decode(frame.payload))
        elif frame.type == FrameType.DATA and self.ending is None:
            for message in self._messages.feed(frame.payload):
                if message.kind == MessageKind.IMAGE:
                    self.returned.add_image(message.body)
                elif message.kind != MessageKind.CALL:
                    self._receive_ending(message)
                elif message.call_id > self._last_call_id:
                    self._last_call_id = message.call_id
                    yield Call(message.call_id, message.body)
                if self.ending is not None:
                    break
        elif frame.type == FrameType.FILES:
            self.returned.feed(frame.payload)
        elif frame.type == FrameType.STARTED:
            self.started = True
        elif frame.type == FrameType.END and (report := unpack_fields(frame.payload)):
            for stream, decoder in self._text.items():
                yield from self._log(stream, decoder.decode(b"", final=True))
            self._close(report)
        provisional = self.ending.output_bytes if self.ending else 0
        if self._log_bytes + provisional > self._limits["output_bytes"]:
            self._overrule("output_bytes")

    def _log(self, stream: Stream, text: str) -> Iterator[Log]:
        data = text.encode()
        room = max(0, self._limits["output_bytes"] - self._log_bytes)
        self._log_bytes += len(data)
        if len(data) > room:
            text = data[:room].decode(errors="ignore")
            data = text.encode()
        if text:
            if not self._logs or self._logs[-1][0] != stream:
                self._logs.append((stream, bytearray()))
            self._logs[-1][1].extend(data)
            yield Log(stream, text)

    def _receive_ending(self, message: Message) -> None:
        if message.body is None:
            self.fail(self.over_limit("output_bytes"))
            return
        try:
            content = decode_value(message.body) if message.body else None
        except MalformedValueError as error:
            problem = f"the program's result is malformed: {error}"
            self.fail(Failure(ErrorKind.INVALID_OUTPUT, Phase.PROGRAM, problem))
            return
        size = len(message.body)
        if message.kind == MessageKind.RESULT:
            self.ending = Ending(content, None, 0, by_program=True, output_bytes=size)
        elif isinstance(content, dict) and (failure := self._read_failure(content)):
            exit_code = _status(content.get("exit_code", content.get("status")))
            self.ending = Ending(None, failure, exit_code, by_program=True, output_bytes=size)

    def _read_failure(self, fields: dict[str, Any]) -> Failure | None:
        traceback = fields.get("traceback")
        traceback = traceback if isinstance(traceback, str) else None
        match fields:
            case {"limit": "memory_bytes" | "output_bytes" as name}:
                return replace(self.over_limit(name), traceback=traceback)
            case {"status": int(status)}:
                return self._death(_status(status))
            case {"kind": "exception" | "invalid-output" as kind, "message": str(message)}:
                return Failure(ErrorKind(kind), Phase.PROGRAM, message, traceback)
        return None

    def _close(self, report: dict[str, Any]) -> None:
        self.closed = True
        self.clean = report.get("clean") is True
        self.kept = self.clean and report.get("kept") is True
        self.cpu_seconds = _number(report.get("cpu_seconds"), float)
        self.peak_memory_bytes = _number(report.get("peak_memory_bytes"), int)
        match report:
            case {"spawn_error": str(reason)} if self.ending is None:
                self.never_spawned = not self.started
                problem = f"the program's process could not be started: {well_formed(reason)}"
                self.fail(infrastructure_failure(Phase.SPAWN, problem))
            case {"setup_error": str(reason)} if self.ending is None:
                self.never_spawned = not self.started
                self.fail(infrastructure_failure(Phase.SETUP, well_formed(reason)))
            case {"limit": "sandbox_memory"}:
                problem = (
                    "the program was killed because the sandbox as a whole ran out of memory; "
                    "use less, or raise the provider's memory ceiling"
                )
                self.fail(Failure(ErrorKind.MEMORY_LIMIT, Phase.PROGRAM, problem))
            case {"limit": str(name)} if name in _LIMITS:
                self._overrule(name)
        if self.ending is None:
            status = _status(report.get("status"))
            self.ending = Ending(failure=self._death(status), exit_code=status)

    def _overrule(self, limit: str) -> None:
        if self.ending is None or self.ending.by_program:
            # An interrupted program's traceback shows where the time went.
            was = self.ending and self.ending.failure
            traceback = was.traceback if was and limit.endswith("_seconds") else None
            self.ending = Ending(failure=replace(self.over_limit(limit), traceback=traceback))

    def _death(self, status: int | None) -> Failure:
        how = f"exited with status {status}"
        if status is not None and -status in set(signal.Signals):
            how = f"was killed by {signal.Signals(-status).name} (status {status})"
        stderr = "".join(log.text for log in self.logs if log.stream == "stderr")
        tail = stderr[-_STDERR_TAIL_CHARS:].strip()
        if status == -signal.SIGABRT and "JavaScript heap out of memory" in stderr:
            return self.over_limit("memory_bytes")
        message = f"the program's process {how} before it gave a result"
        return infrastructure_failure(
            Phase.PROGRAM, f"{message}; stderr: {tail}" if tail else message
        )


def _number(figure: Any, kind: type, least: int = 0) -> Any:
    """Return a figure from the sandbox if it is at least plausible."""
    is_right_type = type(figure) is kind
    return figure if is_right_type and least <= figure < 2**53 else None


def _status(figure: Any) -> Any:
    return _number(figure, int, least=-(2**31))
