"""Work that Python itself would not wait for. A run does not either, but it names it in a note."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from inspect import CORO_CREATED, getcoroutinestate
from itertools import islice
from queue import Queue
from types import CoroutineType
from typing import Any

from runner_source import kernel_files, processes
from runner_source.worker.interrupts import frames_from

_ITEMS_LOOKED_AT = 200


class AbandonedWork:
    def __init__(self) -> None:
        self._coroutines: dict[str, None] = {}
        self._has_forked = False
        os.register_at_fork(after_in_parent=self._on_fork)
        vars(warnings)["_warn_unawaited_coroutine"] = self._on_unawaited

    @property
    def may_exist(self) -> bool:
        return self._has_forked or bool(self._coroutines)

    def take_names(
        self, earlier: Collection[object], children: list[Any], variables: dict[str, object]
    ) -> list[str]:
        """`children` are those of `multiprocessing`, and `earlier` is not this step's."""
        for value in held_by(variables):
            if type(value) is CoroutineType and getcoroutinestate(value) == CORO_CREATED:
                self._coroutines[value.__qualname__] = None
        names = [f"the coroutine {name}(), which was never awaited" for name in self._coroutines]
        for thread in threading.enumerate():
            if thread.daemon and thread not in earlier:
                names += _names_for_daemon(thread)
        names += [
            f"the daemon process {child.name!r}"
            for child in children
            if child.daemon and child not in earlier and "PoolWorker" not in child.name
            if child.exitcode is None
        ]
        if self._has_forked and any(_forks(but={child.pid for child in children})):
            names.append("a child process")
        self._coroutines.clear()
        self._has_forked = False
        return names

    def _on_fork(self) -> None:
        self._has_forked = True

    def _on_unawaited(self, coroutine: CoroutineType[Any, Any, Any]) -> None:
        """Python calls this to give its warning, which many programs turn off."""
        self._coroutines[coroutine.__qualname__] = None
        message = f"coroutine '{coroutine.__qualname__}' was never awaited"
        warnings.warn(message, RuntimeWarning, stacklevel=2, source=coroutine)


def held_by(variables: dict[str, object]) -> Iterator[object]:
    """The first of a program's variables, and the first items of those that are lists."""
    for value in islice(variables.copy().values(), _ITEMS_LOOKED_AT):
        yield from value[:_ITEMS_LOOKED_AT] if type(value) is list else [value]


def _names_for_daemon(thread: threading.Thread) -> list[str]:
    """A library's own threads are left out, unless one is collecting the results of a pool."""
    target, arguments = vars(thread).get("_target"), vars(thread).get("_args", ())
    if getattr(target, "__name__", "") == "_handle_results":
        return ["the jobs of a multiprocessing pool"] if arguments and arguments[-1] else []
    module = sys.modules.get(getattr(target, "__module__", None) or type(thread).__module__)
    path = getattr(module, "__file__", None) or ""
    is_a_librarys = "-packages/" in path or "/multiprocessing/" in path
    return [] if is_a_librarys or _awaits_work(thread) else [f"the daemon thread {thread.name!r}"]


def _awaits_work(thread: threading.Thread) -> bool:
    frames = frames_from(sys._current_frames().get(thread.ident or 0))
    return any(frame.f_code is Queue.get.__code__ for frame in frames)


def _forks(but: set[int]) -> Iterator[int]:
    """The children that are still this program. The supervisor names those that became another."""
    own_command = kernel_files.read("/proc/self/cmdline")
    for pid in set(processes.children(os.getpid())) - but:
        with suppress(ChildProcessError):
            is_alive = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
            if is_alive and kernel_files.read(f"/proc/{pid}/cmdline") in (own_command, b""):
                yield pid
