"""Keeps a hostile source from harming the host while it is compiled.

The parser is C that holds the interpreter lock, and it recurses: some hundred kilobytes of `{a:`
overflow its stack, and recovering from one kilobyte of nonsense can take it seconds. So a source is
compiled here only if it is short and proves quick, and otherwise in a child process with limits of
its own.
"""

import contextlib
import gc
import json
import math
import os
import subprocess
import sys
import threading

from remote_runtime.languages.typescript.program import (
    Options,
    OutOfTimeError,
    Program,
    SourceError,
)
from remote_runtime.system.processes import has_crashed

IN_PROCESS_CHARS = 16 * 1024

_IN_PROCESS_SECONDS = 0.1
_AT_ONCE_CHARS = 1024
_AT_ONCE_SECONDS = 0.003
_MIB = 1024 * 1024
_DEFAULT_OPTIONS = Options()
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

# Threads that parse together finish no sooner, and crowd the event loop out of the interpreter.
_parse_lock = threading.Lock()


def _renew_parse_lock() -> None:
    global _parse_lock
    _parse_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_parse_lock)


class Cancellation:
    """Lets another thread end a compilation's child process."""

    def __init__(self) -> None:
        self._is_cancelled = False
        self._child: subprocess.Popen[bytes] | None = None

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._child is not None:
            self._child.kill()

    def _watch(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child
        if self._is_cancelled:
            child.kill()


def compile_program(
    source: str, options: Options = _DEFAULT_OPTIONS, cancellation: Cancellation | None = None
) -> Program:
    """Compile `source`, or raise `SourceError`. It blocks, and is safe from any thread."""
    if len(source) <= IN_PROCESS_CHARS:
        with _parse_lock, contextlib.suppress(OutOfTimeError):
            return _compile_here(source, options, _IN_PROCESS_SECONDS)
    return _compile_in_child(source, options, cancellation or Cancellation())


def compile_at_once(source: str, options: Options = _DEFAULT_OPTIONS) -> Program | None:
    """As `compile_program`, for an event loop: `None` if it would take over a few milliseconds."""
    if len(source) <= _AT_ONCE_CHARS and f"{__package__}.compiler" in sys.modules:
        with contextlib.suppress(OutOfTimeError):
            return _compile_here(source, options, _AT_ONCE_SECONDS)
    return None


def _cpu_seconds(source: str) -> float:
    return 2 + 20 * len(source) / _MIB


def _compile_here(source: str, options: Options, cpu_seconds: float) -> Program:
    from remote_runtime.languages.typescript.compiler import translate

    return translate(source, options, cpu_seconds)


def _compile_in_child(source: str, options: Options, cancellation: Cancellation) -> Program:
    command, pipe = [sys.executable, "-I", "-c", _CHILD, *map(str, sys.path)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as child:
        try:
            cancellation._watch(child)
            # The child's limit is on CPU time; this one allows for a busy host.
            seconds = 30 + 5 * _cpu_seconds(source)
            stdout, stderr = child.communicate(
                json.dumps([source, vars(options)]).encode(), seconds
            )
        except subprocess.TimeoutExpired:
            raise SourceError("The program takes too long to parse", 1) from None
        finally:
            child.kill()
    if has_crashed(child.returncode):
        raise SourceError("The program is too deeply nested or too complex to parse", 1)
    if child.returncode:
        reason = stderr.decode(errors="replace")[-2000:]
        raise RuntimeError(f"The TypeScript compiler's process failed: {reason}")
    reply = json.loads(stdout.splitlines()[-1])
    if "message" in reply:
        raise SourceError(reply["message"], reply["line"])
    return Program(
        reply["body"], tuple(reply["declared"]), tuple(reply["uncalled"]), reply["is_sloppy"]
    )


def serve() -> None:
    """Be the child: compile standard input to standard output."""
    source, options = json.load(sys.stdin)
    _limit_this_process(source)
    gc.disable()  # The tree lives to the end, so collecting would only cost time.
    reply: dict[str, object]
    try:
        reply = vars(_compile_here(source, Options(**options), _cpu_seconds(source)))
    except SourceError as error:
        reply = {"message": error.message, "line": error.line}
    except MemoryError:
        reply = {"message": "The program takes too much memory to parse", "line": 1}
    print("\n" + json.dumps(reply), flush=True)


def _limit_this_process(source: str) -> None:
    if sys.platform == "win32":  # It has no such limits, so only the parent's deadline holds.
        return
    import resource

    for kind, value in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, math.ceil(_cpu_seconds(source)) + 5),
        (resource.RLIMIT_AS, 512 * _MIB + 1024 * len(source)),
    ):
        # Refused where the limit is already lower, and for memory on macOS.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (value, value))
