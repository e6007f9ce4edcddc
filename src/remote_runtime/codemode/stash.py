"""Values that a client's programs keep between runs, on the host."""

import asyncio
import marshal
import re
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from remote_runtime.codemode.errors import ToolError
from remote_runtime.codemode.policy import Membership

_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


class StashLimits(BaseModel):
    """For each client."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    keys: PositiveInt = 256
    value_bytes: PositiveInt = 16 * 2**20
    total_bytes: PositiveInt = 128 * 2**20
    seconds: PositiveFloat = 3600


@dataclass(frozen=True)
class _Item:
    data: bytes
    """Marshalled here from plain data, which makes it compact and gives it an exact size."""
    group: str | None
    expiry: asyncio.TimerHandle


class Stash:
    def __init__(self, limits: StashLimits) -> None:
        self._limits = limits
        self._shelves: dict[str | None, dict[str, _Item]] = {}

    def put(
        self, client: str | None, member: Membership, key: str, value: Any, seconds: float | None
    ) -> None:
        limits, data = self._limits, marshal.dumps(value)
        if seconds is not None and (type(seconds) not in (int, float) or seconds <= 0):
            raise ToolError("seconds must be a positive number", code="invalid-arguments")
        self._to_change(client, member, key)
        others = [item for name, item in self._shelves.get(client, {}).items() if name != key]
        for is_over, problem in (
            (len(data) > limits.value_bytes, f"a value may have {limits.value_bytes} bytes"),
            (len(others) >= limits.keys, f"it may have {limits.keys} keys; delete some"),
            (
                len(data) + sum(len(item.data) for item in others) > limits.total_bytes,
                f"it may hold {limits.total_bytes} bytes in all; delete some keys",
            ),
        ):
            if is_over:
                raise ToolError(f"the stash cannot take this: {problem}", code="stash-full")
        self._drop(client, key)
        lifetime = min(seconds or limits.seconds, limits.seconds)
        expiry = asyncio.get_running_loop().call_later(lifetime, self._drop, client, key)
        self._shelves.setdefault(client, {})[key] = _Item(data, member.group, expiry)

    def get(self, client: str | None, member: Membership, key: str) -> object:
        if (item := self._find(client, key)) is None:
            return None
        member.join(item.group, "that key")
        return marshal.loads(item.data)

    def delete(self, client: str | None, member: Membership, key: str) -> bool:
        item = self._to_change(client, member, key)
        self._drop(client, key)
        return item is not None

    def keys(self, client: str | None, member: Membership) -> list[str]:
        """A key's name is data too, so a strict group's are shown only inside it."""
        shelf = self._shelves.get(client, {})
        return sorted(key for key, item in shelf.items() if item.group in (None, member.group))

    def clear(self) -> None:
        for client, shelf in list(self._shelves.items()):
            for key in list(shelf):
                self._drop(client, key)

    def _to_change(self, client: str | None, member: Membership, key: str) -> _Item | None:
        """Changing a key from another side of a group's wall would be a way to signal across it."""
        if (item := self._find(client, key)) is not None and item.group != member.group:
            problem = "that key was put from another side of a strict group's wall; use a new key"
            raise ToolError(problem, code="group-closed")
        return item

    def _find(self, client: str | None, key: str) -> _Item | None:
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            raise ToolError(
                "a key has up to 128 letters, digits, '_', '.' and '-', and starts with a letter "
                "or digit",
                code="invalid-arguments",
            )
        return self._shelves.get(client, {}).get(key)

    def _drop(self, client: str | None, key: str) -> None:
        if (item := self._shelves.get(client, {}).pop(key, None)) is not None:
            item.expiry.cancel()
            if not self._shelves[client]:
                del self._shelves[client]
