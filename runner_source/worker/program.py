"""Runs a program as `__main__`, and turns the way that it ended into one message."""

from __future__ import annotations

import asyncio
import atexit
import builtins
import os
import sys
from contextlib import suppress
from inspect import CO_COROUTINE
from types import ModuleType
from typing import Any, NamedTuple

from remote_runtime.protocol.messages import MessageKind
from remote_runtime.protocol.values import (
    TooLargeError,
    UncarryableError,
    UnsupportedTypeError,
    encode_value,
)
from runner_source import linux
from runner_source.worker import tracebacks
from runner_source.worker.compiler import RETURNED, Compiled, compile_program
from runner_source.worker.link import Link

_Report = tuple[MessageKind, bytes]


class _Outcome(NamedTuple):
    value: object = None
    is_last_expression: bool = False
    error: BaseException | None = None


def run(request: dict[str, Any], names: dict[str, object], path: str, link: Link) -> None:
    main = ModuleType("__main__")
    vars(main).update(names, __file__=path, __builtins__=builtins)
    sys.modules["__main__"] = main
    sys.argv = [path]
    recursion_limit = sys.getrecursionlimit()
    outcome = _execute(request["code"], path, vars(main))
    sys.setrecursionlimit(max(recursion_limit, sys.getrecursionlimit()))
    if link.is_inherited:
        _exit_forked_child(outcome.error)
    try:
        report = _report(outcome, request["strict"], request["limits"]["output_bytes"])
    except MemoryError:
        report = _failure(limit="memory_bytes")
    _finish_output()
    link.send(*report)


def _execute(source: str, path: str, namespace: dict[str, Any]) -> _Outcome:
    try:
        program = compile_program(source, path)
    except Exception as error:
        return _Outcome(error=error.with_traceback(None))
    steps = _steps(program, namespace)
    if any(code and code.co_flags & CO_COROUTINE for code in program[:2]):
        # Not `asyncio.run`, which would wait for the tasks and threads that are left over.
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        try:
            return loop.run_until_complete(steps)
        except BaseException as error:  # `sys.exit` in a task, for one
            return _Outcome(error=error)
    try:
        steps.send(None)  # no event loop, so that the program can start its own
    except StopIteration as finished:
        outcome: _Outcome = finished.value
    return outcome


async def _steps(program: Compiled, namespace: dict[str, Any]) -> _Outcome:
    if program.may_return:
        namespace[RETURNED] = None
    value = None
    try:
        for code in filter(None, (program.body, program.last_expression)):
            value = eval(code, namespace)
            if code.co_flags & CO_COROUTINE:
                value = await value
            if returned := namespace.get(RETURNED):
                return _Outcome(returned[0])
    except BaseException as error:
        return _Outcome(error=error)
    return _Outcome(value, is_last_expression=True)


def _report(outcome: _Outcome, strict: bool, max_bytes: int) -> _Report:
    if outcome.error is not None:
        return _report_error(outcome.error)
    if outcome.value is None:
        return MessageKind.RESULT, b""
    try:
        body = encode_value(outcome.value, name="result", strict=strict, max_bytes=max_bytes)
    except TooLargeError:
        return _failure(limit="output_bytes")
    except UncarryableError as error:
        if strict or not outcome.is_last_expression or not isinstance(error, UnsupportedTypeError):
            return _failure(kind="invalid-output", message=str(error), exit_code=0)
    else:
        return MessageKind.RESULT, body
    try:
        print(repr(outcome.value))
    except BaseException as error:
        return _report_error(error)
    return MessageKind.RESULT, b""


def _report_error(error: BaseException) -> _Report:
    if isinstance(error, MemoryError):
        return _failure(limit="memory_bytes")
    status = _exit_status(error)
    if status == 0:
        return MessageKind.RESULT, b""
    message, traceback = tracebacks.describe(error)
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        message = f"SystemExit: the program exited with status {status}"
    return _failure(kind="exception", message=message, traceback=traceback, exit_code=status)


def _failure(**fields: object) -> _Report:
    return MessageKind.FAILURE, encode_value(fields)


def _exit_status(error: BaseException | None) -> int:
    if not isinstance(error, SystemExit):
        return 0 if error is None else 1
    if isinstance(error.code, int):
        return int(error.code) if abs(error.code) < 2**31 else 1
    return 0 if error.code is None else 1


def _exit_forked_child(error: BaseException | None) -> None:
    if error is not None and not isinstance(error, SystemExit):
        print(tracebacks.describe(error)[1], end="", file=sys.stderr)
    _finish_output()
    os._exit(_exit_status(error))


def _finish_output() -> None:
    """Do what an exiting interpreter would, short of waiting for anything left running."""
    if helpers := sys.modules.get("multiprocessing.util"):
        atexit.unregister(helpers._exit_function)
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # the program may have put anything there
            stream.flush()
    linux.flush_c_streams()
