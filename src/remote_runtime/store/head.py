"""The one object that says what a named session holds. It is a stored format."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from remote_runtime.snapshots.state import STORED_MODEL_CONFIG, Digest, SavedState, seal, unseal

_KIND, _VERSION = "session", 1
_MAX_NAME_CHARS = 1024

CommitId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Time = Annotated[float, Field(ge=0, le=10**11)]


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionInfo:
    """A named session in the store."""

    name: str
    tenant: str | None
    saved_at: datetime
    expires_at: datetime
    size_bytes: int
    tags: frozenset[str]


class Address(NamedTuple):
    """Names are hashed, so that no text can be taken for a path, or for another name."""

    name: str
    tenant: str | None

    @classmethod
    def checked(cls, name: object, tenant: object) -> Self:
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, not {type(name).__name__}")
        if not isinstance(tenant, str | None):
            raise TypeError(f"tenant must be a str, not {type(tenant).__name__}")
        if not 0 < len(name) <= _MAX_NAME_CHARS:
            raise ValueError(f"a session's name must have from 1 to {_MAX_NAME_CHARS} characters")
        return cls(name, tenant)

    @property
    def path(self) -> str:
        return f"{hashed(self.tenant)}/{hashed(self.name)}"


class Head(BaseModel):
    model_config = STORED_MODEL_CONFIG

    name: str
    tenant: str | None
    commit: CommitId
    saved_at: Time
    expires_at: Time
    tags: tuple[str, ...]
    state: SavedState
    written_by: dict[Digest, CommitId]
    """For each piece, the commit that wrote it, which is part of its key."""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return unseal(data, cls, _KIND, _VERSION)[0]

    def to_bytes(self) -> bytes:
        return seal(self, _KIND, _VERSION)

    def describe(self) -> SessionInfo:
        return SessionInfo(
            name=self.name,
            tenant=self.tenant,
            saved_at=datetime.fromtimestamp(self.saved_at, UTC),
            expires_at=datetime.fromtimestamp(self.expires_at, UTC),
            size_bytes=sum(self.state.sizes.values()),
            tags=frozenset(self.tags),
        )

    @model_validator(mode="after")
    def _places_every_piece(self) -> Self:
        if self.written_by.keys() != self.state.sizes.keys():
            raise ValueError("a piece has no place")
        return self


def hashed(text: str | None) -> str:
    return hashlib.sha256(json.dumps(text).encode()).hexdigest()[:32]
