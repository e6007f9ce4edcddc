"""A runtime's figures."""

from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, Field


class RuntimeStats(BaseModel):
    model_config = ConfigDict(frozen=True)

    running: int = 0
    """Runs that have been admitted, some of which may be waiting for a sandbox to start."""
    queued: int = 0
    sandboxes: int = 0
    """Starting, in use, idle or being destroyed."""
    idle_sandboxes: int = 0
    sandboxes_started: int = 0
    setups_failed: int = 0
    reconnections: int = 0
    """How many times a cut connection to a sandbox was restored."""
    endings: dict[str, int] = Field(default_factory=dict)
    """How many runs ended as `ok`, and as each kind of error."""


def total(parts: Iterable[RuntimeStats]) -> RuntimeStats:
    counts: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    for part in parts:
        counts.update(part.model_dump(exclude={"endings"}))
        endings.update(part.endings)
    return RuntimeStats(**counts, endings=dict(endings))
