"""The connections of one run, or of a session whose work goes on in the background."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from remote_runtime.allow_list import canonical
from remote_runtime.channel import Channel
from remote_runtime.host.attempt import Attempt
from remote_runtime.host.connection import Connection, StreamOwner
from remote_runtime.host.network import proxy
from remote_runtime.host.network.dialer import Dialer, RefusedError
from remote_runtime.host.session import SessionState
from remote_runtime.protocol import events
from remote_runtime.results import ConnectionRecord
from remote_runtime.splice import splice

# The runner keeps to `MAX_STREAMS` for each interpreter, and may count one as over before we do.
_MAX_STREAMS = 4 * events.MAX_STREAMS
_LINGER_SECONDS = 30  # for a server to take what a program sent before it closed its socket
_MAX_RECORDS = 1000
_MAX_NOTES = 5
_PATTERNS_SHOWN = 10
_MAX_HOST_CHARS = 255


class Egress:
    def __init__(self, dialer: Dialer, connection: Connection, owner: StreamOwner) -> None:
        self._dialer = dialer
        self._connection = connection
        self._owner = owner
        self._streams: dict[asyncio.Task[None], Channel] = {}
        self._records: list[ConnectionRecord] = []
        self._unrecorded = 0
        self._notes: dict[str, None] = {}
        connection.stream_acceptors[owner] = self._accept_stream
        connection.lost.add_done_callback(self._cancel_streams)

    def take_records(self) -> tuple[list[ConnectionRecord], list[str]]:
        """Return the connections since this was last called, and notes on them."""
        records, notes = self._records, list(self._notes)
        if notes:
            shown = ", ".join(self._dialer.patterns[:_PATTERNS_SHOWN])
            more = ", and others" * (len(self._dialer.patterns) > _PATTERNS_SHOWN)
            notes[-1] += f" Trying again will not help. Only these can be reached: {shown}{more}."
        if self._unrecorded:
            notes.append(f"{self._unrecorded} more connections are left out of `connections`.")
        self._records, self._unrecorded, self._notes = [], 0, {}
        return records, notes

    async def flush(self) -> None:
        """Give servers a moment to take the last of what programs have sent them."""
        if closed := [task for task, channel in self._streams.items() if channel.done is not None]:
            await asyncio.wait(closed, timeout=events.FLUSH_SECONDS)

    def close(self) -> set[asyncio.Task[None]]:
        """Take no more streams, and cut those that there are. Return them, to be waited for."""
        self._connection.stream_acceptors.pop(self._owner, None)
        self._connection.lost.remove_done_callback(self._cancel_streams)
        self._cancel_streams(None)
        return set(self._streams)

    def _cancel_streams(self, _: object) -> None:
        for stream in self._streams:
            stream.cancel()

    def _accept_stream(self, stream_id: int, request: events.Connect) -> bool:
        if len(self._streams) >= _MAX_STREAMS or not 0 <= request.port < 2**16:
            return False
        connection = self._connection
        deadline: asyncio.TimerHandle | None = None

        def receive(event: events.Event) -> None:
            nonlocal deadline
            channel.receive(event)
            if channel.done is not None and deadline is None:
                seconds = 0 if channel.done.error_number else _LINGER_SECONDS
                deadline = task.get_loop().call_later(seconds, task.cancel)

        def end(task: asyncio.Task[None]) -> None:
            if deadline is not None:
                deadline.cancel()
            del self._streams[task]
            connection.close_lane(channel.lane)
            error = None if task.cancelled() else task.exception()
            connection.send(events.Done(getattr(error, "errno", None) or errno.EPIPE), stream_id)

        channel = Channel(connection.open_lane(receive, stream_id))
        task = asyncio.create_task(self._serve(channel, request))
        self._streams[task] = channel
        task.add_done_callback(end)
        return True

    async def _serve(self, channel: Channel, request: events.Connect) -> None:
        if request.address is None:
            await proxy.serve(channel, self._connect)
        else:
            try:
                upstream = await self._connect(request.address, request.port)
            except RefusedError:
                raise PermissionError(errno.EACCES, "refused") from None
            with upstream:
                await channel.write(events.CONNECTED)
                await splice(upstream, channel)
        await channel.drain()

    async def _connect(self, spelled: str, port: int) -> socket.socket:
        host = canonical(spelled)
        shown = host or ascii(spelled[:_MAX_HOST_CHARS])[1:-1][:_MAX_HOST_CHARS]
        is_listed = host is not None and self._dialer.allow_list.allows(host, port)
        records, place = self._records, len(self._records)
        if place < _MAX_RECORDS:
            records.append(ConnectionRecord(host=shown, port=port, allowed=is_listed))
        else:
            self._unrecorded += 1
        try:
            if host is None:
                raise RefusedError("that is not a plain name or address")
            return await self._dialer.connect(host, port)
        except RefusedError as error:
            with suppress(IndexError):
                records[place] = ConnectionRecord(host=shown, port=port, allowed=False)
            authority = f"[{shown}]:{port}" if host and ":" in host else f"{shown}:{port}"
            refusal = f"A connection to {authority} was refused: {error}."
            if len(self._notes) < _MAX_NOTES:
                self._notes[refusal] = None
            raise RefusedError(refusal) from None


@asynccontextmanager
async def serving(
    dialer: Dialer, connection: Connection, attempt: Attempt, session: SessionState | None
) -> AsyncIterator[None]:
    """Serve an attempt's connections, and record them in its outcome.

    In a session with background work they outlast the step, and the next step reports them.
    """
    owner = StreamOwner.of(session.id if session else None, attempt.run_id)
    egress = (session and session.egress) or Egress(dialer, connection, owner)
    is_background = session is not None and session.first.background
    try:
        yield
        if not is_background:
            await egress.flush()
    finally:
        if session is not None and is_background and session.has_files:
            session.egress = egress
        elif streams := egress.close():
            await asyncio.wait(streams)
        attempt.connection_records, notes = egress.take_records()
        for note in notes:
            attempt.outcome.notes.add(note)
