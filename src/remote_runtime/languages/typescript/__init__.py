"""Turns TypeScript or JavaScript into the body of an async function, line for line."""

from remote_runtime.languages.typescript.isolation import (
    Cancellation,
    compile_at_once,
    compile_program,
)
from remote_runtime.languages.typescript.program import Options, Program, SourceError

__all__ = [
    "Cancellation",
    "Options",
    "Program",
    "SourceError",
    "compile_at_once",
    "compile_program",
]
