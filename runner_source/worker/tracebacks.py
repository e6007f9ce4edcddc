"""Describes a program's exception as Python would, without the runner's own frames."""

from __future__ import annotations

from traceback import StackSummary, TracebackException

RUNNER_PATH_PREFIX = "<runner>"


def describe(error: BaseException) -> tuple[str, str]:
    """Return the message and the traceback."""
    try:
        return _describe(error)
    except Exception:  # The error's own fields are not what `traceback` expects.
        return type(error).__name__, f"{type(error).__name__}\n"


def _describe(error: BaseException) -> tuple[str, str]:
    exception = TracebackException(type(error), error, error.__traceback__)
    pending = [exception]
    for link in pending:
        frames = [
            frame for frame in link.stack if not frame.filename.startswith(RUNNER_PATH_PREFIX)
        ]
        link.stack = StackSummary(frames)
        related = [link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or ())]
        pending += filter(None, related)
    summary = list(exception.format_exception_only())
    if isinstance(error, SyntaxError):
        place = f" (line {error.lineno})" if error.lineno else ""
        summary = [f"{type(error).__name__}: {error.msg}{place}"]
    return "".join(summary).rstrip("\n"), "".join(exception.format())
