"""What a named session does while nobody is using it.

One that is saved, and has no work going, offers its slot to the pool. Any other is checked now and
then, and is saved once that can be done.
"""

import asyncio
from contextlib import suppress
from enum import Enum, auto
from typing import TYPE_CHECKING

from remote_runtime.protocol.endings import FailureError

if TYPE_CHECKING:
    from remote_runtime.host.saving.named import NamedSession

_FIRST_CHECK_SECONDS, _LONGEST_CHECK_SECONDS = 0.1, 5
_UNSAVEABLE_SECONDS = 60


class SaveStatus(Enum):
    SAVED = auto()
    PENDING = auto()
    """It has work going, or changes that the store has failed to take."""
    UNSAVEABLE = auto()
    """It has changes that cannot be saved until a step has made the state smaller or simpler."""


class Idler:
    def __init__(self, session: "NamedSession", idle_seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._session = session
        self._idle_seconds = idle_seconds
        self._began_at: float | None = None
        """Set for as long as the session is idle."""
        self._timer: asyncio.TimerHandle | None = None
        self._checks: set[asyncio.Task[None]] = set()

    def begin(self) -> None:
        self._began_at = self._loop.time()
        self._schedule(_FIRST_CHECK_SECONDS)

    def stop(self) -> None:
        """A check that has begun goes on, since it may be amid a commit. It has the turn."""
        self._began_at = None
        if self._timer is not None:
            self._timer.cancel()

    async def close(self) -> None:
        for check in self._checks:
            check.cancel()
        await asyncio.gather(*self._checks, return_exceptions=True)

    def _schedule(self, pause_seconds: float) -> None:
        session, began_at = self._session, self._began_at
        if session.slot is None or began_at is None or session.closed.done():
            return
        if self._timer is not None:
            self._timer.cancel()
        ends_at = began_at + self._idle_seconds
        if session.save_status is SaveStatus.PENDING:
            at = min(self._loop.time() + pause_seconds, ends_at)
            self._timer = self._loop.call_at(at, self._start_check, pause_seconds, at == ends_at)
        elif session.save_status is SaveStatus.SAVED:
            self._offer_slot(ends_at)
        else:
            at = min(began_at + _UNSAVEABLE_SECONDS, ends_at)
            self._timer = self._loop.call_at(at, self._offer_slot, ends_at)

    def _offer_slot(self, ends_at: float) -> None:
        if (slot := self._session.slot) is not None:
            self._timer = self._loop.call_at(ends_at, self._session.give_up_slot)
            slot.offer(self._session.give_up_slot)

    def _start_check(self, pause_seconds: float, is_last: bool) -> None:
        self._checks.add(check := asyncio.create_task(self._check(pause_seconds, is_last)))
        check.add_done_callback(self._checks.discard)

    async def _check(self, pause_seconds: float, is_last: bool) -> None:
        session, began_at = self._session, self._began_at
        turn = session.turns.request()
        try:
            if turn.is_admitted:
                with suppress(FailureError):
                    await session.save_between_steps(even_if_working=is_last)
                has_stayed_idle = began_at is not None and self._began_at == began_at
                if is_last and has_stayed_idle:
                    session.give_up_slot()
        finally:
            session.turns.release(turn)
        self._schedule(min(2 * pause_seconds, _LONGEST_CHECK_SECONDS))
