"""Everything that the host and the supervisor can tell each other.

A `Chunk` is a frame's raw payload. Every other event travels as a JSON object of its fields, which
are checked against their annotations on arrival, because nothing that a sandbox sends is believed.
A field that fails its check takes its default. If it has none, the whole event is dropped.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from typing import Any, ClassVar

from remote_runtime.protocol.frames import Frame, FrameType
from remote_runtime.protocol.values import check_bracket_depth

ExitStatus = int
"""As a process ends: its exit code, or minus the signal that killed it."""

FIRST_STREAM_ID = 2**31
"""Ids from here on are the supervisor's to choose."""
MAX_STREAMS = 128
"""The connections that one interpreter may have open through the host."""
FLUSH_SECONDS = 1
"""How long each side goes on passing what a program sent, once its run has ended."""
CONNECTED = b"."

_MAX_DEPTH = 8
_EVENT_TYPES: dict[int, type[Event]] = {}
_IS_VALID: dict[str, Callable[[Any], bool]] = {
    "bool": lambda value: type(value) is bool,
    "str": lambda value: type(value) is str,
    "list": lambda value: type(value) is list,
    "dict": lambda value: type(value) is dict,
    "int": lambda value: type(value) is int and 0 <= value <= 2**53,
    "float": lambda value: type(value) in (int, float) and 0 <= value <= 2**53,
    "ExitStatus": lambda value: type(value) is int and abs(value) <= 2**31,
}
_to_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode


class Event:
    """Subclasses inherit `==` and `repr`, since generating them for each slows the import."""

    frame_type: ClassVar[FrameType]

    def __init_subclass__(cls, frame_type: FrameType | None = None) -> None:
        if frame_type is not None:
            cls.frame_type = frame_type
            _EVENT_TYPES[frame_type] = cls

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({listed})"

    def payload(self) -> bytes:
        return _to_json(vars(self)).encode()


# About the sandbox as a whole.


@dataclass(eq=False, repr=False)
class Setup(Event, frame_type=FrameType.SETUP):
    """The host's first event. Six of its fields are those of the sandbox's `Enclosure`."""

    version: int
    heartbeat_seconds: float
    patience_seconds: float
    """The supervisor ends everything once the host has been silent for this long."""
    env: dict[str, str]
    preload: list[str]
    network: bool
    read_only: list[str]
    hides_host: bool
    blocks_network: bool
    readable: list[str] | None
    unconfined: bool
    cgroup: str | None = None
    relayed_ports: list[int] | None = None
    """Set if there is an allow-list: its ports on the host's loopback, where 0 stands for all."""
    memory_bytes: int | None = None


@dataclass(eq=False, repr=False)
class Hello(Event, frame_type=FrameType.HELLO):
    version: int | None = None
    isolation: list[str] | None = None
    memory_bytes: int | None = None
    """All the memory that the sandbox has."""
    program_memory_bytes: int | None = None
    """The most that one program could hold beside the runner."""
    secret: str = ""
    """What a later connection must show in its `Resume`."""


@dataclass(eq=False, repr=False)
class Refused(Event, frame_type=FrameType.REFUSED):
    """Sent instead of `Hello`, when the sandbox cannot be set up as the host asked."""

    reason: str


@dataclass(eq=False, repr=False)
class Goodbye(Event, frame_type=FrameType.GOODBYE):
    """The host is leaving for good. The end of stdin cannot say so where it may be a cut."""


@dataclass(eq=False, repr=False)
class CloseSession(Event, frame_type=FrameType.CLOSE_SESSION):
    session: int


@dataclass(eq=False, repr=False)
class SessionClosed(Event, frame_type=FrameType.SESSION_CLOSED):
    session: int
    is_clean: bool = False
    """The session's processes are confirmed stopped."""


# About the connection. `wire` explains these three.


@dataclass(eq=False, repr=False)
class Ack(Event, frame_type=FrameType.ACK):
    received_bytes: int
    ping_time: float = 0
    """When the host sent its latest ping, by its own clock. The supervisor only repeats it."""


class Ping(Ack, frame_type=FrameType.PING):
    """An acknowledgement that asks for one in return."""


@dataclass(eq=False, repr=False)
class Resume(Event, frame_type=FrameType.RESUME):
    received_bytes: int
    transport_number: int
    """It rises with each try, so that one which the host has given up on can be refused."""
    secret: str


# About one run, whose id is in the frame's header.


@dataclass(eq=False, repr=False)
class Start(Event, frame_type=FrameType.START):
    """The run's `Files` follow, and then its program as `Data`."""

    language: str
    session: int | None
    limits: dict[str, Any]
    """The fields of `Limits`, by name."""
    node_heap_bytes: int
    given_bytes: int
    """The room for its source and stdin, which are kept in its folder but not charged to it."""
    is_script: bool = False
    return_files: list[str] | None = None
    """Patterns for the files that are to come back. `None` means all."""
    background_limits: dict[str, Any] | None = None
    """If the session's work may go on between its steps, the limits that then apply."""
    chore: str | None = None
    """As in `Program`. A chore leaves the session's files and background output to its steps."""
    packages: str | None = None
    """The key of its environment. "" is for a session that has none yet, and may come to."""
    staging_bytes: int = 0
    """How much the variables that a chore saves or restores may take on disk."""

    def payload(self) -> bytes:
        """A run usually starts just as the last one did, so that one's payload is kept."""
        global _latest_start
        values, payload = _latest_start
        if values != vars(self):
            values, payload = _latest_start = dict(vars(self)), super().payload()
        return payload


