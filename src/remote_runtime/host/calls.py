"""A run's calls to the host's functions: counted, bounded, made, answered and recorded."""

import asyncio
import contextvars
import functools
import inspect
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from remote_runtime.bindings import CallError, is_async
from remote_runtime.host import telemetry
from remote_runtime.host.arguments import means_keywords
from remote_runtime.host.codec import ReplyEncoder, in_slices
from remote_runtime.host.request import Request
from remote_runtime.host.streams import Writer
from remote_runtime.host.threads import HostThreads
from remote_runtime.limits import max_decoded_bytes
from remote_runtime.protocol.flow import WINDOW_BYTES, Lane
from remote_runtime.protocol.frames import FrameType
from remote_runtime.protocol.host_side import Call, too_many_items
from remote_runtime.protocol.large_values import PIECE_BYTES, LargeValue, is_quick_to_decode
from remote_runtime.protocol.messages import MessageKind, message_pieces
from remote_runtime.protocol.names import no_such_function
from remote_runtime.protocol.pieces import Body, Piece
from remote_runtime.protocol.values import (
    MalformedValueError,
    TooLargeError,
    UnserializableError,
    decode_value,
    encode_pieces,
    well_formed,
)
from remote_runtime.results import CallRecord
from remote_runtime.waiter import Waiter

Value = TypeVar("Value")

_ERROR_CHARS = 64 * 1024
_RECORDED_CHARS = 1000
_WAITING_OVERHEAD_BYTES = 128  # what a waiting call costs us besides its body
_CANCEL_SECONDS = 1
_BYTES_A_TURN = 4 * PIECE_BYTES
_FUNCTIONS_WORTH_SEARCHING = 50


@dataclass(slots=True)
class _Entry:
    name: str
    began: float = field(default_factory=time.monotonic)
    bound_name: str = ""
    """As much of `name` as the host chose, since a program could put anything in the rest."""
    is_on_a_thread: bool = False
    task: asyncio.Task[None] | None = None
    """Set while its function is being called."""
    record: CallRecord | None = None

    def settle(self, outcome: Any, error: str | None = None) -> CallRecord:
        if self.record is None:
            self.record = CallRecord(
                name=self.name,
                outcome=outcome,
                error=error and error[:_RECORDED_CHARS],
                seconds=time.monotonic() - self.began,
            )
        return self.record


class ThreadShare:
    """A run's share of its tenant's share of the host's threads."""

    def __init__(self, threads: HostThreads, tenant_share: asyncio.Semaphore, limit: int) -> None:
        self.threads = threads
        self._tenant_share = tenant_share
        self._own = asyncio.Semaphore(limit)

    async def run(self, entry: _Entry, function: Callable[[], Value]) -> Value:
        def call() -> Value:
            entry.is_on_a_thread = True
            return function()

        async with self._own:
            try:
                return await self.threads.run_within(self._tenant_share, call)
            finally:
                entry.is_on_a_thread = False


# Whatever a host function starts inherits this and may outlive the run, so it holds no run's data.
_call_in_progress: contextvars.ContextVar[tuple[ThreadShare, _Entry]] = contextvars.ContextVar(
    "call"
)


async def on_host_thread(function: Callable[[], Value]) -> Value:
    """From an async host function, run blocking work on its run's share of the host's threads."""
    if (current := _call_in_progress.get(None)) is None:
        return await asyncio.to_thread(function)
    threads, entry = current
    return await threads.run(entry, function)


