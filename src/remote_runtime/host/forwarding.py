"""The host's end of `Session.forward`: a loopback listener that gives each connection a channel."""

import asyncio
import errno
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, suppress

from remote_runtime.channel import Channel
from remote_runtime.protocol import events
from remote_runtime.protocol.frames import CHUNK_BYTES

_Connect = Callable[[], AbstractContextManager[Channel]]


@asynccontextmanager
async def forward_connections(connect: _Connect) -> AsyncIterator[tuple[str, int]]:
    """Yield the listener's address. Leaving the block ends every connection."""
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_relay(connect, reader, writer))
        connections.add(task)
        task.add_done_callback(connections.discard)
        task.add_done_callback(lambda _: writer.transport.abort() if task.cancelled() else None)

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


async def _relay(
    connect: _Connect, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Carry one connection. If nothing listens on the sandbox's port, it is closed at once."""

    async def send(channel: Channel) -> None:
        try:
            while channel.done is None and (data := await reader.read(CHUNK_BYTES)):
                await channel.write(data)
            channel.end_writing()
        except OSError:
            channel.receive(events.Done(errno.ECONNRESET))

    try:
        with suppress(OSError), connect() as channel:
            sending = asyncio.create_task(send(channel))
            try:
                while data := await channel.read():
                    writer.write(data)
                    await writer.drain()
                writer.write_eof()
                await channel.wait_until_done()
            finally:
                sending.cancel()
    finally:
        writer.close()
