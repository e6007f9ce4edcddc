"""The ways in which a run can fail."""

from dataclasses import dataclass, replace
from enum import StrEnum


class ErrorKind(StrEnum):
    """What went wrong."""

    EXCEPTION = "exception"
    TIMEOUT = "timeout"
    MEMORY_LIMIT = "memory-limit"
    OUTPUT_LIMIT = "output-limit"
    INVALID_OUTPUT = "invalid-output"
    WORKER_EXIT = "worker-exit"
    INPUT_LIMIT = "input-limit"
    OVERLOADED = "overloaded"
    ABORT = "abort"
    CONFLICT = "conflict"
    STORE = "store"
    PACKAGE = "package"


class Phase(StrEnum):
    """Where it went wrong."""

    SETUP = "setup"
    SPAWN = "spawn"
    PROGRAM = "program"
    STREAM = "stream"
    CLEANUP = "cleanup"
    ABORT = "abort"
    DISPOSAL = "disposal"
    SAVE = "save"


@dataclass(frozen=True)
class Failure:
    kind: ErrorKind
    phase: Phase
    message: str
    traceback: str | None = None


def infrastructure_failure(phase: Phase, message: str) -> Failure:
    return Failure(ErrorKind.WORKER_EXIT, phase, message)


class FailureError(Exception):
    """Work for a run has failed: giving it its packages, or saving or restoring its session."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure

    def with_context(self, context: str) -> "FailureError":
        return FailureError(replace(self.failure, message=f"{context}: {self.failure.message}"))
