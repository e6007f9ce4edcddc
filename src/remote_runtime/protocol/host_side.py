"""The host's part in one run: a program goes out, and its output, calls and one ending come back.

The rules:
- The first ending wins. Calls that come after it are ignored.
- Logs count until the supervisor's `End`, since they travel apart from the result and can trail it.
- So the program's own ending is provisional until `End`: it gives way to a limit that the run turns
  out to have passed. A run never succeeds over its limit by finishing quickly.
- The exception is a program that is over, and only waits for work that it left pending. Running out
  of time then cuts that work off, and the run succeeds with a note.
- Nonsense is ignored. Output and calls are counted here, whatever the sandbox says.
"""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from remote_runtime.protocol import events
from remote_runtime.protocol.displays import DOCUMENT_BYTES, Display, Displays
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase, infrastructure_failure
from remote_runtime.protocol.flow import Lane
from remote_runtime.protocol.frames import FrameType
from remote_runtime.protocol.large_values import PIECE_BYTES, LargeValue, Steps, is_quick_to_decode
from remote_runtime.protocol.logs import Log, LogBuffer, Stream
from remote_runtime.protocol.messages import NOTE_BYTES, Message, MessageDecoder, MessageKind
from remote_runtime.protocol.notes import Notes, as_sentence
from remote_runtime.protocol.pieces import Body, Piece, split_body
from remote_runtime.protocol.returned import Returned
from remote_runtime.protocol.state import HOST, HostState, Local
from remote_runtime.protocol.values import MalformedValueError, TooLargeError, decode_value
from remote_runtime.system.linux_numbers import SIGABRT, signal_name

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")
_STDERR_TAIL_CHARS = 2000
_LIMITS = {
    "wall_seconds": (ErrorKind.TIMEOUT, "wall time limit of {:g} s"),
    "cpu_seconds": (ErrorKind.TIMEOUT, "CPU time limit of {:g} s"),
    "memory_bytes": (ErrorKind.MEMORY_LIMIT, "memory limit of {} bytes"),
    "output_bytes": (ErrorKind.OUTPUT_LIMIT, "output limit of {} bytes"),
    "processes": (ErrorKind.WORKER_EXIT, "limit of {} processes"),
    "disk_bytes": (ErrorKind.WORKER_EXIT, "disk limit of {} bytes"),
}
_SANDBOX_OUT_OF_MEMORY = Failure(
    ErrorKind.MEMORY_LIMIT,
    Phase.PROGRAM,
    "the program was killed because the sandbox as a whole ran out of memory; "
    "use less, or raise the provider's memory ceiling",
)
_HELD_THE_MOST = (
    "because the sandbox as a whole was about to run out of memory, and it held the most, "
    "counting its files; use less, or raise the provider's memory ceiling"
)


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
    undecoded: LargeValue | None = None
    """A large value, which waits here for `HostRun.decode_result`."""


