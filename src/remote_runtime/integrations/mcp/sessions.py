"""The named sessions that `execute` runs in: whose they are, how many, and which stay open."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from remote_runtime import RunResult, StoreError
from remote_runtime.codemode import CodeMode, CodeSession
from remote_runtime.integrations._endings import is_unsaved_after

MAX_NAME_CHARS = 128
_MAX_OPEN = 8
_MAX_STORED = 1000
_CLIENT_CHARS = 200
_LISTING_SECONDS = 60


class TooManySessionsError(Exception):
    """Its message is for the model."""


def is_session_name(value: object) -> bool:
    if not isinstance(value, str):
        return False
    return bool(value.strip()) and len(value) <= MAX_NAME_CHARS and value.isprintable()


def tenant_for(client: str, gateway: str) -> str:
    """Both are quoted, so that no other pair gives the same text, and it is safe to print."""
    parts = (quote(part, errors="backslashreplace") for part in (client[:_CLIENT_CHARS], gateway))
    return ":".join(["mcp", *parts])


@dataclass
class _Handle:
    session: CodeSession
    calls: int = 0
    """How many are going, or waiting for their turn."""
    is_unsaved: bool = False


class Sessions:
    """The store has them all. The latest few stay open, so that they need not be restored."""

    def __init__(self, mode: CodeMode) -> None:
        self._mode = mode
        self._open: OrderedDict[tuple[str, str], _Handle] = OrderedDict()
        """By tenant and name. The least recently used is first."""
        self._names: dict[str, set[str]] = {}
        """By tenant, those in the store when it was last listed, and those opened since."""
        self._opening = asyncio.Lock()

    async def execute(self, tenant: str, name: str, code: str, **options: Any) -> RunResult:
        # The lock is fair, and a session queues its own steps, so calls keep their order.
        async with self._opening:
            if (key := (tenant, name)) not in self._open:
                await self._check_quota(tenant, name)
                self._open[key] = _Handle(self._mode.session(name=name, tenant=tenant))
            self._open.move_to_end(key)
        handle = self._open[key]
        handle.calls += 1
        try:
            result = await handle.session.execute(code, **options)
            handle.is_unsaved = is_unsaved_after(result, was_unsaved=handle.is_unsaved)
            return result
        finally:
            handle.calls -= 1
            await self._close_surplus()

    async def aclose(self) -> None:
        while self._open:
            await self._open.popitem()[1].session.aclose()

    async def _check_quota(self, tenant: str, name: str) -> None:
        """Raise if the tenant would have too many sessions.

        Listing the store is slow, so the names are cached until the quota seems to be reached.
        """
        names = self._names.get(tenant)
        if names is None or len(names) >= _MAX_STORED:
            try:
                async with asyncio.timeout(_LISTING_SECONDS):
                    stored = await self._mode.runtime.list_sessions(tenant=tenant)
            except (StoreError, TimeoutError):  # If the store is down, the step's result says so.
                return
            names = self._names[tenant] = {info.name for info in stored}
            names.update(opened for owner, opened in self._open if owner == tenant)
        if name not in names and len(names) >= _MAX_STORED:
            raise TooManySessionsError(
                f"this client has {_MAX_STORED} sessions, and can have no more; use one of them, "
                "leave out `session`, or ask the user to delete some with `remote-runtime sessions`"
            )
        names.add(name)

    async def _close_surplus(self) -> None:
        while len(self._open) > _MAX_OPEN:
            idle = [key for key, handle in self._open.items() if not handle.calls]
            if not idle:
                return
            # Closing a session loses whatever it has yet to save, so such a one goes last.
            oldest = min(idle, key=lambda key: self._open[key].is_unsaved)
            await self._open.pop(oldest).session.aclose()
