"""The container providers' settings."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from remote_runtime.limits import PositiveCount, Seconds, Size

# A leading hyphen would be read as an option.
Word = Annotated[str, Field(pattern=r"^[^-\s\x00][^\s\x00]*$")]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ImageSettings(_Settings):
    image: Word = "python:3.13-slim"


class CommandSettings(_Settings):
    command: Annotated[str, Field(pattern=r"^[^\x00]+$")] | None = None


class ContainerSettings(_Settings):
    pull: bool = True
    pull_seconds: Seconds = 1800
    runtime: Word | None = None
    python: Word = "python3"
    memory_bytes: Annotated[Size, Field(ge=64 * 2**20)] | None = None
    cpus: Annotated[float, Field(ge=0.01, allow_inf_nan=False)] | None = None
    pids: PositiveCount | None = None
