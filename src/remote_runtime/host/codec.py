"""Turns one run's large values into bytes and back, a little at a time.

A run does one such job at once, so however many values it sends, it takes only a short slice of
each turn of the event loop.
"""

import asyncio
import time
from typing import Any

from remote_runtime.host.threads import HostThreads
from remote_runtime.protocol.large_values import (
    PausingEncoder,
    Result,
    Steps,
    count_items,
)
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.values import encode_pieces, encode_with

_FEW_ITEMS = 300
_ITEMS_A_TURN = 20_000


async def in_slices(steps: Steps[Result]) -> Result:
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            result: Result = finished.value
            return result
        await asyncio.sleep(0)


class ReplyEncoder:
    def __init__(self, threads: HostThreads, *, strict: bool, max_bytes: int) -> None:
        self._threads = threads
        self._strict = strict
        self._max_bytes = max_bytes
        self._turn = asyncio.Lock()

    async def encode(self, value: Any, name: str) -> list[Piece]:
        if count_items(value, _FEW_ITEMS) <= _FEW_ITEMS:
            return encode_pieces(value, name=name, strict=self._strict, max_bytes=self._max_bytes)
        async with self._turn:
            if count_items(value, _ITEMS_A_TURN) > _ITEMS_A_TURN:
                return await self._encode_on_a_thread(value, name)
            body = encode_pieces(value, name=name, strict=self._strict, max_bytes=self._max_bytes)
            await asyncio.sleep(0)  # before the run's next reply has its turn
            return body

    async def _encode_on_a_thread(self, value: Any, name: str) -> list[Piece]:
        is_wanted = True

        def pause() -> None:
            if not is_wanted:
                raise asyncio.CancelledError
            time.sleep(0)  # which lets the event loop have the interpreter's lock at once

        encoder = PausingEncoder(self._strict, self._max_bytes, pause)
        try:
            return await self._threads.run(lambda: encode_with(encoder, value, name=name))
        finally:
            is_wanted = False
