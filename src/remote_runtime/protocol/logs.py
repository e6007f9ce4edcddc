"""A run's output, held in memory in proportion to its bytes."""

from collections import deque
from typing import Literal, NamedTuple

Stream = Literal["stdout", "stderr"]

_EXACT_ENTRIES = 5000
_COARSE_ENTRY_BYTES = 4096


class Log(NamedTuple):
    stream: Stream
    text: str


class LogBuffer:
    """Neighbouring entries are never of the same stream.

    A program can change streams at every byte, and an entry costs hundreds of bytes. So past
    `_EXACT_ENTRIES`, each stream keeps its own order but the two are interleaved more coarsely.
    """

    def __init__(self) -> None:
        self._entries: deque[tuple[Stream, bytearray]] = deque()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, stream: Stream, data: bytes) -> None:
        entries = self._entries
        if entries and entries[-1][0] == stream:
            entries[-1][1].extend(data)
        elif len(entries) >= _EXACT_ENTRIES and len(entries[-2][1]) < _COARSE_ENTRY_BYTES:
            entries[-2][1].extend(data)
        else:
            entries.append((stream, bytearray(data)))

    def take_oldest(self) -> Log:
        stream, data = self._entries.popleft()
        return Log(stream, data.decode())

    def entries(self) -> list[Log]:
        return [Log(stream, data.decode()) for stream, data in self._entries]
