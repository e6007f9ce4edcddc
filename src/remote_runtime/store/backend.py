"""What the session store needs of a folder or a bucket."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple


class StoreError(OSError):
    """The session store could not be used, or what it holds for a session cannot be read."""


class Versioned(NamedTuple):
    data: bytes
    version: str
    """It changes whenever the data does. Only the backend knows what it means."""


class Listed(NamedTuple):
    key: str
    modified_at: float


class Backend(ABC):
    """Keys are made of letters, digits, `-` and `/`. Any thread may call any method.

    A write is durable once it has returned. Each method raises `OSError` if the store fails.
    """

    @abstractmethod
    def read(self, key: str) -> Versioned | None:
        """Read something that was written by `replace`. `None` means that it is not there."""

    @abstractmethod
    def replace(self, key: str, data: bytes, version: str | None) -> str | None:
        """Write atomically, if the key is still at `version`, where `None` stands for absent.

        Return the new version, or `None` if the key is at another.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete something that was written by `replace`, atomically with respect to that."""

    @abstractmethod
    def read_all(self, keys: Sequence[str]) -> list[bytes | None]: ...

    @abstractmethod
    def write_all(self, objects: Mapping[str, bytes]) -> None:
        """The keys are new, and nobody reads them until this has returned."""

    @abstractmethod
    def delete_all(self, keys: Sequence[str]) -> None:
        """A key that is not there is no error."""

    @abstractmethod
    def list_all(self, prefix: str) -> Iterator[Listed]:
        """Everything whose key begins with `prefix` and a slash, in any order."""

    def close(self) -> None:  # noqa: B027
        """Let go of any connections. It does not block, and calls that are under way go on."""
