"""Who hears of a failure: the program, the model, or the developer."""

from collections.abc import Iterator
from contextlib import contextmanager

from remote_runtime import (
    AbortSignal,
    ErrorKind,
    Phase,
    RunFailedError,
    RunResult,
    RuntimeClosedError,
)


class CallError(Exception):
    """A tool's failure that the program may see and catch."""


def is_for_the_model(result: RunResult) -> bool:
    """Whether the run succeeded, or a different program could."""
    error = result.error
    return error is None or error.phase == Phase.PROGRAM or error.kind == ErrorKind.INPUT_LIMIT


def is_infrastructure(error: BaseException | None) -> bool:
    """Whether `error` tells of a broken sandbox, such as that of an agent called as a tool."""
    if isinstance(error, RunFailedError):
        return not is_for_the_model(error.result)
    return isinstance(error, RuntimeClosedError)


class Watch:
    """Watches one run. A tool that raises anything but `CallError` ends it, for the developer."""

    def __init__(self) -> None:
        self.signal = AbortSignal()
        self._failure: Exception | None = None

    @contextmanager
    def call(self) -> Iterator[None]:
        if self._failure is None:
            try:
                yield
                return
            except CallError:
                raise
            except Exception as error:
                self._failure = self._failure or error
                self.signal.abort("a tool failed")
        raise CallError("the run is being ended")

    def settle(self, result: RunResult) -> RunResult:
        """Return `result` if it is the model's to read, and raise if not."""
        if self._failure is not None and not (result.error and result.error.phase == Phase.CLEANUP):
            raise self._failure
        if not is_for_the_model(result):
            raise RunFailedError(result) from self._failure
        return result
