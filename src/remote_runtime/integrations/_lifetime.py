"""The runtime behind an adapter, whether it was given one or made its own, and when it closes."""

import asyncio
import threading

from remote_runtime import Runtime, SyncRuntime
from remote_runtime.integrations import _warm
from remote_runtime.integrations._threads import on_a_thread

_Leftovers = tuple[list[_warm.Handle], SyncRuntime | None]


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
            leftovers = self._let_go()
        _close(leftovers)

    async def aclose(self) -> None:
        with self._lock:
            leftovers = self._let_go()
        await _aclose(leftovers)

    def hold(self) -> None:
        with self._lock:
            self._holders += 1

    def release(self) -> None:
        """Undo a `hold`. The last one closes, but leaves a given runtime its unsaved sessions."""
        _close(self._released())

    async def arelease(self) -> None:
        await _aclose(self._released())

    def _released(self) -> _Leftovers:
        with self._lock:
            self._holders -= 1
            return (
                ([], None) if self._holders else self._let_go(keeps_unsaved=self.given is not None)
            )

    def _let_go(self, *, keeps_unsaved: bool = False) -> _Leftovers:
        own, self._own = self._own, None
        return self.sessions.retire_all(keeps_unsaved=keeps_unsaved), own


def _close(leftovers: _Leftovers) -> None:
    handles, own = leftovers
    if own is None:
        _warm.close(handles)
    else:
        own.close()  # and with it, its sessions


async def _aclose(leftovers: _Leftovers) -> None:
    handles, own = leftovers
    if own is None:
        await _warm.aclose(handles)
    else:
        await asyncio.shield(on_a_thread(own.close))
