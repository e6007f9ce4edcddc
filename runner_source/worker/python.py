"""Runs Python programs as `__main__`, and does what their mode asks for once they are over."""

from __future__ import annotations

import asyncio
import builtins
import os
import sys
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from inspect import CO_COROUTINE
from types import ModuleType
from typing import TYPE_CHECKING, Any

from remote_runtime.protocol.messages import MessageKind, Program, note_body
from runner_source.worker import interrupts, shutdown, streams, tracebacks
from runner_source.worker.compiler import Compiled, Compiler
from runner_source.worker.display import Display
from runner_source.worker.import_hooks import ImportHooks
from runner_source.worker.last_message import (
    NO_VALUE,
    LastMessage,
    LastMessageBuilder,
    Outcome,
    error_message,
    exit_status,
)
from runner_source.worker.link import Link
from runner_source.worker.open_files import OpenFiles
from runner_source.worker.pending import PendingWork, busy_threads, idle_loop
from runner_source.worker.returns import RETURNED
from runner_source.worker.stubs import Stubs

if TYPE_CHECKING:
    from runner_source.notebook.magics import Magics
    from runner_source.saving.variables import SavedVariables

_UNWINDING_TURNS = 10
_RUNNER_FRAMES = 25
"""No fewer than are beneath a program. They must not use up a script's recursion limit."""
_ENDING_SECONDS = 0.25
"""Lingering stops this long before the wall limit, to leave time for files and charts."""


