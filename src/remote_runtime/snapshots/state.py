"""The table of contents of a saved state: its pieces, and what each belongs to.

It is part of two stored formats, those of snapshots and of the session store.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from remote_runtime.protocol.archive import MAX_PIECE_BYTES

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

MAX_DOCUMENT_BYTES = 64 * 2**20
# Validators are built on first use, so that a host that saves nothing does not pay for them.
STORED_MODEL_CONFIG = ConfigDict(frozen=True, defer_build=True)

_Document = TypeVar("_Document", bound=BaseModel)
_FIRST_LINE = re.compile(rb"remote-runtime ([a-z]+) (\d{1,9}) (\d{1,12}) ([0-9a-f]{64})\n")


class Part(BaseModel):
    """The working folder, or the variables of one interpreter."""

    model_config = STORED_MODEL_CONFIG

    kind: Literal["files", "python", "typescript", "shell"]
    listings: tuple[Digest, ...] = ()
    contents: tuple[Digest, ...] = ()
    skipped: dict[str, str] = Field(default_factory=dict)
    """The names that could not be saved, with the reasons."""
    is_held: bool = False
    """It is from an earlier save, and is kept because some of it could not be restored."""
    only: tuple[str, ...] | None = None
    """The names that it is held for, if not all."""

    @property
    def digests(self) -> tuple[str, ...]:
        return self.listings + self.contents


class SavedState(BaseModel):
    model_config = STORED_MODEL_CONFIG

    parts: tuple[Part, ...]
    """If two parts hold a file or a variable of the same name, the earlier part's is used."""
    sizes: dict[Digest, Annotated[int, Field(gt=0, le=MAX_PIECE_BYTES)]]
    """The length of each piece."""
    given_packages: tuple[str, ...] = ()
    asked_packages: tuple[str, ...] = ()
    """The requirements that the host gave its session, and those that its programs added."""

    @classmethod
    def of(
        cls, parts: Iterable[Part], sizes: Mapping[str, int], **packages: tuple[str, ...]
    ) -> Self:
        parts = tuple(parts)
        own = {digest: sizes[digest] for part in parts for digest in part.digests}
        return cls(parts=parts, sizes=own, **packages)

    @property
    def size_bytes(self) -> int:
        """Held parts are not counted, since the session can do nothing to make them smaller."""
        digests = {key for part in self.parts if not part.is_held for key in part.digests}
        return sum(self.sizes[digest] for digest in digests)

    @model_validator(mode="after")
    def _has_every_size(self) -> Self:
        if self.sizes.keys() != {key for part in self.parts for key in part.digests}:
            raise ValueError("the parts and the sizes name different pieces")
        return self


def seal(document: BaseModel, kind: str, version: int) -> bytes:
    """Return it as JSON, beneath a line that gives its kind, version, length and checksum."""
    body = json.dumps(document.model_dump(), separators=(",", ":")).encode()
    checksum = hashlib.sha256(body).hexdigest()
    return f"remote-runtime {kind} {version} {len(body)} {checksum}\n".encode() + body


def unseal(data: bytes, model: type[_Document], kind: str, version: int) -> tuple[_Document, int]:
    """Return the document at the start of `data`, and where it ends. Raise `ValueError` if bad."""
    line = _FIRST_LINE.match(data)
    if line is None or line[1] != kind.encode():
        raise ValueError(f"it does not begin as a saved {kind} does")
    if int(line[2]) > version:
        raise ValueError(
            f"it is in version {int(line[2])} of the format, and this release reads up to "
            f"{version}; upgrade remote-runtime"
        )
    if int(line[3]) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"its table of contents is over {MAX_DOCUMENT_BYTES} bytes")
    body = data[line.end() : (end := line.end() + int(line[3]))]
    if hashlib.sha256(body).hexdigest().encode() != line[4]:
        raise ValueError("its table of contents is damaged or cut short")
    try:
        return model.model_validate(json.loads(body)), end
    except (ValueError, RecursionError):
        raise ValueError("its table of contents is malformed") from None
