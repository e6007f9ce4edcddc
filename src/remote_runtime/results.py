"""What a run gives back."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from remote_runtime.protocol.endings import ErrorKind, Phase


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class LogEntry(_Record):
    """A stretch of output. It may hold part of a line, or many lines."""

    stream: Literal["stdout", "stderr"]
    text: str


class CallRecord(_Record):
    """One call from the program to the host. Its arguments and reply are not kept."""

    name: str
    """As the program wrote it: `lookup` or `shop.orders`."""
    outcome: Literal["ok", "error", "cancelled"]
    """`cancelled`: the run ended while the function was still running."""
    error: str | None = None
    seconds: float = 0.0


class Usage(_Record):
    """What the run cost, and where it ran."""

    wall_seconds: float = 0.0
    cpu_seconds: float | None = None
    """As reported by the sandbox; `None` if it never did."""
    peak_memory_bytes: int | None = None
    """As reported by the sandbox; `None` if it never did."""
    provider: str = ""
    sandbox_id: str | None = None
    isolation: tuple[str, ...] = ()
    """The walls around the run, outermost first."""


class RunError(_Record):
    """Why a run failed."""

    kind: ErrorKind
    phase: Phase
    message: str
    traceback: str | None = None
    may_have_run: bool = True
    """False only when none of the program ran, so that a retry is surely safe."""


class RunResult(_Record):
    """The ending of a run, whatever it was. In JSON, bytes are URL-safe base64."""

    value: Any = None
    error: RunError | None = None
    logs: list[LogEntry] = Field(default_factory=list)
    exit_code: int | None = None
    """The program's status: negative for a signal, `None` if it was stopped or never ran."""
    calls: list[CallRecord] = Field(default_factory=list)
    files: dict[str, bytes] = Field(default_factory=dict)
    images: list[bytes] = Field(default_factory=list)
    state_lost: bool = False
    usage: Usage = Usage()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return self.error is None

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def stdout(self) -> str:
        return "".join(entry.text for entry in self.logs if entry.stream == "stdout")

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def stderr(self) -> str:
        return "".join(entry.text for entry in self.logs if entry.stream == "stderr")

    def raise_for_error(self) -> "RunResult":
        """Raise `RunFailedError` if the run failed; otherwise return this result."""
        if self.error is not None:
            raise RunFailedError(self)
        return self

    def to_text(self, max_chars: int = 8000) -> str:
        """Describe the run for a model: its logs, then its value or error.

        A longer text loses the middle of each part, so the ending is always in view.
        """
        if max_chars < 0:
            raise ValueError("max_chars must not be negative")
        logs = "".join(entry.text for entry in self.logs).rstrip("\n")
        ending = self._describe_ending()
        if not (logs and ending):
            return _shorten(logs or ending or "(no output)", max_chars)
        ending = _shorten(ending, max(max_chars // 2, max_chars - len(logs) - 1))
        logs = _shorten(logs, max(0, max_chars - len(ending) - 1))
        return f"{logs}\n{ending}" if logs else ending

    def _describe_ending(self) -> str:
        parts = []
        if self.value is not None:
            parts.append(f"Result: {json.dumps(self.value, ensure_ascii=False, default=repr)}")
        if self.error is not None:
            detail = self.error.traceback or self.error.message
            parts.append(f"Error ({self.error.kind}): {detail.rstrip()}")
        return "\n".join(parts)


class RunFailedError(Exception):
    """Raised by `RunResult.raise_for_error`."""

    def __init__(self, result: RunResult) -> None:
        if result.error is None:
            raise ValueError("the run did not fail")
        super().__init__(result)
        self.result = result
        self.error = result.error

    def __str__(self) -> str:
        return f"{self.error.kind} ({self.error.phase}): {self.error.message}"


def _shorten(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    marker = "\n[... {} characters cut ...]\n"
    kept = max_chars - len(marker.format(len(text)))
    if kept < 2:
        return text[:max_chars]
    return text[: kept - kept // 2] + marker.format(len(text) - kept) + text[-(kept // 2) :]
