"""The settings that containers and pods have in common."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

# A leading hyphen would be read as an option.
Word = Annotated[str, Field(pattern=r"^[^-\s\x00][^\s\x00]*$")]


class ImageSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    image: Word = "python:3.13-slim"
