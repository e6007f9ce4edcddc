"""Removing a sandbox that its host could not, for the guardian and for `gc`."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from remote_runtime.ownership.ledger import Ledger, Row
from remote_runtime.providers.registry import provider_named
from remote_runtime.providers.seam import Provider

LATE_SECONDS = 30
"""How long after its deadline an unanswered create is still expected to land."""
ATTEMPT_SECONDS = 30
"""How long one attempt to remove a sandbox may take."""

_SETTLING_SECONDS = 4
_LOOK_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30


async def remove(provider: Provider, name: str, *, may_appear: bool) -> bool:
    """Destroy it. Return whether that is the end of it, or whether it may yet appear."""
    # A name is created only once, so a sandbox that has been seen will not come again.
    is_final = not may_appear or name in await provider.list()
    await provider.destroy(name)
    return is_final


async def reclaim(
    ledger: Ledger, row: Row, secrets: Mapping[str, Any], *, retry_seconds: float
) -> str | None:
    """Remove a row's sandbox and then the row, whose lock the caller holds; or say why not."""
    try:
        provider = provider_named(row.provider, **{**row.options, **secrets})
        if row.state == "creating":
            deadline = row.may_appear_until - LATE_SECONDS
            if await provider.wait_out_create(row.name, max(0, deadline - time.time())):
                soon = min(row.may_appear_until, time.time() + _SETTLING_SECONDS)
                row = replace(row, may_appear_until=soon)
    except Exception as error:
        return await _keep(ledger, row, error)

    give_up_at, pause = time.monotonic() + retry_seconds, _LOOK_SECONDS
    while True:
        may_appear = row.state in ("creating", "unconfirmed") and time.time() < row.may_appear_until
        try:
            async with asyncio.timeout(ATTEMPT_SECONDS):
                is_final = await remove(provider, row.name, may_appear=may_appear)
        except Exception as error:
            problem = await _keep(ledger, row, error)
            if time.monotonic() >= give_up_at:
                return problem
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        else:
            if is_final:
                await asyncio.to_thread(ledger.delete, row.name)
                return None
            await asyncio.sleep(_LOOK_SECONDS)


async def _keep(ledger: Ledger, row: Row, error: Exception) -> str:
    problem = str(error) or type(error).__name__
    state = "removing" if row.state == "live" else row.state
    await asyncio.to_thread(ledger.update, replace(row, state=state, problem=problem))
    return problem
