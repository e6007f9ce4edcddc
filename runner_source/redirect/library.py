"""Loading the library into the runner, and turning it on in a worker."""

from __future__ import annotations

import os
import sys
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from runner_source import linux
from runner_source.confinement import mounts

_NAME = "redirect.so"
_TURN_ON_FUNCTION = "tmp_redirect_read_variables"
_MAX_VARIABLE_BYTES = 100_000


def path_in(sandbox_folder: str) -> str:
    return f"{sandbox_folder}/{_NAME}"


def restart_with_it_if_needed(sandbox_folder: str) -> None:
    """Call before anything is read from the host. It returns only if the runner is to go on.

    A library can stand in front of the C library only from a process's start, and Python workers
    are forked from this one. Where a run can have its own mounts, this costs one fork.
    """
    shared = path_in(sandbox_folder)
    own = f"{shared}.{os.getpid()}"
    first, _, others = os.environ.get("LD_PRELOAD", "").partition(" ")
    if first == own:
        # Without Landlock a run could write to the file, and so to the code that is running here.
        os.unlink(own)
        os.environ["LD_PRELOAD"] = others
        if not others:
            del os.environ["LD_PRELOAD"]
    # The loader splits its list at spaces and colons, and they cannot be escaped.
    elif sys.platform == "linux" and not {" ", ":"} & set(own) and not mounts.are_allowed():
        with suppress(ImportError, KeyError, OSError):  # The runner then goes on without it.
            _restart(own, shared)


def is_loaded() -> bool:
    return linux.has_function(_TURN_ON_FUNCTION)


def exceptions_for(paths: Iterable[str]) -> str | None:
    """The names in /tmp that must stay the real ones, for these paths to be found.

    Return `None` if there are too many to pass to a program.
    """
    spellings = {spelling for path in paths for spelling in (path, os.path.realpath(path))}
    names = {
        path.removeprefix(f"{folder}/").partition("/")[0]
        for path in spellings
        for folder in mounts.OWN_FOLDERS
        if path.startswith(f"{folder}/")
    }
    text = "/".join(["", *sorted(names), ""])
    return text if len(os.fsencode(text)) <= _MAX_VARIABLE_BYTES else None


def turn_on(sandbox_folder: str, run_folder: str, exceptions: str) -> None:
    """For this worker, and for each process that inherits its variables."""
    preloaded = [path_in(sandbox_folder), os.environ.get("LD_PRELOAD", "")]
    os.environ["LD_PRELOAD"] = " ".join(filter(None, preloaded))
    os.environ.update(TMP_REDIRECT_TO=run_folder, TMP_REDIRECT_EXCEPT=exceptions)
    # A program built with AddressSanitizer would refuse to start behind a preloaded library.
    os.environ.setdefault("ASAN_OPTIONS", "verify_asan_link_order=0")
    linux.call(_TURN_ON_FUNCTION)


def variables() -> dict[str, str]:
    """Those that a process must be started with. It is too late to set them once it runs."""
    names = ("LD_PRELOAD", "TMP_REDIRECT_TO", "TMP_REDIRECT_EXCEPT")
    is_on = all(name in os.environ for name in names)
    return {name: os.environ[name] for name in names} if is_on else {}


def _restart(own: str, shared: str) -> None:
    """The runner loads its `own` copy, and the processes that programs start a `shared` one."""
    import ctypes
    import zlib

    loader: Any = globals()["__loader__"]
    packed = loader.read_folder("runner_source/redirect/")[f"{os.uname().machine}.so"]
    for path in (shared, own):
        # By a name of our own first, since after a cut a second runner may be doing the same.
        with open(own, "wb") as file:
            file.write(zlib.decompress(b64decode(packed)))
        os.replace(own, path)
    ctypes.CDLL(own)  # If it cannot be loaded here, it must not be forced on every program.
    with open("/proc/self/cmdline", "rb") as file:
        arguments = file.read().split(b"\0")[1:-1]
    preloaded = f"{own} {os.environ.get('LD_PRELOAD', '')}"
    python = os.fsencode(sys.executable)
    os.execve(python, [python, *arguments], {**os.environ, "LD_PRELOAD": preloaded})