_latest_start: tuple[dict[str, Any], bytes] = ({}, b"")


@dataclass(eq=False, repr=False)
class Started(Event, frame_type=FrameType.STARTED):
    """The program has begun, and so has its wall time."""


@dataclass(eq=False, repr=False)
class Stop(Event, frame_type=FrameType.STOP):
    keep_session: bool
    """Try to stop the program without losing its session's variables and files."""
    return_files: bool
    program_was_sent: bool
    """The whole program is already on its way, so it may start before it can be stopped."""


LARGEST_IN_SANDBOX = "largest_in_sandbox"
"""The `limit` of a run or session that was ended to keep its sandbox from running out of memory."""


@dataclass(eq=False, repr=False)
class End(Event, frame_type=FrameType.END):
    """The last event of a run."""

    is_clean: bool = False
    """The run's processes are confirmed stopped."""
    interpreter_kept: bool = False
    folder_kept: bool = False
    status: ExitStatus | None = None
    limit: str | None = None
    """The first limit that the run passed."""
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    has_jobs: bool = False
    """The interpreter is kept, with processes that go on in the background."""


@dataclass(eq=False, repr=False)
class Rejected(End, frame_type=FrameType.REJECTED):
    """The last event of a run whose program could not be started."""

    reason: str = ""
    is_spawn_failure: bool = False
    """The process itself failed, as opposed to something that it needed."""


# About one request to a session, which has an id as a run does. `Data` carries its bytes.


@dataclass(eq=False, repr=False)
class Request(Event, frame_type=FrameType.REQUEST):
    session: int
    operation: str
    """`open`, `read`, `write`, `list`, `remove`, `connect`, or one of those for saved states.
    `describe` and `unpack` are for packages, and are to no session."""
    path: str
    port: int
    message_bytes: int
    disk_bytes: int
    is_restoring: bool = False


@dataclass(eq=False, repr=False)
class Connect(Event, frame_type=FrameType.CONNECT):
    """From the supervisor, it opens a stream for a program's connection. That goes as a request."""

    session: int | None
    run: int
    address: str | None
    """`None` if it is to the HTTP proxy. Otherwise the host's data begin with `CONNECTED`."""
    port: int


@dataclass(eq=False, repr=False)
class EndOfData(Event, frame_type=FrameType.END_OF_DATA):
    """This side will send no more, though it may still receive."""


@dataclass(eq=False, repr=False)
class Done(Event, frame_type=FrameType.DONE):
    """The last event of a request. From the host, it cancels one that is still going."""

    error_number: int = 0
    reason: str = ""


@dataclass(eq=False, repr=False)
class Chunk(Event):
    """The next bytes of one of a run's streams."""

    data: bytes


class Data(Chunk, frame_type=FrameType.DATA):
    """Messages between the host and the program's process."""


class Files(Chunk, frame_type=FrameType.FILES):
    """Messages that hold files for the working folder, or from it."""


class Stdout(Chunk, frame_type=FrameType.STDOUT):
    pass


class Stderr(Chunk, frame_type=FrameType.STDERR):
    pass


def decode(frame: Frame) -> Event | None:
    """Return the event in a frame, or `None` if it makes no sense."""
    event_type = _EVENT_TYPES.get(frame.type)
    if event_type is None:
        return None
    if issubclass(event_type, Chunk):
        return event_type(frame.payload)
    is_repeated = event_type is Start or event_type is Started
    return (_parse_repeated if is_repeated else _parse)(frame.type, frame.payload)


def _parse(frame_type: int, payload: bytes) -> Event | None:
    checks = _checks(frame_type)
    try:
        check_bracket_depth(payload, _MAX_DEPTH)
        given = _from_json(payload.decode()).items()
        return _EVENT_TYPES[frame_type](**{k: v for k, v in given if k in checks and checks[k](v)})
    except (ValueError, AttributeError, TypeError):
        return None  # it is not JSON, or not an object, or it lacks a field that has no default


_parse_repeated = lru_cache(maxsize=4)(_parse)
"""For the events that repeat from run to run. Runs share the result, so none may change it."""


@cache
def _checks(frame_type: int) -> dict[str, Callable[[object], bool]]:
    event_type: Any = _EVENT_TYPES[frame_type]
    return {field.name: _check_for(str(field.type)) for field in fields(event_type)}


def _check_for(annotation: str) -> Callable[[object], bool]:
    is_valid = _IS_VALID[annotation.removesuffix(" | None").partition("[")[0]]
    if annotation.endswith(" | None"):
        return lambda value: value is None or is_valid(value)
    return is_valid
