"""Runs Python programs as `__main__`, and turns the way that each ended into one message."""

from __future__ import annotations

import asyncio
import builtins
import gc
import os
import sys
from collections.abc import Coroutine
from contextlib import suppress
from inspect import CO_COROUTINE
from types import CoroutineType, ModuleType
from typing import Any, NamedTuple

from remote_runtime.protocol.messages import MessageKind, Program
from remote_runtime.protocol.values import (
    TooLargeError,
    UncarryableError,
    UnsupportedTypeError,
    encode_pieces,
)
from runner_source.worker import interrupts, leftovers, tracebacks
from runner_source.worker.charts import Charts
from runner_source.worker.compiler import RETURNED, Compiled, compile_program
from runner_source.worker.last_message import NO_VALUE, LastMessage, failure
from runner_source.worker.link import Link
from runner_source.worker.stubs import Stubs

_UNWINDING_TURNS = 10


class _Outcome(NamedTuple):
    value: object = None
    is_last_expression: bool = False
    error: BaseException | None = None


class Python:
    def __init__(self, link: Link, stubs: Stubs) -> None:
        self._link = link
        self._stubs = stubs
        self._charts = Charts(lambda png: link.send(MessageKind.IMAGE, [png]))
        self._open_files = leftovers.OpenFiles()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._main = sys.modules["__main__"] = ModuleType("__main__")

    def run(self, program: Program, inputs: dict[str, Any], path: str) -> LastMessage:
        namespace = vars(self._main)
        namespace.update(inputs)
        namespace.update(self._stubs.globals, __file__=path, __builtins__=builtins)
        inputs.clear()
        sys.argv = [path]
        recursion_limit = sys.getrecursionlimit()
        folder = os.path.dirname(path)
        busy_before = leftovers.busy_threads(folder) if program.in_session else set()
        outcome = self._execute(program.prelude, program.code, path)
        sys.setrecursionlimit(max(recursion_limit, sys.getrecursionlimit()))
        if self._link.is_inherited:
            self._exit_forked_child(outcome.error)
        self._charts.finish(outcome.value)
        was_collecting = gc.isenabled()
        gc.disable()  # Encoding copies every list, which would set off collections in vain.
        try:
            message = _last_message(outcome, program.strict, program.output_bytes)
        except MemoryError:
            message = failure(limit="memory_bytes")
        if was_collecting:
            gc.enable()
        if program.in_session:
            self._cancel_tasks()
            namespace.pop(RETURNED, None)
        else:
            leftovers.run_exit_functions()
        self._open_files.flush()
        if interrupts.has_fired() and leftovers.busy_threads(folder) - busy_before:
            # The work that was to be stopped would go on in the session's next run.
            self._link.send(*message)
            os._exit(1)
        return message

    def _execute(self, prelude: str, source: str, path: str) -> _Outcome:
        try:
            if prelude:
                name = f"{tracebacks.RUNNER_PATH_PREFIX}/prelude"
                exec(compile(prelude, name, "exec", dont_inherit=True), vars(self._main))
            compiled = compile_program(source, path)
        except Exception as error:
            return _Outcome(error=error.with_traceback(None))
        evaluation = _evaluate(compiled, vars(self._main))
        try:
            with interrupts.Allowed(True):
                if any(code and code.co_flags & CO_COROUTINE for code in compiled[:2]):
                    return self._await(evaluation)
                return _without_event_loop(evaluation)
        except BaseException as error:  # It was interrupted, or a task called `sys.exit`.
            return _Outcome(error=error)

    def _await(self, evaluation: Coroutine[Any, Any, _Outcome]) -> _Outcome:
        # `asyncio.run` would wait for tasks that are left over. It would also make a new event loop
        # for each step, while a session's queues and clients belong to the loop that made them.
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(evaluation)

    def _exit_forked_child(self, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, SystemExit):
            print(tracebacks.describe(error)[1], end="", file=sys.stderr)
        self._open_files.flush()
        os._exit(_exit_status(error))

    def _cancel_tasks(self) -> None:
        if (loop := self._loop) is not None and not loop.is_closed():
            for task in asyncio.all_tasks(loop):
                task.cancel()
            for _ in range(_UNWINDING_TURNS):
                with suppress(BaseException):
                    loop.call_soon(loop.stop)
                    loop.run_forever()
                if not asyncio.all_tasks(loop):
                    return


def _without_event_loop(evaluation: Coroutine[Any, Any, _Outcome]) -> _Outcome:
    """Run a program that awaits nothing. With no event loop running, it can start its own."""
    try:
        evaluation.send(None)
    except StopIteration as finished:
        outcome: _Outcome = finished.value
    return outcome


async def _evaluate(compiled: Compiled, namespace: dict[str, Any]) -> _Outcome:
    if compiled.may_return:
        namespace[RETURNED] = None
    value = None
    try:
        for code in filter(None, (compiled.body, compiled.last_expression)):
            value = eval(code, namespace)
            if code.co_flags & CO_COROUTINE:
                value = await value
            if returned := namespace.get(RETURNED):
                return _Outcome(returned[0])
    except BaseException as error:
        return _Outcome(error=error)
    return _Outcome(value, is_last_expression=True)


def _last_message(outcome: _Outcome, strict: bool, max_bytes: int) -> LastMessage:
    if outcome.error is not None:
        return _error_message(outcome.error)
    if outcome.value is None:
        return NO_VALUE
    try:
        body = encode_pieces(outcome.value, name="result", strict=strict, max_bytes=max_bytes)
    except TooLargeError:
        return failure(limit="output_bytes")
    except UncarryableError as error:
        if isinstance(outcome.value, CoroutineType):
            outcome.value.close()  # Otherwise Python warns that it was never awaited.
        if strict or not outcome.is_last_expression or not isinstance(error, UnsupportedTypeError):
            return failure(kind="invalid-output", message=str(error), exit_code=0)
    else:
        return MessageKind.RESULT, body
    try:
        print(repr(outcome.value))
    except BaseException as error:
        return _error_message(error)
    return NO_VALUE


def _error_message(error: BaseException) -> LastMessage:
    if isinstance(error, MemoryError):
        return failure(limit="memory_bytes", traceback=tracebacks.describe(error)[1])
    status = _exit_status(error)
    if status == 0:
        return NO_VALUE
    message, traceback = tracebacks.describe(error)
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        message = f"SystemExit: the program exited with status {status}"
    return failure(kind="exception", message=message, traceback=traceback, exit_code=status)


def _exit_status(error: BaseException | None) -> int:
    if not isinstance(error, SystemExit):
        return 0 if error is None else 1
    if isinstance(error.code, int):
        return int(error.code) if abs(error.code) < 2**31 else 1
    return 0 if error.code is None else 1
