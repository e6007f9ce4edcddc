"""Renewing one sandbox's lifetime, and noticing when the plan's cap will end it.

The cap counts from the sandbox's start, or from its last resume. E2B names it only when refusing
a lifetime that is longer than all of it. A renewal that would pass it is trimmed in silence, so
each renewal is followed by a look at what was granted.
"""

import asyncio
import time
from contextlib import suppress

import e2b

from remote_runtime.providers.e2b.connection import Connection
from remote_runtime.providers.seam import ProviderError, SandboxGoneError

_RENEWAL_SECONDS = 20
_HOUR_SECONDS = 3600
_TOLERANCE_SECONDS = 1


class Lifetime:
    _renew_at: float
    _expires_at: float

    def __init__(self, connection: Connection, *, borrowed: bool, renewed_at: float) -> None:
        self._connection = connection
        self._account = connection.account
        self._borrowed = borrowed
        self._started_at = None if borrowed else renewed_at
        self._renewing = asyncio.Lock()
        self._note_renewal(renewed_at)

    @property
    def ends_at(self) -> float | None:
        cap_seconds = self._account.max_lifetime_seconds
        if cap_seconds is None or self._started_at is None:
            return None
        return self._started_at + cap_seconds

    async def keep_alive(self) -> float:
        async with self._renewing:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    await self._renew()
                except ProviderError as error:
                    if isinstance(error, SandboxGoneError) or time.monotonic() >= self._expires_at:
                        raise
                    # No run need fail while there is still time to try again.
                    self._renew_at = time.monotonic() + self._account.lifetime_seconds / 12
                else:
                    self._note_renewal(now)
                    await self.check_grant()
        return max(0.0, self._renew_at - time.monotonic())

    async def check_grant(self) -> None:
        """Learn from the lifetime that E2B has just granted. If it will not say, ask next time."""
        with suppress(ProviderError):
            self._note_grant(await self._account.info(self._connection.sandbox_id))

    def _note_grant(self, info: e2b.SandboxInfo) -> None:
        to_monotonic = time.monotonic() - time.time()
        self._started_at = info.started_at.timestamp() + to_monotonic
        life_seconds = (info.end_at - info.started_at).total_seconds()
        is_short = self._started_at + life_seconds < self._expires_at - _TOLERANCE_SECONDS
        # A wrong clock would make every grant look short, but only a cap is in whole hours.
        hours = round(life_seconds / _HOUR_SECONDS)
        is_whole = hours > 0 and abs(life_seconds - hours * _HOUR_SECONDS) <= _TOLERANCE_SECONDS
        if is_short and is_whole:
            self._account.max_lifetime_seconds = hours * _HOUR_SECONDS
        elif life_seconds > (self._account.max_lifetime_seconds or 0) + _TOLERANCE_SECONDS:
            self._account.max_lifetime_seconds = None  # The plan has changed.

    def _note_renewal(self, asked_at: float) -> None:
        self._renew_at = asked_at + self._account.lifetime_seconds / 3
        self._expires_at = asked_at + self._account.lifetime_seconds

    async def _renew(self) -> None:
        try:
            async with asyncio.timeout(_RENEWAL_SECONDS):
                await self._connection.send_despite_cuts("renew the lifetime", self._extend)
        except TimeoutError:
            raise ProviderError(
                f"could not renew the lifetime of E2B sandbox {self._connection.sandbox_id}: "
                f"no answer in {_RENEWAL_SECONDS} s"
            ) from None

    async def _extend(self, client: e2b.AsyncSandbox) -> None:
        if self._borrowed:
            # `set_timeout` would shorten a longer lifetime that the owner chose.
            await self._account.connect(client.sandbox_id)
        else:
            await client.set_timeout(self._account.lifetime_seconds)
