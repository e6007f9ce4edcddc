"""Flushes the files that a program has left open.

Python keeps no list of its file objects, so they are picked out of the garbage collector's.
That is slow in a large heap, so we remember those that we have found, and look for new ones
among the young objects. The whole heap is searched only after a step that allocated enough to
cause a collection, which may already have made a new file object old.
"""

from __future__ import annotations

import gc
import io
import os
import stat
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from fcntl import F_GETFL, fcntl
from typing import Any

from runner_source import linux

_WRITERS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_MAX_YOUNG_OBJECTS = 500


class OpenFiles:
    def __init__(self) -> None:
        self._writers: list[weakref.ref[Any]] = []
        self._promotions = _promotions()

    def flush(self) -> None:
        """Write out what is buffered in them, in the two streams, and in the C library."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # The program may have put anything there.
                stream.flush()
        linux.flush_c_streams()
        descriptors = _writable_descriptors()
        writers = self._find_writers(descriptors) if descriptors else []
        self._writers, self._promotions = list(map(weakref.ref, writers)), _promotions()
        for writer in writers:
            with suppress(Exception):
                writer.flush()

    def _find_writers(self, descriptors: set[int]) -> list[Any]:
        if _promotions() == self._promotions:
            objects = gc.get_objects(1) + gc.get_objects(0)
        else:
            objects = gc.get_objects()
        found = [reference() for reference in self._writers]
        found += [candidate for candidate in objects if type(candidate) in _WRITERS]
        if len(objects) > _MAX_YOUNG_OBJECTS:
            del objects
            gc.collect(1)  # The survivors become old, so later steps do not look at them again.
        return [writer for writer in dict.fromkeys(found) if _number_of(writer) in descriptors]


def _promotions() -> int:
    """How many collections have moved young objects to the oldest generation."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


def _number_of(writer: Any) -> object:
    with suppress(Exception):  # It may be closed, or wrap something that has no descriptor.
        return writer.fileno()
    return None


def _writable_descriptors() -> set[int]:
    """Find the files, and the copies of stdout and stderr. Any other pipe might block a flush."""
    numbers: Iterable[int]
    try:
        numbers = map(int, os.listdir("/dev/fd"))
    except OSError:
        numbers = range(1024)
    descriptors = set()
    for number in numbers:
        try:
            status = os.fstat(number)
            is_safe = stat.S_ISREG(status.st_mode) or (number > 2 and _is_output_pipe(status))
            if is_safe and fcntl(number, F_GETFL) & (os.O_WRONLY | os.O_RDWR):
                descriptors.add(number)
        except OSError:  # The listing's own descriptor, for one, is closed by now.
            continue
    return descriptors


def _is_output_pipe(status: os.stat_result) -> bool:
    is_pipe = stat.S_ISFIFO(status.st_mode)
    return is_pipe and any(os.path.samestat(status, os.fstat(stream)) for stream in (1, 2))
