"""What compiling gives, and how it fails."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    is_script: bool = False
    """Nothing is returned, and nothing is called for the program."""
    in_session: bool = False


@dataclass(frozen=True)
class Program:
    """JavaScript for `async function ($runtime) {<body>\\n}`."""

    body: str
    declared: tuple[str, ...]
    """The variables that the program declares in that function's own scope."""
    uncalled: tuple[str, ...]
    """The functions that it declares at its top level, and uses nowhere."""
    is_sloppy: bool
    """It is a script that Node would not run in strict mode."""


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
