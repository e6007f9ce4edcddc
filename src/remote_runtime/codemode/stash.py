"""Values that a client's programs keep between runs, on the host."""

import math
import re
import threading
import time
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from remote_runtime.codemode.errors import ToolError
from remote_runtime.codemode.membership import Membership, Provenance
from remote_runtime.codemode.packing import Packed

_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_LONGEST_WAIT_SECONDS = 24 * 3600


class StashLimits(BaseModel):
    """For each client."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    keys: PositiveInt = 256
    value_bytes: PositiveInt = 16 * 2**20
    total_bytes: PositiveInt = 128 * 2**20
    seconds: PositiveFloat = 3600


@dataclass(frozen=True)
class _Item:
    value: Packed
    provenance: Provenance
    expires_at: float


class Stash:
    """Usable from any event loop. Each use drops expired items, and a timer thread does so too."""

    def __init__(self, limits: StashLimits) -> None:
        self._limits = limits
        self._items_by_client: dict[str | None, dict[str, _Item]] = {}
        self._lock = threading.Lock()
        self._sweeper: threading.Timer | None = None
        self._sweep_at = math.inf

    def put(
        self,
        client: str | None,
        membership: Membership,
        key: str,
        value: Packed,
        seconds: float | None,
    ) -> None:
        limits, size = self._limits, len(value.data)
        if seconds is not None and (type(seconds) not in (int, float) or not seconds > 0):
            raise ToolError("seconds must be a positive number", code="invalid-arguments")
        with self._lock:
            self._find_changeable(client, membership, key)
            others = [item for name, item in self._items_of(client).items() if name != key]
            for is_over, problem in (
                (size > limits.value_bytes, f"a value may have {limits.value_bytes} bytes"),
                (len(others) >= limits.keys, f"it may have {limits.keys} keys; delete some"),
                (
                    size + sum(len(item.value.data) for item in others) > limits.total_bytes,
                    f"it may hold {limits.total_bytes} bytes in all; delete some keys",
                ),
            ):
                if is_over:
                    raise ToolError(f"the stash cannot take this: {problem}", code="stash-full")
            expires_at = time.monotonic() + min(seconds or limits.seconds, limits.seconds)
            item = _Item(value, membership.provenance(), expires_at)
            self._items_by_client.setdefault(client, {})[key] = item
            self._sweep_by(expires_at)

    def get(self, client: str | None, membership: Membership, key: str) -> Packed | None:
        with self._lock:
            if (item := self._find(client, key)) is None:
                return None
        membership.join(item.provenance, "that key")
        return item.value

    def delete(self, client: str | None, membership: Membership, key: str) -> bool:
        with self._lock:
            if self._find_changeable(client, membership, key) is None:
                return False
            del self._items_by_client[client][key]
            return True

    def keys(self, client: str | None, membership: Membership) -> list[str]:
        """A key's name is data too, so a strict group's are shown only inside it."""
        shown = (None, membership.provenance().group)
        with self._lock:
            items = self._items_of(client)
            return sorted(key for key, item in items.items() if item.provenance.group in shown)

    def clear(self) -> None:
        with self._lock:
            self._items_by_client.clear()
            if self._sweeper is not None:
                self._sweeper.cancel()
            self._sweeper, self._sweep_at = None, math.inf

    def _find_changeable(
        self, client: str | None, membership: Membership, key: str
    ) -> _Item | None:
        """Only the group that put a key may change it, or a change could signal to another."""
        group = membership.provenance().group
        if (item := self._find(client, key)) is not None and item.provenance.group != group:
            problem = "that key was put under another strict group, or under none; use a new key"
            raise ToolError(problem, code="group-closed")
        return item

    def _find(self, client: str | None, key: str) -> _Item | None:
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            raise ToolError(
                "a key has up to 128 letters, digits, '_', '.' and '-', and starts with a letter "
                "or digit",
                code="invalid-arguments",
            )
        return self._items_of(client).get(key)

    def _items_of(self, client: str | None) -> dict[str, _Item]:
        """The client's items, after dropping those that have expired."""
        items, now = self._items_by_client.get(client, {}), time.monotonic()
        for key in [key for key, item in items.items() if item.expires_at <= now]:
            del items[key]
        if not items:
            self._items_by_client.pop(client, None)
        return items

    def _sweep_by(self, deadline: float) -> None:
        # On whole seconds, so that no program can cause more than one sweep a second.
        now = time.monotonic()
        deadline = math.ceil(min(deadline, now + _LONGEST_WAIT_SECONDS))
        if self._sweeper is not None:
            if self._sweep_at <= deadline and self._sweeper.is_alive():  # a fork leaves it dead
                return
            self._sweeper.cancel()
        self._sweep_at = min(self._sweep_at, deadline)
        self._sweeper = threading.Timer(self._sweep_at - now, self._sweep)
        self._sweeper.name, self._sweeper.daemon = "remote-runtime-stash", True
        self._sweeper.start()

    def _sweep(self) -> None:
        with self._lock:
            if self._sweeper is not threading.current_thread():  # it was replaced as it fired
                return
            self._sweeper, self._sweep_at = None, math.inf
            clients = list(self._items_by_client)
        for client in clients:
            with self._lock:  # for one client at a time, since an event loop may be waiting
                if items := self._items_of(client):
                    self._sweep_by(min(item.expires_at for item in items.values()))
