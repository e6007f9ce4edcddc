"""Follows the jobs of `concurrent.futures`, which keeps no list of them and hides their errors."""

from __future__ import annotations

from collections.abc import Callable, Container
from concurrent.futures import Future
from functools import wraps
from typing import Any

from runner_source.worker.import_hooks import ImportHooks

_WAS_ASKED = "_was_asked_for_its_outcome"
_MAX_FAILED = 1000


class ExecutorJobs:
    def __init__(self, hooks: ImportHooks) -> None:
        self.pending: dict[Future[Any], str] = {}
        """A job is here, with its name, from `submit` until its callbacks have been called."""
        self._failed: dict[Future[Any], str] = {}
        self._follows_futures = False
        hooks.add("concurrent.futures.thread", lambda it: self._follow(it.ThreadPoolExecutor))
        hooks.add("concurrent.futures.process", lambda it: self._follow(it.ProcessPoolExecutor))

    @property
    def has_failures(self) -> bool:
        return bool(self._failed)

    def begin_step(self) -> None:
        self.pending.clear()
        self._failed.clear()

    def take_errors(
        self, among: Container[object] | None = None
    ) -> list[tuple[str, BaseException]]:
        """The name and the error of each job that has failed without being asked how it went."""
        return [
            (name, error)
            for job, name in self._failed.copy().items()
            if (among is None or job in among) and _WAS_ASKED not in vars(job)
            if (error := job.exception())
        ]

    def _follow(self, executor_class: Any) -> None:
        submit = executor_class.submit

        @wraps(submit)
        def submit_and_follow(executor: object, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            future = submit(executor, function, *args, **kwargs)
            self.pending[future] = getattr(function, "__name__", type(function).__name__)
            if future.done():
                self._finish(future)
            return future

        executor_class.submit = submit_and_follow
        if not self._follows_futures:
            self._follows_futures = True
            self._follow_futures(Future)

    def _follow_futures(self, future_class: Any) -> None:
        invoke_callbacks = future_class._invoke_callbacks

        def invoke_and_finish(future: Future[Any]) -> None:
            try:
                invoke_callbacks(future)
            finally:
                self._finish(future)

        future_class._invoke_callbacks = invoke_and_finish
        future_class.result = _noting_the_question(future_class.result)
        future_class.exception = _noting_the_question(future_class.exception)

    def _finish(self, job: Future[Any]) -> None:
        name = self.pending.get(job)
        if name and vars(job)["_exception"] is not None and len(self._failed) < _MAX_FAILED:
            self._failed[job] = name
        self.pending.pop(job, None)


def _noting_the_question(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def ask(future: Future[Any], timeout: float | None = None) -> Any:
        vars(future)[_WAS_ASKED] = True
        return method(future, timeout)

    return ask
