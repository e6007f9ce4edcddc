"""The work that a Python program has begun and not waited for: finding it, and waiting for it.

That is its tasks and timers, and what `python file` would wait for: threads and `multiprocessing`
children that are not daemons, and the jobs of executors. An executor's own threads and processes do
not count, since they live on between its jobs. Nor can it be shut down to find out, as Python does
on exit, because a session's next step may use it.
"""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import threading
import time
from _thread import get_ident
from collections.abc import Container, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple

from runner_source.worker.abandoned import AbandonedWork, held_by
from runner_source.worker.executor_jobs import ExecutorJobs
from runner_source.worker.import_hooks import ImportHooks
from runner_source.worker.interrupts import frames_from

_LOOK_SECONDS = 0.005
_LISTED_NAMES = 5
_usual_thread_hook = threading.excepthook
_SENT_ON_PURPOSE = (-signal.SIGTERM, -signal.SIGKILL, -signal.SIGINT)


class Work(NamedTuple):
    threads: list[threading.Thread]
    jobs: dict[Future[Any], str]
    processes: list[Any]
    tasks: list[asyncio.Task[Any]]
    timers: list[asyncio.TimerHandle]

    def __bool__(self) -> bool:
        return any(self)

    @property
    def holds_up_exit(self) -> bool:
        return bool(self.threads or self.jobs or self.processes)

    def names(self) -> list[str]:
        names = [f"the thread {thread.name!r}" for thread in self.threads]
        names += [f"the executor job {name}()" for name in self.jobs.values()]
        names += [f"the process {process.name!r}" for process in self.processes]
        names += [f"the task {getattr(task.get_coro(), '__name__', '')}()" for task in self.tasks]
        if self.timers and not self.tasks:  # A task that sleeps has one too.
            names.append("a timer of the event loop")
        return names


class PendingWork:
    def __init__(self, hooks: ImportHooks) -> None:
        self._jobs = ExecutorJobs(hooks)
        self._earlier: set[object] = set()
        self._abandoned = AbandonedWork()

    def may_exist(self) -> bool:
        """A quick look, which spares most programs all the others."""
        has_means = threading.active_count() > 1 or idle_loop() is not None or _children()
        return bool(has_means) or self._abandoned.may_exist or self._jobs.has_failures

    def begin_step(self) -> None:
        """Whatever is there already belongs to an earlier step."""
        self._jobs.begin_step()
        self._earlier = set(threading.enumerate())
        if self.may_exist():
            self._earlier.update(_children(), _tasks(), _timers())

    def find(self) -> Work:
        threads = [thread for thread in threading.enumerate() if thread not in self._earlier]
        managers = [each for each in threading.enumerate() if _manages_processes(each)]
        pooled = [worker for each in managers for worker in list(vars(each)["processes"].values())]
        return Work(
            [thread for thread in threads if not (thread.daemon or _is_pooled(thread))],
            self._jobs.pending.copy(),
            [
                child
                for child in _children()
                if child not in self._earlier and child not in pooled and _is_at_work(child)
            ],
            [task for task in _tasks() if task not in self._earlier],
            [timer for timer in _timers() if timer not in self._earlier],
        )

    def exists(self) -> bool:
        """Whether any step's work is going, that of daemon threads included."""
        threads = set(threading.enumerate()) - {threading.current_thread()}
        is_threaded = not all(map(_is_pooled, threads)) or bool(self._jobs.pending)
        return is_threaded or bool(_tasks() or _timers())

    def describe(self) -> str:
        """Return "" if there is none."""
        return _listed(self.find().names())

    def describe_at_the_end(self, variables: dict[str, object]) -> str:
        """As `describe`, with the work that is never waited for."""
        abandoned = self._abandoned.take_names(self._earlier, _children(), variables)
        return _listed(self.find().names() + abandoned)

    def take_unseen_errors(self, variables: dict[str, object]) -> list[str]:
        """Describe the jobs, and the futures in `variables`, that have failed in silence."""
        errors = [
            (f"a {type(future).__name__.strip('_')}", future.exception())
            for future in held_by(variables)
            if isinstance(future, asyncio.Future) and getattr(future, "_log_traceback", False)
        ]
        errors += [
            (f"the executor job {name}()", error) for name, error in self._jobs.take_errors()
        ]
        return [f"{what}: {error!r:.300}" for what, error in errors[:_LISTED_NAMES]]

    def wait(self) -> None:
        """Wait as `python file` would, which leaves tasks alone and only prints errors."""
        # Twice, as in `_is_going`.
        while self.find().holds_up_exit or self.find().holds_up_exit:
            time.sleep(_LOOK_SECONDS)

    def linger(self, seconds: float) -> None:
        """Wait for it all, and raise the first of its errors that nothing else will see."""
        deadline = time.monotonic() + seconds
        errors: list[BaseException] = []
        with self._collecting(errors):
            while self._is_going(work := self.find()) and time.monotonic() < deadline:
                self._pause()
                errors += self._errors_in(work)
                if errors:
                    break
        if errors:
            raise errors[0]

    def _is_going(self, work: Work) -> bool:
        """Work can pass from one kind to another during a look, so it takes two to find none."""
        return bool(work or self.find())

    def _pause(self, seconds: float = _LOOK_SECONDS) -> None:
        if (loop := idle_loop()) is None:
            time.sleep(seconds)
        else:
            loop.run_until_complete(asyncio.sleep(seconds))

    def _errors_in(self, work: Work) -> Iterator[BaseException]:
        """Look at the work that was pending before a pause."""
        for process in work.processes:
            if process.exitcode and process.exitcode not in _SENT_ON_PURPOSE:
                problem = f"the process {process.name!r} exited with status {process.exitcode}"
                yield ChildProcessError(problem)
        if any(task.done() for task in work.tasks):
            self._pause(0)  # so that whatever awaits one of them has had its turn
        for task in work.tasks:
            if getattr(task, "_log_traceback", False) and (error := task.exception()):
                yield error
        if not (work.threads or work.tasks):  # which could yet ask a job for its error
            yield from (error for _, error in self._jobs.take_errors(among=work.jobs))

    @contextmanager
    def _collecting(self, errors: list[BaseException]) -> Iterator[None]:
        """Take the errors that would only be printed, unless the program handles them itself."""

        def on_thread_error(report: threading.ExceptHookArgs) -> None:
            if report.thread is None or report.thread.daemon or report.thread in self._earlier:
                _usual_thread_hook(report)
            elif report.exc_value is not None and not isinstance(report.exc_value, SystemExit):
                errors.append(report.exc_value)

        def on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
            if "exception" in context:
                errors.append(context["exception"])
            else:
                loop.default_exception_handler(context)

        loop = idle_loop()
        if threading.excepthook is _usual_thread_hook:
            threading.excepthook = on_thread_error
        if loop is not None and loop.get_exception_handler() is None:
            loop.set_exception_handler(on_loop_error)
        try:
            yield
        finally:
            if threading.excepthook is on_thread_error:
                threading.excepthook = _usual_thread_hook
            if loop is not None and loop.get_exception_handler() is on_loop_error:
                loop.set_exception_handler(None)


