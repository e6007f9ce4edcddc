"""Which sandbox a run goes to, and when it may start."""

import asyncio
from collections import OrderedDict

from remote_runtime.host.berth import Berth
from remote_runtime.host.threads import HostThreads
from remote_runtime.limits import Limits
from remote_runtime.providers.seam import Provider
from remote_runtime.settings import Settings


class Pool:
    """One sandbox for each tenant, replaced when it can no longer be used."""

    def __init__(
        self, provider: Provider, settings: Settings, limits: Limits, threads: HostThreads
    ) -> None:
        self._limits = limits
        self._threads = threads
        self._provider = provider
        self._settings = settings
        self._current: dict[str | None, Berth] = {}
        self._not_proved_gone: set[Berth] = set()

    def berth_for(self, tenant: str | None) -> Berth:
        berth = self._current.get(tenant)
        if berth is not None and berth.is_usable:
            return berth
        if berth is not None:
            berth.retire()
        fresh = self._current[tenant] = Berth(
            self._provider, self._settings, self._limits, tenant, self._threads
        )
        self._not_proved_gone.add(fresh)
        fresh.ended.add_done_callback(lambda _: self._forget(fresh, tenant))
        return fresh

    def retire_all(self) -> None:
        for berth in self._not_proved_gone:
            berth.retire()

    async def wait_until_empty(self) -> None:
        """Wait for retired sandboxes to end, and try once more with any that would not."""
        berths = list(self._not_proved_gone)
        problems = await asyncio.gather(*(berth.ended for berth in berths))
        stubborn = [berth for berth, problem in zip(berths, problems, strict=True) if problem]
        await asyncio.gather(*(berth.custody.destroy() for berth in stubborn))

    def _forget(self, berth: Berth, tenant: str | None) -> None:
        if self._current.get(tenant) is berth:
            del self._current[tenant]
        if berth.ended.cancelled() or berth.ended.result() is None:
            self._not_proved_gone.discard(berth)


class Admission:
    """Lets a bounded number of runs go at once, and a bounded number wait, in order."""

    def __init__(self, max_running: int, max_waiting: int) -> None:
        self._max_running = max_running
        self._max_waiting = max_waiting
        self._running = 0
        self._waiting: OrderedDict[asyncio.Future[None], None] = OrderedDict()

    @property
    def is_idle(self) -> bool:
        return self._running == 0

    def request(self) -> asyncio.Future[None] | None:
        """Return a ticket that resolves when it is its turn, or `None` if the queue is full."""
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self._running < self._max_running:
            self._running += 1
            ticket.set_result(None)
        elif len(self._waiting) < self._max_waiting:
            self._waiting[ticket] = None
        else:
            return None
        return ticket

    def release(self, ticket: asyncio.Future[None]) -> None:
        if not ticket.done():
            del self._waiting[ticket]
        elif self._waiting:
            self._waiting.popitem(last=False)[0].set_result(None)
        else:
            self._running -= 1