class HostCalls:
    def __init__(self, request: Request, lane: Lane, threads: ThreadShare, writer: Writer) -> None:
        self._request = request
        self._writer = writer
        self._limits = request.limits
        self._lane = lane
        self._threads = threads
        self._encoder = ReplyEncoder(
            threads.threads, lane, strict=request.strict, max_bytes=request.limits.message_bytes
        )
        self._max_decoded_bytes = max_decoded_bytes(request.limits)
        self._decoded_bytes: dict[int, int] = {}  # for each large call in progress
        self._decoding: asyncio.Task[None] | None = None
        """The task that is decoding a large call. Later calls wait, which keeps them in order."""
        self._room = Waiter()
        self._context = contextvars.copy_context()
        self._entries: list[_Entry] = []
        self._waiting: deque[Call] = deque()
        self._waiting_bytes = 0
        self._withheld_bytes = 0
        self._in_progress: dict[int, int] = {}  # the bytes of each call's arguments
        self._in_progress_bytes = 0
        self._stopped = self._is_advance_due = False
        self._loop = asyncio.get_running_loop()

    def submit(self, call: Call) -> None:
        if not self._waiting and self._has_room():
            self._begin(call)
        else:
            self._waiting.append(call)
            self._waiting_bytes += _weight(call)

    def acknowledge(self, received_bytes: int) -> bool:
        """Give the sandbox credit to send more, unless too much already waits.

        Return false if it has gone on sending far beyond its credit.
        """
        self._withheld_bytes += received_bytes
        if self._waiting_bytes <= self._limits.message_bytes:
            self._lane.acknowledge(self._withheld_bytes)
            self._withheld_bytes = 0
        return self._withheld_bytes <= 8 * WINDOW_BYTES  # the window, and a run's last drain

    def stop(self) -> None:
        """Make no more calls, cancel those in progress, and drop any reply that still comes."""
        if not self._stopped:
            self._stopped = True
            self._waiting.clear()
            self._waiting_bytes = 0
            self.acknowledge(0)
            self._encoder.notify()
            for entry in self._entries:
                entry.settle("abandoned" if entry.is_on_a_thread else "cancelled")
            for task in self._tasks():
                task.cancel()

    async def close(self) -> list[CallRecord]:
        self.stop()
        # A function that will not be cancelled is not waited for.
        if tasks := self._tasks():
            await asyncio.wait(tasks, timeout=_CANCEL_SECONDS)
        return [entry.settle("cancelled") for entry in self._entries]

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [*filter(None, (self._decoding, *(entry.task for entry in self._entries)))]

    def _advance(self) -> None:
        self._is_advance_due = False
        enough_at = self._waiting_bytes - _BYTES_A_TURN
        while self._waiting and self._has_room():
            if self._waiting_bytes < enough_at:
                self._advance_soon()
                break
            call = self._waiting.popleft()
            self._waiting_bytes -= _weight(call)
            self._begin(call)
        self.acknowledge(0)

    def _advance_soon(self) -> None:
        if self._waiting and not self._is_advance_due:
            self._is_advance_due = True
            self._loop.call_soon(self._advance)

    def _has_room(self) -> bool:
        if self._decoding is not None:
            return False
        held_bytes = self._in_progress_bytes + self._lane.queued_bytes
        return not self._in_progress or (
            len(self._in_progress) < self._limits.parallel_calls
            and held_bytes <= self._limits.message_bytes
        )

    def _begin(self, call: Call) -> None:
        size = self._in_progress[call.id] = len(call.body or b"")
        self._in_progress_bytes += size
        if len(self._entries) >= self._limits.calls:
            # Not recorded, or the record would have no bound.
            problem = f"the program has used its budget of {self._limits.calls} host calls (calls)"
            self._reply(call.id, MessageKind.REPLY_ERROR, encode_pieces([problem, {}]))
            return
        entry = _Entry("?")
        self._entries.append(entry)
        if call.body is None:
            self._refuse(call.id, entry, self._too_large("arguments are"))
        elif is_quick_to_decode(call.body, self._max_decoded_bytes):
            try:
                content = decode_value(call.body, envelope=2)
            except MalformedValueError:
                content = None
            self._dispatch(call.id, entry, content)
        else:
            task = self._start_task(self._decode_large(call.id, call.body, entry))
            self._decoding = None if task.done() else task  # An eager task may be done already.

    async def _decode_large(self, call_id: int, body: Body, entry: _Entry) -> None:
        value, most_bytes = LargeValue(body, envelope=2), self._max_decoded_bytes
        try:
            cost = await in_slices(value.measure(most_bytes))
            await self._room.until(lambda: sum(self._decoded_bytes.values()) + cost <= most_bytes)
            self._decoded_bytes[call_id] = cost
            self._dispatch(call_id, entry, await in_slices(value.decode()))
        except MalformedValueError:
            self._dispatch(call_id, entry, None)
        except TooLargeError:
            self._refuse(call_id, entry, too_many_items("arguments have", most_bytes))
        finally:
            self._decoding = None
            self._advance_soon()

    def _dispatch(self, call_id: int, entry: _Entry, content: object) -> None:
        try:
            invoke = self._look_up(content, entry)
        except LookupError as error:
            self._refuse(call_id, entry, str(error))
        else:
            entry.task = self._start_task(self._make(call_id, entry, invoke))

    def _start_task(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self._loop.create_task(job, context=self._context.copy())

    def _look_up(self, content: object, entry: _Entry) -> Callable[[], object]:
        match content:
            case {
                "name": str(name),
                "member": str() | None as member,
                "args": list(args),
                "kwargs": dict(kwargs),
            }:
                entry.name = (name if member is None else f"{name}.{member}")[:_RECORDED_CHARS]
                table = self._request.bindings
                if (function := table.functions.get((name, member))) is None:
                    if member and name in table.defaults:
                        entry.bound_name = name
                        return functools.partial(table.defaults[name], member, *args, **kwargs)
                    raise LookupError(self._no_such_function(name[:200], (member or "")[:50]))
                entry.bound_name = entry.name
                if self._request.language == "typescript" and means_keywords(function, args):
                    args, kwargs = [], args[0]
                return functools.partial(function, *args, **kwargs)
        raise LookupError("the call is malformed")

    def _no_such_function(self, name: str, member: str) -> str:
        """The worker suggests names too, so a long search here would only serve a flood."""
        functions = self._request.bindings.functions
        if len(functions) > _FUNCTIONS_WORTH_SEARCHING:
            return f"{name} has no function {member!r}"
        return no_such_function(name, member, [m for n, m in functions if n == name and m])

    async def _make(self, call_id: int, entry: _Entry, invoke: Callable[[], object]) -> None:
        try:
            with telemetry.span("call", function=entry.bound_name) as span:
                await self._answer(call_id, entry, invoke)
                outcome = entry.settle("cancelled").outcome
                span.finish(ok=outcome == "ok", outcome=outcome)
        finally:
            entry.task = None  # The entry can outlive the run, whose data a cancelled task holds.

    async def _answer(self, call_id: int, entry: _Entry, invoke: Callable[[], object]) -> None:
        kind = MessageKind.REPLY
        _call_in_progress.set((self._threads, entry))
        try:
            value = invoke() if is_async(invoke) else await self._threads.run(entry, invoke)
            if inspect.isawaitable(value):
                kind, value = MessageKind.AWAITED_REPLY, await self._encoder.paced(value)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # SystemExit too: a tool's `sys.exit` must not end the host
            details = error.details if isinstance(error, CallError) else {}
            self._refuse(call_id, entry, _message_of(error), details)
            return
        try:
            body = await self._encoder.encode(value, f"{entry.name}()")
        except TooLargeError:
            self._refuse(call_id, entry, self._too_large("reply is"))
        except Exception as error:
            unexpected = not isinstance(error, UnserializableError)
            self._refuse(
                call_id, entry, f"the reply failed: {error!r}" if unexpected else str(error)
            )
        else:
            if len(self._in_progress) == 1:
                self._writer.send_at_once(functools.partial(self._reply, call_id, kind, body))
            else:  # Other replies may share the write.
                self._reply(call_id, kind, body)
            entry.settle("ok")

    def _refuse(self, call_id: int, entry: _Entry, problem: str, details: object = None) -> None:
        problem = well_formed(problem[:_ERROR_CHARS])
        entry.settle("error", problem)
        try:
            body = encode_pieces([problem, details or {}], max_bytes=16 * _ERROR_CHARS)
        except (TooLargeError, UnserializableError):
            body = encode_pieces([problem, {}])
        self._reply(call_id, MessageKind.REPLY_ERROR, body)

    def _reply(self, call_id: int, kind: MessageKind, body: list[Piece]) -> None:
        if not self._stopped:
            # The call counts as in progress until its reply has left, which bounds unread replies.
            on_sent = functools.partial(self._on_replied, call_id)
            message = message_pieces(kind, body, call_id)
            self._lane.send_pieces(FrameType.DATA, message, on_sent)

    def _on_replied(self, call_id: int) -> None:
        self._in_progress_bytes -= self._in_progress.pop(call_id)
        if self._decoded_bytes.pop(call_id, 0):
            self._room.notify()
        self._encoder.notify()
        self._advance_soon()

    def _too_large(self, subject: str) -> str:
        return f"the {subject} over the limit of {self._limits.message_bytes} bytes (message_bytes)"


def _weight(call: Call) -> int:
    return len(call.body or b"") + _WAITING_OVERHEAD_BYTES


def _message_of(error: BaseException) -> str:
    """What the program is told. The host's traceback stays on the host."""
    name = type(error).__name__
    try:
        message = str(error)
    except Exception:
        return name
    # These carry only a key or a status, which means nothing without the name.
    if message and isinstance(error, KeyError | SystemExit):
        return f"{name}: {message}"
    return message or name
