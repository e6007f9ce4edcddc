"""A TCP proxy between the SDK and the stand-in, which fails as a network does.

It runs on a thread of its own, so its methods can be called from anywhere, and each has taken
effect by the time it returns.
"""

import asyncio
import random
import socket
import struct
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Literal

Direction = Literal["both", "to_sandbox", "to_host"]

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Proxy:
    def __init__(self, target_port: int, notify: Callable[[], None]) -> None:
        self.resets = 0
        """How many times the connections have been reset. `StandIn.until` can wait on it."""
        self._target_port = target_port
        self._notify = notify
        self._ends: set[_End] = set()
        self._gaps: Iterator[int] | None = None
        self._bytes_until_reset = 0
        self._listener: asyncio.Server | None = None
        # This socket never listens. It keeps the port ours while connections are refused.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._reservation.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="e2b-proxy")
        self._thread.start()
        self.restore()

    def reset(self) -> None:
        """Reset every open connection now, those in a black hole included."""
        self._call(self._reset)

    def reset_at_random(self, seed: int, min_bytes: int, max_bytes: int) -> None:
        """Reset every connection each time a random number of bytes has passed, until `restore`.

        Both directions count. The bytes up to the limit are passed on, so that a reset usually
        falls inside a message.
        """
        chance = random.Random(seed)
        self._call(lambda: self._set_gaps(iter(lambda: chance.randint(min_bytes, max_bytes), None)))

    def black_hole(self, direction: Direction = "both") -> None:
        """Pass nothing more on the open connections, not even their end. New ones still work."""

        def silence() -> None:
            for end in self._ends:
                if direction in ("both", end.direction):
                    end.silence()

        self._call(silence)

    def refuse(self) -> None:
        """Reset every open connection, and refuse new ones until `restore`."""
        self._run(self._refuse())

    def restore(self) -> None:
        """Accept connections again, and stop resetting them at random."""
        self._run(self._restore())

    def close(self) -> None:
        self.refuse()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._reservation.close()

    def _run(self, coroutine: Coroutine) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _call(self, function: Callable[[], None]) -> None:
        async def call() -> None:
            function()
            await asyncio.sleep(0)  # A transport closes its socket on the loop's next turn.

        self._run(call())

    async def _restore(self) -> None:
        self._gaps = None
        if self._listener is None:
            self._listener = await self._loop.create_server(
                lambda: _End(self, "to_sandbox"), *self._reservation.getsockname(), reuse_port=True
            )

    async def _refuse(self) -> None:
        # A connection that is still being set up would escape the reset.
        while setting_up := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(setting_up)
        if self._listener is not None:
            self._listener.close()
            self._listener = None
        self._reset()
        await asyncio.sleep(0)

    def _set_gaps(self, gaps: Iterator[int]) -> None:
        self._gaps, self._bytes_until_reset = gaps, next(gaps)

    def _reset(self) -> None:
        for end in list(self._ends):
            end.reset()
        self.resets += 1
        self._notify()

    def _forward(self, data: bytes, receiver: asyncio.Transport) -> None:
        if self._gaps is None:
            receiver.write(data)
            return
        receiver.write(data[: self._bytes_until_reset])
        self._bytes_until_reset -= len(data)
        if self._bytes_until_reset <= 0:
            self._bytes_until_reset = next(self._gaps)
            self._reset()


class _End(asyncio.Protocol):
    """One socket of a proxied connection. What it receives travels in its `direction`."""

    transport: asyncio.Transport

    def __init__(self, proxy: Proxy, direction: Direction, peer: "_End | None" = None) -> None:
        self.direction = direction
        self._proxy = proxy
        self._peer = peer
        self._is_silent = False
        self._early = b""
        """What arrived before the other end was connected."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self._proxy._ends.add(self)
        if self._peer is None:
            self._dialling = asyncio.create_task(self._dial())

    def data_received(self, data: bytes) -> None:
        if self._peer is None:
            self._early += data
            self.transport.pause_reading()
        elif not self._peer.transport.is_closing():
            self._proxy._forward(data, self._peer.transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._proxy._ends.discard(self)
        if self._peer is not None and not self._is_silent:
            self._peer.transport.close()

    def pause_writing(self) -> None:
        self._peer.transport.pause_reading()

    def resume_writing(self) -> None:
        self._peer.resume_reading()

    def resume_reading(self) -> None:
        if not self._is_silent:
            self.transport.resume_reading()

    def silence(self) -> None:
        self._is_silent = True
        self.transport.pause_reading()

    def reset(self) -> None:
        with suppress(OSError):
            connection = self.transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.transport.abort()

    async def _dial(self) -> None:
        peer = _End(self._proxy, "to_host", self)
        try:
            await asyncio.get_running_loop().create_connection(
                lambda: peer, "127.0.0.1", self._proxy._target_port
            )
        except OSError:
            self.reset()
            return
        self._peer = peer
        if self.transport.is_closing():
            peer.reset()
        elif self._early and not self._is_silent:
            self.resume_reading()
            self.data_received(self._early)
