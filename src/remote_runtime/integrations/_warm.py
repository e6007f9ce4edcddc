"""The sessions that an adapter keeps open, so that a conversation's next step restores nothing."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from remote_runtime import RunResult, Session, SyncSession
from remote_runtime.integrations._endings import is_unsaved_after
from remote_runtime.integrations._threads import on_a_thread

MOST_IDLE_SESSIONS = 64


@dataclass(eq=False)
class Handle:
    session: Any
    """A `Session` if it has a `loop`, and otherwise a `SyncSession`."""
    loop: asyncio.AbstractEventLoop | None
    users: int = 0
    is_unsaved: bool = False
    """Its last step could not be saved, so it may hold more than the store does."""
    closes_once_idle: bool = False
    """It is closed as soon as nothing uses it."""
    closes_once_saved: bool = False
    """It is closed as soon as nothing uses it, and it is saved."""

    def record(self, result: RunResult) -> RunResult:
        """Record whether a step was saved, and return its result."""
        self.is_unsaved = is_unsaved_after(result, was_unsaved=self.is_unsaved)
        return result


class WarmSessions:
    """Keeps up to `MOST_IDLE_SESSIONS` idle sessions open, and closes the least recently used."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._handles: dict[Hashable, Handle] = {}
        """The least recently used comes first."""

    @contextmanager
    def use(self, key: Hashable, open_session: Callable[[], SyncSession]) -> Iterator[Handle]:
        handle = self._borrow(key, open_session, None)
        try:
            yield handle
        finally:
            close(self._give_back(key, handle))

    @asynccontextmanager
    async def ause(
        self, key: Hashable, open_session: Callable[[], Session]
    ) -> AsyncIterator[Handle]:
        loop = asyncio.get_running_loop()
        key = (key, loop)  # A session's sandbox belongs to one event loop.
        handle = self._borrow(key, open_session, loop)
        try:
            yield handle
        finally:
            await aclose(self._give_back(key, handle))

    def retire_all(self, *, keeps_unsaved: bool) -> list[Handle]:
        """Return the idle ones, for the caller to close. The others close after their calls."""
        with self._lock:
            for handle in self._handles.values():
                handle.closes_once_saved = True
                handle.closes_once_idle |= not keeps_unsaved
            return self._take_surplus()

    def _borrow(
        self,
        key: Hashable,
        open_session: Callable[[], Session | SyncSession],
        loop: asyncio.AbstractEventLoop | None,
    ) -> Handle:
        with self._lock:
            if (handle := self._handles.get(key)) is not None:
                handle.users += 1
                return handle
        # Outside the lock, since it reads the first files. One that is never used holds nothing.
        opened = Handle(open_session(), loop)
        with self._lock:
            handle = self._handles.setdefault(key, opened)
            handle.users += 1
            return handle

    def _give_back(self, key: Hashable, handle: Handle) -> list[Handle]:
        with self._lock:
            handle.users -= 1
            self._handles[key] = self._handles.pop(key)
            return self._take_surplus()

    def _take_surplus(self) -> list[Handle]:
        idle = {key: handle for key, handle in self._handles.items() if not handle.users}
        surplus = [key for key, handle in idle.items() if not _is_wanted(handle)]
        wanted = [key for key, handle in idle.items() if _is_wanted(handle)]
        wanted.sort(key=lambda key: idle[key].is_unsaved)  # Unsaved ones are closed last.
        surplus += wanted[: max(0, len(wanted) - MOST_IDLE_SESSIONS)]
        return [self._handles.pop(key) for key in surplus]


def close(handles: list[Handle]) -> None:
    """A `Session` is only told to close, since its event loop may be on this very thread."""
    for handle in handles:
        if handle.loop is None:
            handle.session.close()
        else:
            _begin_closing(handle.session, handle.loop)


async def aclose(handles: list[Handle]) -> None:
    """The closing goes on even if the caller is cancelled."""
    here, closings = asyncio.get_running_loop(), []
    if synchronous := [handle for handle in handles if handle.loop is None]:
        closings.append(on_a_thread(lambda: close(synchronous)))
    for handle in handles:
        closing = handle.loop and _begin_closing(handle.session, handle.loop)
        if closing and handle.loop is here:
            closings.append(asyncio.wrap_future(closing))
    if closings:
        await asyncio.shield(asyncio.gather(*closings))


def _begin_closing(session: Session, loop: asyncio.AbstractEventLoop) -> Future[None] | None:
    """Close it on its own event loop. If that has stopped, it is left to its runtime."""
    if loop.is_running():
        with suppress(RuntimeError):  # it has closed just now
            return asyncio.run_coroutine_threadsafe(session.aclose(), loop)
    return None


def _is_wanted(handle: Handle) -> bool:
    if handle.closes_once_idle or (handle.loop is not None and handle.loop.is_closed()):
        return False
    return handle.is_unsaved or not handle.closes_once_saved
