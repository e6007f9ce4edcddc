"""Turns one run's large values into bytes and back, a little at a time.

A run does one such job at once, so however many values it sends, it takes only a short slice of
each turn of the event loop.
"""

import asyncio
import time
from collections.abc import Callable, Sized
from json import JSONEncoder
from typing import Any

from remote_runtime.host.threads import HostThreads
from remote_runtime.protocol.large_values import Result, Steps
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.values import Encoder, encode_pieces, encode_with

_FEW_ITEMS = 300
_ITEMS_A_TURN = 20_000
_ITEMS_BETWEEN_PAUSES = 1000
_ITEMS_IN_ONE_CALL = 100_000

_python_json = JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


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


def count_items(value: object, most: int) -> int:
    """Roughly how much work encoding a value is. Counting stops once it is over `most`."""
    count, unvisited = 1, [value]
    while unvisited and count <= most:
        item = unvisited.pop()
        if isinstance(item, str | bytes | bytearray):
            count += len(item) // 10_000
        elif isinstance(item, list | tuple | dict):
            count += len(item)
            if count <= most:
                unvisited += item.values() if isinstance(item, dict) else item
        elif isinstance(item, Sized) and getattr(item, "shape", True):  # a 0-d array has no length
            count += 10 * len(item)
    return count


class PausingEncoder(Encoder):
    """For a thread. It calls `pause` often, and makes no long call that keeps the lock."""

    def __init__(self, strict: bool, max_bytes: float, pause: Callable[[], None]) -> None:
        super().__init__(strict, max_bytes)
        self._pause = pause
        self._items = 0

    def flatten(self, value: Any, depth: int) -> object:
        self._count()
        return super().flatten(value, depth)

    def document_of(self, flat: object) -> bytes:
        if self._items <= _ITEMS_IN_ONE_CALL:
            return super().document_of(flat)
        document = bytearray()
        for text in _python_json.iterencode(flat):  # unlike the C encoder, it can be paused
            self._count()
            document += text.encode()
        return bytes(document)

    def _count(self) -> None:
        self._items += 1
        if self._items % _ITEMS_BETWEEN_PAUSES == 0:
            self._pause()
