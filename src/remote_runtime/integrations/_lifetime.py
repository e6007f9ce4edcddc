"""The runtime behind an adapter, whether it was given one or made its own, and when it closes."""

import asyncio
import threading

from remote_runtime import Runtime, SyncRuntime
from remote_runtime.integrations import _warm
from remote_runtime.integrations._threads import on_a_thread

_Resources = tuple[list[_warm.Handle], SyncRuntime | None]
"""What is to be closed: idle sessions, and the runtime if the adapter made it."""


class Lifetime:
    """Its own runtime is a `SyncRuntime`, which outlasts any event loop and closes at exit."""

    def __init__(self, runtime: Runtime | SyncRuntime | None) -> None:
        self.given = runtime
        self.sessions = _warm.WarmSessions()
        self._own = SyncRuntime() if runtime is None else None  # now, to refuse a bad setting
        self._lock = threading.Lock()
        self._holders = 0

    @property
    def runtime(self) -> Runtime | SyncRuntime:
        return self.given or self.sync_runtime()

    def sync_runtime(self) -> SyncRuntime:
        if isinstance(self.given, Runtime):
            raise TypeError("a synchronous call needs a SyncRuntime, and was given a Runtime")
        with self._lock:
            if self.given is not None:
                return self.given
            self._own = self._own or SyncRuntime()
            return self._own

    def close(self) -> None:
        """Close its sessions, and the runtime if it made that. A later run opens others."""
        with self._lock:
            resources = self._take_resources()
        _close(resources)

    async def aclose(self) -> None:
        with self._lock:
            resources = self._take_resources()
        await _aclose(resources)

    def hold(self) -> None:
        """Count one more user, such as an agent's run, that needs the sessions to stay open."""
        with self._lock:
            self._holders += 1

    def release(self) -> None:
        """Undo a `hold`. The last one closes, but leaves a given runtime its unsaved sessions."""
        _close(self._remove_holder())

    async def arelease(self) -> None:
        await _aclose(self._remove_holder())

    def _remove_holder(self) -> _Resources:
        with self._lock:
            self._holders -= 1
            if self._holders:
                return [], None
            return self._take_resources(keeps_unsaved=self.given is not None)

    def _take_resources(self, *, keeps_unsaved: bool = False) -> _Resources:
        own, self._own = self._own, None
        return self.sessions.retire_all(keeps_unsaved=keeps_unsaved), own


def _close(resources: _Resources) -> None:
    handles, own = resources
    if own is None:
        _warm.close(handles)
    else:
        own.close()  # and with it, its sessions


async def _aclose(resources: _Resources) -> None:
    handles, own = resources
    if own is None:
        await _warm.aclose(handles)
    else:
        await asyncio.shield(on_a_thread(own.close))
