"""What an exiting interpreter would do for a program."""

from __future__ import annotations

import atexit
import gc
import sys
import threading
from contextlib import suppress
from types import ModuleType
from typing import Any


def call_except_hook(error: BaseException | None) -> None:
    """Only a hook of the program's own. The traceback is in the result, and is not printed."""
    is_uncaught = error is not None and not isinstance(error, SystemExit)
    if error is not None and is_uncaught and sys.excepthook is not sys.__excepthook__:
        with suppress(BaseException):
            sys.excepthook(type(error), error, error.__traceback__)


def join_threads() -> None:
    """This also shuts executors down, and tells other threads that the main one has ended."""
    vars(threading)["_shutdown"]()


def run_exit_functions(*, joins_children: bool) -> None:
    if not joins_children and (helpers := sys.modules.get("multiprocessing.util")):
        atexit.unregister(helpers._exit_function)
    atexit._run_exitfuncs()


def finalize_objects(namespace: dict[str, Any]) -> None:
    """Let go of a script's objects, last first, which completes an archive that it left open.

    The collector alone could close a file before the buffer above it. Functions, classes and
    modules stay for the sake of finalizers, and all stays if another thread may still use it.
    """
    if threading.active_count() == 1:
        for name in reversed(list(namespace)):
            is_code = callable(namespace.get(name)) or isinstance(namespace.get(name), ModuleType)
            if not (is_code or name.startswith("__")):
                namespace.pop(name, None)
        gc.collect()
