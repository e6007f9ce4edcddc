"""The process above a session's Node interpreter, which adopts its orphans and reaps them.

Node can wait only for the children that it started itself, so an orphan that it adopted would be a
zombie for the rest of the session. To the fork server this process stands in for the interpreter.
"""

from __future__ import annotations

import os
import resource
import signal
from contextlib import suppress
from typing import NoReturn

from runner_source.worker import contract


def fork_beneath(descriptors: list[int], namespaces: list[int]) -> None:
    """Return in a new child. This process stays above it, unconfined, and exits as it does."""
    if interpreter := os.fork():
        *others, control = descriptors
        for descriptor in [*others, *namespaces]:
            os.close(descriptor)
        _exit_like(_reap_until_exit(interpreter, control))


def _reap_until_exit(interpreter: int, control: int) -> int:
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED | os.WCONTINUED)
        if pid != interpreter:
            continue
        if not (os.WIFSTOPPED(status) or os.WIFCONTINUED(status)):
            return os.waitstatus_to_exitcode(status)
        with suppress(OSError):
            os.write(control, contract.STOPPED_OR_CONTINUED)


def _exit_like(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)
