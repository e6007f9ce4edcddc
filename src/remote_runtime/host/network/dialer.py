"""Decides on a name, resolves it once, and connects to the very address that was checked."""

import asyncio
import errno
import socket
from collections.abc import Sequence

from remote_runtime.allow_list import AllowList, as_address
from remote_runtime.host.threads import HostThreads

_LOOKUPS_AT_ONCE = 64
_RESOLVE_SECONDS = 30
_DIAL_SECONDS = 10
_ADDRESSES_TRIED = 4


class RefusedError(Exception):
    """The allow-list does not permit a connection. The message says why."""


class Dialer:
    def __init__(self, patterns: Sequence[str], threads: HostThreads) -> None:
        self.patterns = patterns
        self.allow_list = AllowList(patterns)
        self._threads = threads
        self._lookups = asyncio.Semaphore(_LOOKUPS_AT_ONCE)

    async def connect(self, host: str, port: int) -> socket.socket:
        """`host` is canonical. Raise `RefusedError`, or `OSError` if it cannot be reached."""
        # Before any lookup, since a lookup could leak data to whoever serves the name's domain.
        if not self.allow_list.allows(host, port):
            raise RefusedError("it is not on the network allow-list")
        addresses = [host] if as_address(host) else await self._resolve(host, port)
        *others, last = addresses[:_ADDRESSES_TRIED]
        for address in others:
            try:
                return await dial(address, port)
            except OSError:
                continue
        return await dial(last, port)

    async def _resolve(self, name: str, port: int) -> list[str]:
        async with asyncio.timeout(_RESOLVE_SECONDS):
            answers = await self._threads.run_within(self._lookups, lambda: resolve(name, port))
        if allowed := [each for each in answers if self.allow_list.allows_answer(each, port)]:
            return allowed
        raise RefusedError("its name leads to a private address that is not on the allow-list")


def resolve(name: str, port: int) -> list[str]:
    answers = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(answer[4][0]) for answer in answers))


async def dial(address: str, port: int) -> socket.socket:
    connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with asyncio.timeout(_DIAL_SECONDS):
            await asyncio.get_running_loop().sock_connect(connection, (address, port))
    except BaseException as error:
        connection.close()
        if isinstance(error, TimeoutError):
            raise TimeoutError(errno.ETIMEDOUT, f"no answer came in {_DIAL_SECONDS} s") from None
        if isinstance(error, ConnectionRefusedError) and error.errno != errno.ECONNREFUSED:
            # Windows gives the right class, with a number that a sandbox would not understand.
            raise ConnectionRefusedError(errno.ECONNREFUSED, error.strerror) from None
        raise
    return connection