def idle_loop() -> asyncio.AbstractEventLoop | None:
    """The main thread's event loop, whoever set it. `get_event_loop` could make one, or warn."""
    policy = getattr(asyncio.events, "_event_loop_policy", None)
    loop = getattr(getattr(policy, "_local", None), "_loop", None)
    return None if loop is None or loop.is_closed() or loop.is_running() else loop


def busy_threads(program_folders: Container[str]) -> set[int]:
    """The other threads that are in a program's own code, or in a thread pool's job."""

    def is_work(code: CodeType) -> bool:
        in_a_pool = code.co_name == "run" and code.co_filename.endswith("futures/thread.py")
        return in_a_pool or os.path.dirname(code.co_filename) in program_folders

    return {
        thread
        for thread, top in sys._current_frames().items()
        if thread != get_ident() and any(is_work(frame.f_code) for frame in frames_from(top))
    }


def _tasks() -> list[asyncio.Task[Any]]:
    """Not those with which the loop closes a generator: they have no code of their own."""
    tasks = asyncio.all_tasks(loop) if (loop := idle_loop()) else ()
    return [task for task in tasks if hasattr(task.get_coro(), "cr_code")]


def _timers() -> list[asyncio.TimerHandle]:
    return [timer for timer in getattr(idle_loop(), "_scheduled", ()) if not timer.cancelled()]


def _children() -> list[Any]:
    return list(getattr(sys.modules.get("multiprocessing.process"), "_children", ()))


def _is_at_work(process: Any) -> bool:
    is_a_managers_server = "Manager-" in process.name
    return not (process.daemon or is_a_managers_server) and process.exitcode is None


def _manages_processes(thread: threading.Thread) -> bool:
    """By its name, which joblib's pools share with the standard library's."""
    return type(thread).__name__.endswith("ExecutorManagerThread")


def _is_pooled(thread: threading.Thread) -> bool:
    pooled = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    return thread in pooled or _manages_processes(thread)


def _listed(names: list[str]) -> str:
    listed = list(dict.fromkeys(names))[:_LISTED_NAMES]
    return ", ".join(listed) + f" and {len(names) - len(listed)} more" * (names != listed)
