"""What compiling gives, and how it fails."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    """JavaScript for `async function ($runtime) {"use strict";<body>\\n}`."""

    body: str
    declared: tuple[str, ...]
    """The variables that the program declares in that function's own scope."""


class SourceError(Exception):
    """The source is not valid, or uses syntax that is not supported. Lines count from 1."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message, line)
        self.message = message
        self.line = line

    def __str__(self) -> str:
        return f"{self.message} (line {self.line})"


class OutOfTimeError(SourceError):
    """Parsing used up its budget, and might succeed with a larger one."""