class HostRun:
    """A script has no result to give, so for one, the exit of its process is an ending too."""

    def __init__(self, limits: Mapping[str, Any], *, is_script: bool = False) -> None:
        self.state = HostState.UNSENT
        self.ending: Ending | None = None
        """How the run turned out. That is known before its processes are confirmed stopped."""
        self.end: events.End | None = None
        """The supervisor's last event, if it came."""
        self.notes = Notes()
        self.idle_note = ""
        self.returned = Returned(limits["message_bytes"], limits["files_bytes"], self.notes)
        self.displays = Displays(self.returned, self.notes, limits["decoded_bytes"])
        self.pending_work = ""
        """What the program, which is over, is waiting for now."""
        self._has_lingered = False
        self._is_script = is_script
        self._limits = limits
        self._logs = LogBuffer()
        self._log_bytes = self._log_chars = 0
        self._last_call_id = 0
        self._text: dict[Stream, codecs.IncrementalDecoder] = {}
        display_bytes = limits["message_bytes"] + limits["output_bytes"] + DOCUMENT_BYTES
        self._messages = MessageDecoder(
            {
                MessageKind.CALL: limits["message_bytes"],
                MessageKind.DISPLAY: display_bytes,
                MessageKind.RESULT_DISPLAY: display_bytes,
                MessageKind.NOTE: NOTE_BYTES,
                MessageKind.IDLE_NOTE: NOTE_BYTES,
                MessageKind.LINGERING: NOTE_BYTES,
                MessageKind.RESULT: limits["output_bytes"],
                MessageKind.FAILURE: limits["output_bytes"],
            }
        )

    @property
    def is_closed(self) -> bool:
        """Nothing more will be heard of the run."""
        return not HOST[self.state]

    @property
    def may_have_run(self) -> bool:
        return self.state not in (HostState.UNSENT, HostState.SENDING, HostState.NOT_RUN)

    @property
    def did_nothing(self) -> bool:
        """It succeeded, with no value, output, file or call, and nothing to remark on."""
        assert self.ending is not None
        shown = self._logs or self.displays.all or self.notes.as_list()
        has_effects = shown or self.returned.files or self.returned.deleted or self._last_call_id
        return self.ending.value is None and self.ending.failure is None and not has_effects

    @property
    def logs(self) -> list[Log]:
        """The output so far. Neighbouring entries are never of the same stream."""
        return self._logs.entries()

    def send(
        self,
        lane: Lane,
        start: events.Start,
        files: Iterable[Piece],
        messages: list[Piece],
        on_sent: Callable[[], object] = lambda: None,
    ) -> None:
        """Queue the run. The last of `messages` is its program, which `on_sent` waits for."""

        def on_program_sent() -> None:
            self._advance(Local.PROGRAM_SENT)
            on_sent()

        lane.send(start.frame_type, start.payload(), lambda: self._advance(events.Start))
        for piece in files:
            lane.send(FrameType.FILES, piece)
        lane.send_pieces(FrameType.DATA, messages, on_program_sent)

    def stop_request(self) -> events.Stop:
        """What to ask of the supervisor, given the way that the run has ended."""
        failure = self.ending.failure if self.ending else None
        return events.Stop(
            keep_session=failure is None or failure.phase != Phase.DISPOSAL,
            return_files=failure is None or failure.kind != ErrorKind.ABORT,
            program_was_sent=self.may_have_run,
        )

    def fail(self, failure: Failure) -> None:
        if self.ending is None:
            self.ending = Ending(failure=failure)

    def run_out_of_time(self, limit: str) -> None:
        """End the run for a limit on its time, unless only its pending work was left."""
        if not self._has_lingered:
            self._overrule(limit)
        elif self.ending is None:
            self.ending = Ending(exit_code=0, by_program=True)
            work = self.pending_work or "its last files and charts"
            self.notes.add(f"The program was over, and time ran out ({limit}) for {work}.")

    def decode_result(self) -> Steps[None]:
        """Decode the displays, and a large value once it is known that no limit overrules it."""
        assert self.ending is not None
        for display in self.displays.all:
            yield from display.decode()
        if (value := self.ending.undecoded) is None:
            return
        limit = self._limits["decoded_bytes"]
        try:
            yield from value.measure(limit)
            self.ending = replace(self.ending, value=(yield from value.decode()), undecoded=None)
        except MalformedValueError as error:
            self.ending = replace(self.ending, failure=_malformed(error), undecoded=None)
        except TooLargeError:
            problem = too_many_items("result has", limit)
            failure = Failure(ErrorKind.OUTPUT_LIMIT, Phase.PROGRAM, problem)
            self.ending = replace(self.ending, failure=failure, undecoded=None)

    def lose_connection(self, reason: str) -> None:
        self.fail(infrastructure_failure(Phase.STREAM, reason))
        self._advance(Local.CONNECTION_LOST)

    def over_limit(self, name: str) -> Failure:
        kind, wording = _LIMITS[name]
        message = f"the program exceeded its {wording.format(self._limits[name])} ({name})"
        return Failure(kind, Phase.PROGRAM, message)

    def receive(self, event: events.Event) -> Iterator[Log | Display | Call]:
        if self.is_closed or self.state is HostState.UNSENT:
            return
        self._advance(type(event))
        match event:
            case events.Data(data) if self.ending is None:
                yield from self._receive_messages(data)
            case events.Stdout(data):
                yield from self._log("stdout", data)
            case events.Stderr(data):
                yield from self._log("stderr", data)
            case events.Files(data):
                self.returned.feed(data)
            case events.End():
                for stream in self._text:
                    yield from self._log(stream, b"", is_last=True)
                self._receive_end(event)
        provisional = self.ending.output_bytes if self.ending else 0
        if provisional > self._room_bytes:
            self._overrule("output_bytes")

    @property
    def _room_bytes(self) -> int:
        """What is left of `output_bytes`. It is negative once the limit has been passed."""
        return int(self._limits["output_bytes"]) - self._log_bytes - self.displays.output_bytes

    def _advance(self, cause: object) -> None:
        self.state = HOST[self.state].get(cause, self.state)

    def _receive_messages(self, data: bytes) -> Iterator[Display | Call]:
        for message in self._messages.feed(data):
            match message.kind:
                case MessageKind.CALL if message.call_id > self._last_call_id:
                    self._last_call_id = message.call_id
                    yield Call(message.call_id, message.body)
                case MessageKind.RESULT | MessageKind.FAILURE:
                    self._receive_ending(message)
                case MessageKind.DISPLAY | MessageKind.RESULT_DISPLAY:
                    yield from self.displays.receive(
                        message.body,
                        is_result=message.kind == MessageKind.RESULT_DISPLAY,
                        room_bytes=max(0, self._room_bytes),
                        log_position=self._log_chars,
                    )
                case MessageKind.NOTE:
                    self.notes.receive(message.body)
                case MessageKind.IDLE_NOTE:
                    self.idle_note = as_sentence(message.body)
                case MessageKind.LINGERING:
                    self._has_lingered, self.pending_work = True, as_sentence(message.body)
            if self.ending is not None:
                return

    def _log(self, stream: Stream, raw: bytes, *, is_last: bool = False) -> Iterator[Log]:
        if stream not in self._text:
            self._text[stream] = _Utf8Decoder("replace")
        text = self._text[stream].decode(raw, is_last)
        data = text.encode()
        room = max(0, self._room_bytes)
        self._log_bytes += len(data)
        if len(data) > room:
            text = data[:room].decode(errors="ignore")
            data = text.encode()
        if text:
            self._logs.add(stream, data)
            self._log_chars += len(text)
            yield Log(stream, text)

    def _receive_ending(self, message: Message) -> None:
        if message.body is None:
            self.fail(self.over_limit("output_bytes"))
            return
        size, is_quick = (
            len(message.body),
            is_quick_to_decode(message.body, self._limits["decoded_bytes"]),
        )
        if message.kind == MessageKind.RESULT and not is_quick:
            self.ending = Ending(None, None, 0, True, size, undecoded=LargeValue(message.body))
            return
        try:
            if len(split_body(message.body)[0]) > PIECE_BYTES:
                raise MalformedValueError("the account of its failure is too long")
            content = decode_value(message.body) if message.body else None
        except MalformedValueError as error:
            self.fail(_malformed(error))
            return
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
                return self._exit_failure(_status(status))
            case {"kind": "exception" | "invalid-output" as kind, "message": str(message)}:
                return Failure(ErrorKind(kind), Phase.PROGRAM, message, traceback)
        return None

    def _receive_end(self, end: events.End) -> None:
        self.end = end
        match end:
            case events.End(limit=events.LARGEST_IN_SANDBOX):
                what = "the program was ended"
                if isinstance(end, events.Rejected):
                    what = "the program was not run: its session had been ended between runs"
                self.fail(
                    Failure(ErrorKind.MEMORY_LIMIT, Phase.PROGRAM, f"{what} {_HELD_THE_MOST}")
                )
            case events.Rejected(is_spawn_failure=True):
                problem = f"the program's process could not be started: {end.reason}"
                self.fail(infrastructure_failure(Phase.SPAWN, problem))
            case events.Rejected():
                self.fail(infrastructure_failure(Phase.SETUP, end.reason))
            case events.End(limit="sandbox_memory"):
                self.fail(_SANDBOX_OUT_OF_MEMORY)
            case events.End(limit="wall_seconds" | "cpu_seconds" as name):
                self.run_out_of_time(name)
            case events.End(limit=str(name)) if name in _LIMITS:
                self._overrule(name)
            case events.End(status=int(status)) if self._is_script and status >= 0:
                self.ending = self.ending or _exit_of_script(status)
        if self.ending is None:
            self.ending = Ending(failure=self._exit_failure(end.status), exit_code=end.status)

    def _overrule(self, limit: str) -> None:
        if self.ending is None or self.ending.by_program:
            # An interrupted program's traceback shows where the time went.
            was = self.ending and self.ending.failure
            traceback = was.traceback if was and limit.endswith("_seconds") else None
            self.ending = Ending(failure=replace(self.over_limit(limit), traceback=traceback))

    def _exit_failure(self, status: int | None) -> Failure:
        how = f"exited with status {status}"
        if status is not None and (name := signal_name(-status)):
            how = f"was killed by {name} (status {status})"
        stderr = "".join(log.text for log in self.logs if log.stream == "stderr")
        tail = stderr[-_STDERR_TAIL_CHARS:].strip()
        if status == -SIGABRT and "JavaScript heap out of memory" in stderr:
            return self.over_limit("memory_bytes")
        message = f"the program's process {how} before it gave a result"
        return infrastructure_failure(
            Phase.PROGRAM, f"{message}; stderr: {tail}" if tail else message
        )


def too_many_items(subject: str, limit: int) -> str:
    return (
        f"the {subject} so many items that the host would need over {limit} bytes for them "
        "(decoded_bytes); send less, or send it as bytes or in a file"
    )


def _exit_of_script(status: int) -> Ending:
    failure = Failure(
        ErrorKind.EXCEPTION, Phase.PROGRAM, f"the program exited with status {status}"
    )
    return Ending(failure=failure if status else None, exit_code=status, by_program=True)


def _malformed(error: MalformedValueError) -> Failure:
    problem = f"the program's result is malformed: {error}"
    return Failure(ErrorKind.INVALID_OUTPUT, Phase.PROGRAM, problem)


def _status(reported: object) -> int | None:
    """Return an exit status that a program reported, if it is at least plausible."""
    return reported if type(reported) is int and -(2**31) <= reported < 2**53 else None
