"""A run that goes on in the background."""

import asyncio
from collections.abc import Generator
from typing import Any, Self

from remote_runtime.abort import reason_text
from remote_runtime.host.run import Run
from remote_runtime.results import RunResult


class BaseHandle:
    """Two handles are equal when they are of the same run."""

    def __init__(self, run: Run, task: asyncio.Task[RunResult]) -> None:
        self._run = run
        self._task = task

    @property
    def code(self) -> str:
        return self._run.request.code

    @property
    def language(self) -> str:
        return self._run.request.language

    @property
    def tenant(self) -> str | None:
        return self._run.request.tenant

    def done(self) -> bool:
        """Whether the run has ended and been cleaned up after."""
        return self._task.done()

    def abort(self, reason: object = None) -> None:
        """Ask the run to stop, from any thread. `result` tells when it has."""
        self._run.abort(reason_text(reason))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseHandle) and other._run is self._run

    def __hash__(self) -> int:
        return hash(self._run)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.language} {'done' if self.done() else 'running'}>"


class RunHandle(BaseHandle):
    async def result(self) -> RunResult:
        """Wait for the ending. Cancelling this wait leaves the run going."""
        return await asyncio.shield(self._task)

    def __await__(self) -> Generator[Any, None, Self]:
        """`await runtime.start(...)` gives the handle too, since all else there is awaited."""
        yield from ()
        return self
