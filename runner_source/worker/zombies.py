"""Reaps, between a session's steps, the processes that its last step left.

The supervisor kills them, but only this process can reap them. The program may still mean to wait
for one, and `subprocess` takes a child that it cannot find for one that succeeded. So each status
is kept, and `os.waitpid`, `os.wait` and `Popen.poll` hand it over as if the child were still there.
"""

from __future__ import annotations

import os
import signal
import subprocess
from _thread import RLock
from contextlib import suppress
from functools import wraps

from runner_source.worker import interrupts

_MAX_STATUSES = 4096


class Zombies:
    def __init__(self) -> None:
        self._statuses: dict[int, int] = {}
        self._waitpid = os.waitpid
        self._has_begun = self._is_between_steps = False
        self._reaping = RLock()

    def begin_step(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._answer_waits()  # now, because a thread may be inside a wait by the time we reap
            interrupts.handle(signal.SIGCONT, self._on_continued)
        self._on_continued()  # in case the program has taken the signal for itself
        self._is_between_steps = False

    def end_step(self) -> None:
        """Until the next step, being continued is the supervisor's cue to reap."""
        self._is_between_steps = True

    def _on_continued(self, *_: object) -> None:
        with self._reaping, suppress(ChildProcessError):
            while self._is_between_steps:
                pid, status = self._waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return
                self._statuses[pid] = status
                if len(self._statuses) > _MAX_STATUSES:
                    del self._statuses[next(iter(self._statuses))]

    def _answer_waits(self) -> None:
        real_waitpid, real_poll = os.waitpid, subprocess.Popen.poll

        @wraps(real_waitpid)
        def waitpid(pid: int, options: int, /) -> tuple[int, int]:
            try:
                found = real_waitpid(pid, options)
            except ChildProcessError:
                with self._reaping:
                    pid = next(iter(self._statuses), pid) if pid == -1 else pid
                    if pid not in self._statuses:
                        raise
                    return pid, self._statuses.pop(pid)
            self._statuses.pop(found[0], None)  # the id has been used again
            return found

        @wraps(os.wait)
        def wait() -> tuple[int, int]:
            return waitpid(-1, 0)

        @wraps(real_poll)
        def poll(child: subprocess.Popen[bytes]) -> int | None:
            if child.returncode is None and child.pid in self._statuses:
                with suppress(ChildProcessError):
                    pid, status = waitpid(child.pid, os.WNOHANG)
                    child.returncode = os.waitstatus_to_exitcode(status) if pid else None
            return real_poll(child)

        vars(os).update(waitpid=waitpid, wait=wait)
        subprocess.Popen.poll = poll  # type: ignore[method-assign, assignment]
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        """A fork has none of its parent's children."""
        self._statuses, self._reaping, self._is_between_steps = {}, RLock(), False
