"""Who hears of a failure: the program, the model, or the developer."""

from collections import Counter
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
from remote_runtime.integrations._conversations import ConversationError

KILLED_STATUS = 137
"""The exit status given for a command that a limit stopped, as a shell reports SIGKILL."""
_LISTED_CALLS = 20


class CallError(Exception):
    """A tool's failure that the program may see and catch."""


def is_for_the_model(result: RunResult) -> bool:
    """Whether the run succeeded, or a different program could."""
    error = result.error
    if error is None or error.kind in (
        ErrorKind.INPUT_LIMIT,
        ErrorKind.CONFLICT,
        ErrorKind.PACKAGE,
    ):
        return True
    if error.phase == Phase.SAVE:  # The state is too large, slow or harmful to save.
        return error.kind != ErrorKind.STORE
    return error.phase == Phase.PROGRAM


def is_unsaved_after(result: RunResult, *, was_unsaved: bool) -> bool:
    """Whether a named session may hold more than its store does, after a step that ended so."""
    if (error := result.error) is None:
        return False
    return error.phase == Phase.SAVE if error.may_have_run else was_unsaved


def with_advice(result: RunResult) -> RunResult:
    """A model answers an error by running its program again, so tell it what that would repeat."""
    if (error := result.error) is None:
        return result
    if error.phase == Phase.SAVE:
        note = "The program ran, and then the session's state could not be saved."
        if counts := Counter(call.name for call in result.calls).most_common():
            listed = [f"{count} to `{name}`" for name, count in counts[:_LISTED_CALLS]]
            listed += ["others"] * (len(counts) > _LISTED_CALLS)
            note += (
                f" Its calls to the host were made ({', '.join(listed)}), "
                "and running it again would repeat them."
            )
    elif error.kind == ErrorKind.CONFLICT:
        note = "The program did not run, so it is safe to run it again."
    else:
        return result
    return result.model_copy(update={"notes": [note, *result.notes]})


def is_infrastructure(error: BaseException | None) -> bool:
    """Whether `error` tells of a broken sandbox or adapter, as in an agent called as a tool."""
    if isinstance(error, RunFailedError):
        return not is_for_the_model(error.result)
    return isinstance(error, RuntimeClosedError | ConversationError)


class ToolMonitor:
    """Aborts a run if a tool raises anything but `CallError`, and keeps that for the developer."""

    def __init__(self) -> None:
        self.signal = AbortSignal()
        self._failure: Exception | None = None

    @contextmanager
    def tool_call(self) -> Iterator[None]:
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

    def check_result(self, result: RunResult) -> RunResult:
        """Return `result` if it is the model's to read, and raise if not."""
        if self._failure is not None and not (result.error and result.error.phase == Phase.CLEANUP):
            raise self._failure
        if not is_for_the_model(result):
            raise RunFailedError(result) from self._failure
        return result