class Python:
    def __init__(self, link: Link, stubs: Stubs) -> None:
        hooks = ImportHooks()
        self._link = link
        self._stubs = stubs
        self._work_folder = os.getcwd()
        self._compiler = Compiler()
        self._display = Display(link, hooks)
        self._message_builder = LastMessageBuilder(link, self._display, self._work_folder)
        self._pending = PendingWork(hooks)
        self._open_files = OpenFiles()
        self._magics: Magics | None = None
        self._saved: SavedVariables | None = None
        self._last_value: object = None
        self._is_background = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._main = sys.modules["__main__"] = ModuleType("__main__")

    @property
    def background_loop(self) -> asyncio.AbstractEventLoop | None:
        """The event loop whose tasks are to go on between steps."""
        if not self._is_background:
            return None
        if idle_loop() is None and self._loop is not None and not self._loop.is_running():
            asyncio.set_event_loop(self._loop)  # `asyncio.run` leaves none set.
        return idle_loop()

    def run(self, program: Program, inputs: dict[str, Any], path: str) -> LastMessage:
        deadline = time.monotonic() + program.wall_seconds
        vars(self._main).update(inputs)
        vars(self._main).update(self._stubs.globals, __file__=path, __builtins__=builtins)
        inputs.clear()
        sys.argv = [path, *program.args]
        self._display.charts.are_kept = program.keep_figures
        self._is_background = program.is_background
        # File times tick more slowly than steps go by, so a new module could be overlooked.
        sys.path_importer_cache.pop(self._work_folder, None)
        self._display.max_chars = program.output_bytes
        if program.mode == "notebook":
            self._display.use_notebook_tables()
        self._pending.begin_step()
        folders = (self._work_folder, os.path.dirname(self._work_folder))
        busy_before = busy_threads(folders) if program.in_session else set()

        if program.mode == "script":
            with streams.buffering_lines():
                message = self._run_code(program, path)
                self._wait_as_python_would(program)
        else:
            message = self._run_code(program, path)
            may_hold_coroutines = not program.in_session and "async" in program.code
            if not program.is_background and (may_hold_coroutines or self._pending.may_exist()):
                message = self._end_pending_work(message, program, deadline)
        self._display.charts.finish()
        if program.is_background:
            for task in self._pending.find().tasks if interrupts.has_fired() else ():
                task.cancel()
        elif program.in_session:
            self._cancel_tasks()
        elif program.mode == "script":
            shutdown.run_exit_functions(joins_children=True)
            self._open_files.flush()
            shutdown.finalize_objects(vars(self._main))
        else:
            shutdown.run_exit_functions(joins_children=False)
        self._open_files.flush()
        if interrupts.has_fired() and busy_threads(folders) - busy_before:
            # The work that was to be stopped would go on in the session's next run.
            self._link.send(*message)
            os._exit(1)
        return message

    def save(self, folder: str) -> dict[str, str]:
        return self._saved_variables().save(folder)

    def restore(
        self, folder: str, only: Sequence[str] | None, inputs: dict[str, Any]
    ) -> dict[str, str]:
        """`inputs` are set only where the saved variables lack them."""
        namespace = vars(self._main)
        namespace.update(self._stubs.globals, __builtins__=builtins)
        failed = self._saved_variables().restore(folder, only)
        namespace.update({name: inputs[name] for name in inputs.keys() - namespace.keys()})
        return failed

    def has_work_going(self) -> bool:
        return self._pending.exists()

    def _saved_variables(self) -> SavedVariables:
        from runner_source.saving.variables import SavedVariables

        self._saved = self._saved or SavedVariables(
            vars(self._main), self._stubs, self._work_folder
        )
        return self._saved

    def forget_last_value(self) -> None:
        self._last_value = None
        vars(builtins).pop("_", None)

    def _run_code(self, program: Program, path: str) -> LastMessage:
        try:
            if program.prelude:
                name = f"{tracebacks.RUNNER_PATH_PREFIX}/prelude"
                exec(compile(program.prelude, name, "exec", dont_inherit=True), vars(self._main))
            compiled = self._compiler.compile(program.code, path, program.mode == "script")
        except Exception as error:
            return error_message(error.with_traceback(None))
        if compiled.has_magics:
            self._install_magics()
        outcome = self._execute(compiled, program.mode == "script")
        if self._link.is_inherited:
            self._exit_forked_child(outcome.error)
        if self._magics is not None:
            self._magics.finish()
        if program.mode == "script":
            shutdown.call_except_hook(outcome.error)
        try:
            with interrupts.Allowed(True):  # Showing the value runs the program's own methods.
                message = self._message_builder.build(outcome, program)
        except BaseException as error:
            message = error_message(error)
        if program.in_session:
            self._keep_as_last_value(outcome)
        elif message is NO_VALUE and (note := compiled.note_on_uncalled_functions()):
            self._link.send(MessageKind.IDLE_NOTE, [note_body(note)])
        return message

    def _execute(self, compiled: Compiled, is_script: bool) -> Outcome:
        evaluation = _evaluate(compiled, vars(self._main))
        recursion_limit = sys.getrecursionlimit()
        script_limit = recursion_limit + _RUNNER_FRAMES
        if is_script:
            sys.setrecursionlimit(script_limit)
        try:
            with interrupts.Allowed(True):
                if any(code and code.co_flags & CO_COROUTINE for code in compiled[:2]):
                    return self._await(evaluation)
                return _without_event_loop(evaluation)
        except BaseException as error:  # It was interrupted, or a task called `sys.exit`.
            return Outcome(error=error)
        finally:
            # The program may have lowered it too far for the runner's own work.
            if sys.getrecursionlimit() <= script_limit:
                sys.setrecursionlimit(recursion_limit)
            for name in compiled.hidden_names:
                vars(self._main).pop(name, None)

    def _await(self, evaluation: Coroutine[Any, Any, Outcome]) -> Outcome:
        # `asyncio.run` would wait for tasks that are left over. It would also make a new event loop
        # for each step, while a session's queues and clients belong to the loop that made them.
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(evaluation)

    def _install_magics(self) -> None:
        from runner_source.notebook.magics import Magics
        from runner_source.notebook.syntax import MAGICS

        self._magics = self._magics or Magics(self._link.note, self._work_folder)
        vars(builtins)[MAGICS] = self._magics

    def _keep_as_last_value(self, outcome: Outcome) -> None:
        """It is a built-in, so a `_` of the program's own comes first. So does gettext's."""
        is_ours = vars(builtins).get("_", self._last_value) is self._last_value
        if is_ours and outcome.value is not None and not outcome.is_hidden:
            self._last_value = vars(builtins)["_"] = outcome.value

    def _exit_forked_child(self, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, SystemExit):
            print(tracebacks.describe(error)[1], end="", file=sys.stderr)
        self._open_files.flush()
        os._exit(exit_status(error))

    # Pending work.

    def _wait_as_python_would(self, program: Program) -> None:
        if not program.in_session:
            shutdown.join_threads()
        if not interrupts.has_fired():
            with suppress(KeyboardInterrupt), interrupts.Allowed(True):
                self._pending.wait()

    def _end_pending_work(
        self, message: LastMessage, program: Program, deadline: float
    ) -> LastMessage:
        """Give it time if the program has no value, and name whatever is then cut off."""
        when = "the program ended"
        if (
            message is NO_VALUE
            and not interrupts.has_fired()
            and (work := self._pending.describe())
        ):
            seconds = min(program.linger_seconds, deadline - _ENDING_SECONDS - time.monotonic())
            try:
                self._linger(work, seconds)
                when = f"the run ended, after up to {max(0, seconds):.3g} s (linger_seconds)"
            except BaseException as error:
                message = message if interrupts.has_fired() else error_message(error)
        # A session's next run may yet await or look at what its variables hold.
        variables = {} if program.in_session else vars(self._main)
        for failed in self._pending.take_unseen_errors(variables):
            self._link.note(f"Nothing looked at the error of {failed}.")
        if left := self._pending.describe_at_the_end(variables):
            fate = "A thread is paused until the next run, and the rest was cut off"
            fate = fate if program.in_session else "It was cut off"
            self._link.note(f"This work was unfinished when {when}: {left}. {fate}.")
        return message

    def _linger(self, work: str, seconds: float) -> None:
        self._open_files.flush()  # Work that never lets go of the interpreter gets it killed.
        self._link.send(MessageKind.LINGERING, [note_body(work)])
        try:
            with interrupts.Allowed(True):
                self._pending.linger(seconds)
        finally:
            self._link.send(MessageKind.LINGERING, [])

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


def _without_event_loop(evaluation: Coroutine[Any, Any, Outcome]) -> Outcome:
    """Run a program that awaits nothing. With no event loop running, it can start its own."""
    try:
        evaluation.send(None)
    except StopIteration as finished:
        outcome: Outcome = finished.value
    return outcome


async def _evaluate(compiled: Compiled, namespace: dict[str, Any]) -> Outcome:
    namespace.update(dict.fromkeys(compiled.hidden_names))
    value = None
    try:
        for code in filter(None, (compiled.body, compiled.last_expression)):
            value = eval(code, namespace)
            if code.co_flags & CO_COROUTINE:
                value = await value
            if returned := namespace.get(RETURNED):
                return Outcome(returned[0])
    except BaseException as error:
        return Outcome(error=error)
    return Outcome(value, is_last_expression=True, is_hidden=compiled.ends_in_semicolon)
