"""The HTTP proxy that programs are pointed at. It serves one request on each stream.

`CONNECT` opens a tunnel. A request for an `http://` URL is passed on, and its stream is then
closed, so that no client can send a request for one host down the connection to another.
"""

import asyncio
import os
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import h11

from remote_runtime.allow_list import split_authority
from remote_runtime.channel import Channel
from remote_runtime.host.network.dialer import RefusedError
from remote_runtime.protocol.frames import CHUNK_BYTES
from remote_runtime.splice import splice

Connect = Callable[[str, int], Awaitable[socket.socket]]
_Headers = list[tuple[bytes, bytes]]

_URL = re.compile(r"(?i:http|ws)://([^/?#]*)([^#]*)")
_FOR_THE_PROXY = {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection"}
_USAGE = "this proxy takes `CONNECT host:port`, or a request for an http:// URL"


class Destination(NamedTuple):
    host: str
    """As the program spelled it."""
    port: int
    authority: str
    path: str | None
    """`None` for a tunnel."""


def destination_of(request: h11.Request) -> Destination:
    """Raise `ValueError` if the request names no destination."""
    authority, path = request.target.decode("ascii"), None
    if request.method != b"CONNECT":
        if (url := _URL.fullmatch(authority)) is None:
            raise ValueError(_USAGE)
        authority, path = url[1].rpartition("@")[2], "/" + url[2].removeprefix("/")
    host, port = split_authority(authority)
    if port == "*" or (port is None and path is None) or not 0 < int(port or 80) < 2**16:
        raise ValueError(_USAGE)
    return Destination(host, int(port or 80), authority, path)


class _Side:
    """One of the two HTTP connections."""

    def __init__(
        self,
        role: type[h11.CLIENT] | type[h11.SERVER],
        read: Callable[[], Awaitable[bytes]],
        write: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self.http = h11.Connection(role)
        self.write = write
        self._read = read

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self._read())
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.write(data)

    async def pass_body_to(self, other: "_Side") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())


async def serve(channel: Channel, connect: Connect) -> None:
    async def write(data: bytes) -> None:
        if channel.done is not None:
            raise BrokenPipeError
        await channel.write(data)

    program = _Side(h11.SERVER, channel.read, write)
    try:
        if not isinstance(request := await program.receive(), h11.Request):
            return
        destination = destination_of(request)
        with await connect(destination.host, destination.port) as upstream:
            if destination.path is None:
                await program.send(h11.Response(status_code=200, headers=[], reason="Connected"))
            elif not await _pass_on(request, destination, program, channel, upstream):
                return
            await splice(upstream, channel, program.http.trailing_data[0])
    except RefusedError as error:
        await _fail(program, 403, "Refused By Sandbox Allow-List", str(error))
    except OSError as error:
        await _fail(program, 502, "Bad Gateway", f"it could not be reached: {reason_for(error)}")
    except (ValueError, h11.ProtocolError) as error:
        await _fail(program, 400, "Bad Request", str(error)[:200])


def reason_for(error: OSError) -> str:
    """Not the error's own text, which could name an address that the program must not learn."""
    if isinstance(error, socket.gaierror):
        return "its name could not be resolved"
    if isinstance(error, ConnectionRefusedError):  # for which Windows has no words
        return "Connection refused"
    return os.strerror(error.errno) if error.errno else "no answer came"


async def _pass_on(
    request: h11.Request,
    destination: Destination,
    program: _Side,
    channel: Channel,
    upstream: socket.socket,
) -> bool:
    """Return true if the two have agreed to change protocol, as for a WebSocket."""
    loop = asyncio.get_running_loop()
    server = _Side(
        h11.CLIENT,
        lambda: loop.sock_recv(upstream, CHUNK_BYTES),
        lambda data: loop.sock_sendall(upstream, data),
    )
    is_upgrade = any(name == b"upgrade" for name, _ in request.headers)
    headers = [
        # Another name here could reach another site at the same address.
        (b"Host", destination.authority.encode()),
        *_without(request.headers.raw_items(), b"host"),
        (b"Connection", b"upgrade" if is_upgrade else b"close"),
    ]
    await server.send(
        h11.Request(method=request.method, target=destination.path or "/", headers=headers)
    )

    has_uploaded = asyncio.Event()

    async def upload() -> None:
        """Send the body, then hang up when the program does: the response may be endless."""
        with suppress(h11.ProtocolError):
            try:
                with suppress(OSError):  # The server may have answered early.
                    await program.pass_body_to(server)
            finally:
                has_uploaded.set()
            await channel.wait_until_done()
        with suppress(OSError):
            upstream.shutdown(socket.SHUT_RDWR)

    uploading = loop.create_task(upload())
    try:
        while isinstance(response := await server.receive(), h11.InformationalResponse):
            if response.status_code == 101:
                await has_uploaded.wait()
            await program.send(response)
            if response.status_code == 101:
                await program.write(server.http.trailing_data[0])
                return True
        assert isinstance(response, h11.Response)  # h11 raises for anything else
        headers = [*_without(response.headers.raw_items()), (b"Connection", b"close")]
        status, reason = response.status_code, response.reason
        await program.send(h11.Response(status_code=status, reason=reason, headers=headers))
        await server.pass_body_to(program)
        return False
    except h11.RemoteProtocolError:
        raise ConnectionError from None
    finally:
        uploading.cancel()
        await asyncio.wait([uploading])


def _without(headers: _Headers, *also: bytes) -> _Headers:
    dropped = _FOR_THE_PROXY.union(also)
    if any(name.lower() == b"transfer-encoding" for name, _ in headers):
        dropped.add(b"content-length")  # or the next reader might find another end to the body
    return [(name, value) for name, value in headers if name.lower() not in dropped]


async def _fail(program: _Side, status: int, reason: str, text: str) -> None:
    """If a response has begun, the program can only see it cut short."""
    body = f"{text}\n".encode()
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body)))]
    with suppress(h11.LocalProtocolError, BrokenPipeError):
        response = h11.Response(
            status_code=status, reason=reason, headers=[*headers, ("Connection", "close")]
        )
        for event in (response, h11.Data(body), h11.EndOfMessage()):
            await program.send(event)
