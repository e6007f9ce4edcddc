"""Lets `multiprocessing` work where `/dev/shm` is the host's, and so is closed to the run.

Semaphores are kept in files in the run's own folder instead. This file is also installed as
`sitecustomize`, to reach the interpreters that the program starts, so it stands alone.
"""

from __future__ import annotations

import _multiprocessing  # type: ignore[import-not-found]
import os
from typing import Any

_SEMAPHORE_BYTES = 128  # more than any C library's sem_t
_NativeSemLock: Any = _multiprocessing.SemLock


def install(folder: str) -> None:
    def path_of(name: str) -> str:
        return folder + name  # a semaphore's name starts with a slash

    class SemLock(_NativeSemLock):  # type: ignore[misc]
        name: str | None = None

        def __new__(cls, kind: int, value: int, maximum: int, name: str, unlink: bool) -> Any:
            with open(path_of(name), "xb") as file:
                file.write(bytes(_SEMAPHORE_BYTES))
            lock = cls._rebuild(0, kind, maximum, name, value)
            if unlink:
                os.unlink(path_of(name))
                lock.name = None
            return lock

        @classmethod
        def _rebuild(cls, _: int, kind: int, maximum: int, name: str, value: int = -1) -> Any:
            import ctypes
            import mmap

            with open(path_of(name), "r+b") as file:
                memory = mmap.mmap(file.fileno(), _SEMAPHORE_BYTES)
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            if value >= 0:
                ctypes.CDLL(None).sem_init(ctypes.c_void_p(address), 1, value)
            lock = super()._rebuild(address, kind, maximum, None)
            lock.name, lock.memory = name, memory
            # Never freed: that would call sem_close on a semaphore that sem_open did not make.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(lock))
            return lock

    vars(_multiprocessing).update(SemLock=SemLock, sem_unlink=lambda name: os.unlink(path_of(name)))


if __name__ == "sitecustomize":
    install(os.path.dirname(__file__))
