"""Lets `multiprocessing` work where `/dev/shm` is the host's, and so is closed to the run.

Semaphores and shared memory are kept in files in the run's own folder instead. The interpreters
that the program starts load this file too: see `child_pythons`.
"""

from __future__ import annotations

import _multiprocessing  # type: ignore[import-not-found]
import os
from contextlib import suppress
from importlib import import_module
from typing import Any

from runner_source.worker.import_hooks import ImportHooks

_SEMAPHORE_BYTES = 128  # more than any C library's sem_t
_NativeSemLock: Any = _multiprocessing.SemLock


def _adapt_heap(heap: Any) -> None:
    """Turn `Value` and `Array` away from `/dev/shm`."""
    heap.Arena._dir_candidates = []


def _map_semaphore(path: str, kind: int, maximum: int, initial_value: int | None) -> Any:
    import ctypes
    import mmap

    with open(path, "r+b") as file:
        memory = mmap.mmap(file.fileno(), _SEMAPHORE_BYTES)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if initial_value is not None:
        ctypes.CDLL(None).sem_init(ctypes.c_void_p(address), 1, initial_value)
    lock = _NativeSemLock._rebuild(address, kind, maximum, None)
    # Never freed: that would call sem_close on a semaphore that sem_open did not make.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((lock, memory)))
    return lock


def install(folder: str) -> None:
    def path_of(name: str) -> str:
        return folder + name  # a semaphore's name starts with a slash

    class SemLock:
        """Not a subclass: Python 3.9 allocates those wrongly, which corrupts memory."""

        SEM_VALUE_MAX = _NativeSemLock.SEM_VALUE_MAX

        def __init__(self, kind: int, value: int, maximum: int, name: str, unlink: bool) -> None:
            with open(path_of(name), "xb") as file:
                file.write(bytes(_SEMAPHORE_BYTES))
            self._native = _map_semaphore(path_of(name), kind, maximum, value)
            self.name = None if unlink else name
            if unlink:
                os.unlink(path_of(name))

        @classmethod
        def _rebuild(cls, _: int, kind: int, maximum: int, name: str) -> SemLock:
            lock = cls.__new__(cls)
            lock._native, lock.name = _map_semaphore(path_of(name), kind, maximum, None), name
            return lock

        def __getattr__(self, name: str) -> Any:
            return getattr(object.__getattribute__(self, "_native"), name)

    vars(_multiprocessing).update(SemLock=SemLock, sem_unlink=lambda name: os.unlink(path_of(name)))
    ImportHooks().add("multiprocessing.heap", _adapt_heap)
    with suppress(ImportError):
        vars(import_module("_posixshmem")).update(
            shm_open=lambda name, flags, mode=0o777: os.open(path_of(name), flags, mode),
            shm_unlink=lambda name: os.unlink(path_of(name)),
        )
