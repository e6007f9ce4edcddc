"""When a run may start.

A bounded number go at once, and a bounded number wait. Each tenant waits in a line of its own, and
a free place goes to the tenant that has the fewest going.
"""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Callable

_LOOK_AGAIN_SECONDS = 0.1


class Ticket:
    def __init__(self, tenant: str | None) -> None:
        self.tenant = tenant
        self.admitted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        """False if there is no room for it to wait in."""
        self.is_aside = False


class Admission:
    def __init__(
        self, max_running: int, max_waiting: int, has_room: Callable[[int], bool] = lambda _: True
    ) -> None:
        self.running = 0
        self.waiting = 0
        self._max_running = max_running
        self._max_waiting = max_waiting
        self._has_room = has_room
        self._going: Counter[str | None] = Counter()
        # Tenants are in the order in which they were last served, which breaks ties.
        self._lines: dict[str | None, OrderedDict[Ticket, None]] = {}
        self._aside: Counter[str | None] = Counter()
        self._timer: asyncio.TimerHandle | None = None

    def request(self, tenant: str | None = None) -> Ticket:
        ticket = Ticket(tenant)
        self._lines.setdefault(tenant, OrderedDict())[ticket] = None
        self.waiting += 1
        self._advance()
        if self.waiting > self._max_waiting and not ticket.admitted.done():
            # From the longest line, so that one tenant's flood cannot shut the others out.
            line = max(self._lines.values(), key=lambda line: (len(line), ticket in line))
            refused = next(reversed(line))
            self._leave_line(refused)
            refused.admitted.set_result(False)
        return ticket

    def step_aside(self, ticket: Ticket) -> bool:
        """Give up the place while waiting for something else. False if the queue is full."""
        is_tenants_first = self._max_waiting > 0 and not self._aside[ticket.tenant]
        if self.waiting >= self._max_waiting and not is_tenants_first:
            return False
        self._stop_running(ticket)
        ticket.is_aside = True
        self._aside[ticket.tenant] += 1
        self.waiting += 1
        self._advance()
        return True

    def step_back(self, ticket: Ticket) -> None:
        """Rejoin the tenant's line, at its head."""
        ticket.admitted = asyncio.get_running_loop().create_future()
        self._leave_aside(ticket)
        self._lines.setdefault(ticket.tenant, OrderedDict())[ticket] = None
        self._lines[ticket.tenant].move_to_end(ticket, last=False)
        self.waiting += 1
        self._advance()

    def release(self, ticket: Ticket) -> None:
        if ticket.is_aside:
            self._leave_aside(ticket)
        elif not ticket.admitted.done():
            self._leave_line(ticket)
        elif ticket.admitted.result():
            self._stop_running(ticket)
        self._advance()

    def _stop_running(self, ticket: Ticket) -> None:
        self.running -= 1
        _count_down(self._going, ticket.tenant)

    def _leave_aside(self, ticket: Ticket) -> None:
        ticket.is_aside = False
        self.waiting -= 1
        _count_down(self._aside, ticket.tenant)

    def _advance(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        while self._lines and self.running < self._max_running:
            # One run may always go, or a machine that is short for other reasons would run none.
            if self.running and not self._has_room(self.running):
                loop = asyncio.get_running_loop()
                self._timer = loop.call_later(_LOOK_AGAIN_SECONDS, self._advance)
                return
            tenant = self._next_tenant()
            line = self._lines[tenant] = self._lines.pop(tenant)
            ticket = next(iter(line))
            self._leave_line(ticket)
            self.running += 1
            self._going[tenant] += 1
            ticket.admitted.set_result(True)

    def _next_tenant(self) -> str | None:
        for tenant in self._lines:  # few can have runs going, so this ends early
            if tenant not in self._going:
                return tenant
        return min(self._lines, key=self._going.__getitem__)

    def _leave_line(self, ticket: Ticket) -> None:
        del self._lines[ticket.tenant][ticket]
        self.waiting -= 1
        if not self._lines[ticket.tenant]:
            del self._lines[ticket.tenant]


def _count_down(counts: Counter[str | None], tenant: str | None) -> None:
    counts[tenant] -= 1
    if not counts[tenant]:
        counts.pop(tenant)
