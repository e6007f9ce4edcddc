"""One record for each run. It has hashes where arguments would be."""

import hashlib
import inspect
import json
import logging
import os
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from remote_runtime import ConfigurationError


class AuditEvent(BaseModel):
    kind: Literal["call", "read", "stash"]
    name: str | None = None
    """The tool, the server read from, or the stash operation. `None` if there is no such tool,
    since a name that a program made up could hold anything."""
    sha256: str
    """Of the arguments, the URI or the key, as JSON with sorted keys."""
    outcome: str = "cancelled"
    """`ok`, an error's code, or `cancelled` if the run ended first."""
    seconds: float = 0


class AuditRecord(BaseModel):
    version: int = 1
    started_at: datetime
    client: str | None
    mode: Literal["execute", "search"]
    language: str
    code_sha256: str
    seconds: float
    outcome: str
    """`ok`, an error's kind, or `cancelled`."""
    phase: str | None
    events: list[AuditEvent]


AuditTarget = Callable[[AuditRecord], Awaitable[object] | object] | str | os.PathLike[str]


class Auditor:
    def __init__(self, target: AuditTarget) -> None:
        if callable(target):
            self._deliver = target
            return
        self._path = os.path.abspath(os.path.expanduser(target))
        self._deliver = lambda record: self._append(record.model_dump_json().encode() + b"\n")
        try:
            self._append(b"")
        except OSError as error:
            raise ConfigurationError(
                f"audit: cannot write {self._path}: {error.strerror}"
            ) from None

    async def write(self, record: AuditRecord) -> None:
        try:
            if inspect.isawaitable(outcome := self._deliver(record)):
                await outcome
        except Exception:  # the run has happened, so its result must still be returned
            logging.getLogger("remote_runtime").exception("An audit record was lost: %r", record)

    def _append(self, line: bytes) -> None:
        # Opened each time, so that the file can be rotated. One write keeps processes' lines apart.
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            while line:
                line = line[os.write(descriptor, line) :]
        finally:
            os.close(descriptor)


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=bytes.hex)
    return hashlib.sha256(text.encode()).hexdigest()
