"""Turns one run's large values into bytes and back, without holding up the event loop."""

import asyncio
import dataclasses
import time
import types
from collections.abc import Awaitable, Callable, Generator, Sized
from json import JSONEncoder
from typing import Any

from remote_runtime.host.threads import HostThreads
from remote_runtime.protocol.flow import Lane
from remote_runtime.protocol.large_values import Result, Steps
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.values import Encoder, encode_with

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
    """Encodes a run's replies, and paces its host functions so that it can keep up with them.

    A reply must be encoded as it was returned, before another call can change it, so it cannot wait
    for its turn. The functions wait instead. None of them goes on while a large reply is being
    encoded, or while over `max_bytes` of replies wait to be sent.
    """

    def __init__(self, threads: HostThreads, lane: Lane, *, strict: bool, max_bytes: int) -> None:
        self._threads = threads
        self._lane = lane
        self._strict = strict
        self._max_bytes = max_bytes
        self._is_encoding = False
        self._changed = asyncio.Event()
        self._line = asyncio.Lock()  # so that functions go on in the order in which they waited
        self._waiting = 0

    def notify(self) -> None:
        """Call when replies have left the lane."""
        self._changed.set()

    async def _wait_until_free(self) -> None:
        self._waiting += 1
        try:
            async with self._line:
                while self._is_busy():
                    self._changed.clear()
                    await self._changed.wait()
        finally:
            self._waiting -= 1

    @types.coroutine
    def paced(self, awaitable: Awaitable[Result]) -> Generator[Any, Any, Result]:
        """Await a function's result, resuming it only when a reply could be encoded at once."""
        steps = awaitable if type(awaitable) is types.CoroutineType else _as_coroutine(awaitable)
        error: BaseException | None = None
        while True:
            try:
                if error is None and (self._waiting or self._is_busy()):
                    yield from self._wait_until_free().__await__()
            except asyncio.CancelledError as cancellation:
                error = cancellation
            try:
                awaited = steps.send(None) if error is None else steps.throw(error)
            except StopIteration as finished:
                result: Result = finished.value
                return result
            try:
                error = None
                yield awaited
            except BaseException as thrown:
                error = thrown

    async def encode(self, value: Any, name: str) -> list[Piece]:
        if self._is_busy():  # only after a function that ran on a thread
            await self._wait_until_free()
        items = count_items(value, _ITEMS_A_TURN)
        if items <= _FEW_ITEMS:
            return encode_with(Encoder(self._strict, self._max_bytes), value, name=name)
        self._is_encoding = True
        try:
            if items <= _ITEMS_A_TURN:
                return encode_with(Encoder(self._strict, self._max_bytes), value, name=name)
            return await self._encode_on_a_thread(value, name)
        finally:
            asyncio.get_running_loop().call_soon(self._end_encoding)  # after others' turns

    def _is_busy(self) -> bool:
        return self._is_encoding or self._lane.queued_bytes > self._max_bytes

    def _end_encoding(self) -> None:
        self._is_encoding = False
        self.notify()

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


async def _as_coroutine(awaitable: Awaitable[Result]) -> Result:
    return await awaitable


def count_items(value: object, most: int) -> int:
    """Roughly how much work encoding a value is. Counting stops once it is over `most`."""
    count, unvisited = 1, [value]
    while unvisited and count <= most:
        item = unvisited.pop()
        if item is None or isinstance(item, (int, float)):
            continue
        if isinstance(item, (str, bytes, bytearray)):
            is_sent_as_it_is = not isinstance(item, str) or item.isascii()
            count += len(item) // (10_000 if is_sent_as_it_is else 200)
        elif isinstance(item, (list, tuple, set, frozenset, dict)):
            count += len(item)
            if count <= most:
                unvisited += item.values() if isinstance(item, dict) else item
        elif dataclasses.is_dataclass(item):
            unvisited.append([getattr(item, f.name, None) for f in dataclasses.fields(item)])
        elif hasattr(type(item), "__fields_set__"):  # a pydantic model
            unvisited.append(vars(item))
        elif isinstance(size := getattr(item, "size", None), int):  # an array or a data frame
            count += size
        elif isinstance(item, Sized):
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
