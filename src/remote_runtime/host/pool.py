"""Which sandbox a run goes to, and when sandboxes are made and retired.

The rules:
- A sandbox belongs to the first tenant that it is given to, for good.
- A run is given only a sandbox that is ready and has room for its memory limit.
- At the maximum, a tenant with no sandbox gets one from a tenant that is idle or has had its turn.
- An idle session may offer its slot. That is taken when the pool is full, oldest offer first.
- If the provider refuses a sandbox for want of capacity, the number that exist is the maximum for a
  while. No run fails for that.
- A failed set-up fails the runs that had nothing else to wait for. After several, the next waits.
"""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from remote_runtime.host.sandbox import PooledSandbox
from remote_runtime.host.slot import Slot
from remote_runtime.settings import Settings

_RUNNER_BYTES = 64 * 2**20
_FAILURES_BEFORE_PAUSE = 3
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10


@dataclass(eq=False)
class _Member:
    """What the pool knows of a sandbox."""

    sandbox: PooledSandbox
    is_assigned: bool = False
    """False for a sandbox that is kept warm, until a tenant is given it."""
    tenant: str | None = None
    slots: set[Slot] = field(default_factory=set)
    served: int = 0
    last_used_at: float = 0
    is_withdrawn: bool = False
    timer: asyncio.TimerHandle | None = None

    @property
    def will_come_free(self) -> bool:
        return all(slot.will_come_free for slot in self.slots)

    @property
    def activity(self) -> int:
        """0 if it is empty, 1 if it has only idle sessions, and 2 if it may take long to drain."""
        is_busy = any(slot.offered_at is None and not slot.is_leaving for slot in self.slots)
        return bool(self.slots) + is_busy


class Pool:
    def __init__(
        self,
        settings: Settings,
        make_sandbox: Callable[[bool, str | None], PooledSandbox],
        *,
        own_memory: bool,
        on_empty: Callable[[], None],
    ) -> None:
        """`own_memory`: each sandbox has memory of its own, so that another one gives more.

        `on_empty` is called when the last sandbox of a closed pool has ended.
        """
        self.started = self.failed = 0
        self._settings = settings
        self._make_sandbox = make_sandbox
        self._on_empty = on_empty
        self._own_memory = own_memory
        self._loop = asyncio.get_running_loop()
        self._maximum = settings.max_sandboxes
        self._refusal = ""  # the provider's latest, for want of capacity
        self._was_refused = False  # since a sandbox last became ready
        self._members: dict[PooledSandbox, _Member] = {}
        self._members_of: dict[str | None, list[_Member]] = {}  # by tenant
        self._waiting: OrderedDict[str | None, OrderedDict[Slot, None]] = OrderedDict()
        self._orphans: dict[PooledSandbox, asyncio.Task[None]] = {}
        self._not_confirmed_gone: set[PooledSandbox] = set()
        self._typical_bytes: float | None = None if own_memory else math.inf
        self._failures = 0  # in a row
        self._pause: asyncio.TimerHandle | None = None
        self._capacity_timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    @property
    def sizes(self) -> tuple[int, int]:
        """How many sandboxes there are, and how many of them are idle."""
        members = list(self._members.values())  # at once, since any thread may ask
        idle = [m for m in members if m.sandbox.is_ready and m.sandbox.is_usable and not m.slots]
        return len(members) + len(self._orphans), len(idle)

    @property
    def growth_limit(self) -> str:
        """What keeps the pool from growing, in words for a run that has waited too long."""
        is_full = len(self._members) >= self._settings.max_sandboxes
        return "max_sandboxes" if is_full or not self._refusal else self._refusal

    def request(self, tenant: str | None, memory_bytes: int) -> Slot:
        slot = Slot(tenant, memory_bytes, self._release, self._on_offer)
        self._waiting.setdefault(tenant, OrderedDict())[slot] = None
        self.dispatch()
        return slot

    def take_beside(self, other: Slot) -> Slot | None:
        """Grant a slot like `other` in the same sandbox, if that has room now."""
        slot = Slot(other.tenant, other.memory_bytes, self._release, self._on_offer)
        member = self._members.get(other.sandbox)
        if member is None or other.tenant in self._waiting or not self._has_room(member, slot):
            return None
        self._grant(member, slot)
        return slot

    def is_starting_for(self, tenant: str | None) -> bool:
        """A sandbox is on its way. After a refusal, one that has been asked for may not be."""
        return not self._was_refused and any(not m.sandbox.is_ready for m in self._of(tenant))

    def dispatch(self) -> None:
        """Grant what slots can be granted, and start, retire or withdraw sandboxes to suit.

        This goes over the sandboxes, and never over the waiting tenants, who may be far more.
        """
        if self._is_closed:
            return
        for member in self._members.values():
            if not member.sandbox.is_usable:
                self._retire(member)
        for tenant in self._members_of:
            if tenant in self._waiting:
                self._grant_slots(tenant)
        self._withdraw_unneeded()
        while needy := self._neediest():
            if not self._provide(needy[0]):
                self._make_room()
                self._reclaim_own_slots()
                return
        while len(self._usable()) < self._settings.min_sandboxes and self._may_start():
            self._start(is_assigned=False, tenant=None)

    def abandon(self) -> list[PooledSandbox]:
        """Once the event loop has been closed under it, give up the sandboxes that are left."""
        self._is_closed = True
        left = [sandbox for sandbox in self._members if not sandbox.ended.done()]
        return left + list(self._orphans)

    def inherit(self, orphans: list[PooledSandbox]) -> None:
        """Destroy what a closed event loop left. Nothing is started until that is done."""

        async def destroy(orphan: PooledSandbox) -> None:
            await orphan.destroy()
            del self._orphans[orphan]
            self.dispatch()

        self._orphans = {orphan: self._loop.create_task(destroy(orphan)) for orphan in orphans}

    def retire_all(self) -> None:
        self._is_closed = True
        for timer in filter(None, (self._pause, self._capacity_timer)):
            timer.cancel()
        for sandbox in self._members:
            sandbox.retire()

    async def wait_until_empty(self) -> None:
        """Wait for retired sandboxes to end, and try once more with any that would not."""
        await asyncio.gather(*(sandbox.ended for sandbox in self._members), *self._orphans.values())
        await asyncio.gather(*(each.ledger_entry.destroy() for each in self._not_confirmed_gone))

    def _usable(self) -> list[_Member]:
        return [member for member in self._members.values() if member.sandbox.is_usable]

    def _of(self, tenant: str | None) -> list[_Member]:
        return [member for member in self._members_of.get(tenant, ()) if member.sandbox.is_usable]

    def _neediest(self) -> list[str | None]:
        """Tenants get a sandbox each in turn, those with the fewest first."""
        needy = []
        for tenant in self._waiting:
            if not self._of(tenant):
                return [tenant]
            if self._needs_another(tenant):
                needy.append(tenant)
        return sorted(needy, key=lambda tenant: len(self._of(tenant)))

    def _assign(self, member: _Member, tenant: str | None) -> None:
        member.is_assigned, member.tenant = True, tenant
        self._members_of.setdefault(tenant, []).append(member)

    def _grant_slots(self, tenant: str | None) -> None:
        line = self._waiting[tenant]
        for member in self._of(tenant):
            while line and self._has_room(member, next(iter(line))):
                self._grant(member, line.popitem(last=False)[0])
        if not line:
            del self._waiting[tenant]

    def _grant(self, member: _Member, slot: Slot) -> None:
        member.slots.add(slot)
        member.served += 1
        member.sandbox.enter()
        slot.granted.set_result(member.sandbox)
        if member.served == self._settings.sandbox_max_runs:
            self._retire(member)

    def _retire(self, member: _Member) -> None:
        member.sandbox.retire()
        for slot in member.slots:
            slot.reclaim()

    def _has_room(self, member: _Member, slot: Slot) -> bool:
        if not (member.sandbox.is_ready and member.sandbox.is_usable):
            return False
        promised = slot.memory_bytes + sum(other.memory_bytes for other in member.slots)
        fits = promised <= self._room_in(member.sandbox) or not member.slots
        return fits and len(member.slots) < self._settings.runs_per_sandbox

    def _room_in(self, sandbox: PooledSandbox) -> float:
        known = sandbox.hello.memory_bytes if self._own_memory else None
        return known - _RUNNER_BYTES if known else math.inf

    def _withdraw_unneeded(self) -> None:
        """A burst of runs is often over before all the sandboxes that it asked for exist."""
        for member in self._members.values():
            is_awaited = not member.is_assigned or member.tenant in self._waiting
            if not (member.sandbox.readiness.done() or member.is_withdrawn or is_awaited):
                member.is_withdrawn = True
                member.sandbox.withdraw()

    def _needs_another(self, tenant: str | None) -> bool:
        line, settings = self._waiting[tenant], self._settings
        each: float = min(settings.runs_per_sandbox, settings.sandbox_max_runs or math.inf)
        if self._typical_bytes is not None:  # until one has started, hope for the best
            each = min(each, max(1, self._typical_bytes / next(iter(line)).memory_bytes))
        starting = sum(not member.sandbox.is_ready for member in self._of(tenant))
        return starting * int(each) < len(line)

    def _provide(self, tenant: str | None) -> bool:
        if spare := [member for member in self._usable() if not member.is_assigned]:
            member = max(spare, key=lambda member: member.sandbox.is_ready)
            self._assign(member, tenant)
            self._grant_slots(tenant)
        elif self._may_start():
            self._start(is_assigned=True, tenant=tenant)
        else:
            return False
        return True

    def _may_start(self) -> bool:
        is_probing = self._failures > 0 and not all(m.sandbox.is_ready for m in self._usable())
        is_held_back = self._pause is not None or is_probing or bool(self._orphans)
        return len(self._members) < self._maximum and not is_held_back

    def _make_room(self) -> None:
        """Retire sandboxes for the tenants that have none that will come free."""
        candidates = [member for member in self._members.values() if member.will_come_free]
        provided_for = {m.tenant for m in candidates if m.is_assigned and m.sandbox.is_usable}
        stuck = len(self._waiting) - sum(tenant in self._waiting for tenant in provided_for)
        lacking = stuck - (self._maximum - len(self._members))
        for activity in range(3):
            group = [member for member in candidates if member.activity == activity]
            victims = [m for m in group if m.sandbox.is_ready and m.sandbox.is_usable]
            lacking -= sum(not member.sandbox.is_usable for member in group)
            victims.sort(key=lambda member: (-len(self._of(member.tenant)), member.last_used_at))
            for member in victims[: max(0, lacking)]:
                self._retire(member)
                lacking -= 1

    def _reclaim_own_slots(self) -> None:
        """Have a tenant's idle sessions make way for those of its runs that are waiting."""
        for tenant in self._members_of:
            if tenant in self._waiting:
                slots = [slot for member in self._of(tenant) for slot in member.slots]
                lacking = len(self._waiting[tenant]) - sum(slot.is_leaving for slot in slots)
                offers = {slot: slot.offered_at for slot in slots if slot.offered_at is not None}
                for slot in sorted(offers, key=offers.__getitem__)[: max(0, lacking)]:
                    slot.reclaim()

    def _on_offer(self, slot: Slot) -> None:
        if (member := self._members.get(slot.sandbox)) is not None:
            member.last_used_at = self._loop.time()
        if not slot.sandbox.is_usable:
            slot.reclaim()
        elif self._waiting:
            self.dispatch()

    def _start(self, *, is_assigned: bool, tenant: str | None) -> None:
        sandbox = self._make_sandbox(is_assigned, tenant)
        member = self._members[sandbox] = _Member(sandbox)
        if is_assigned:
            self._assign(member, tenant)
        self.started += 1
        sandbox.readiness.add_done_callback(lambda _: self._on_set_up(member))
        sandbox.ended.add_done_callback(lambda _: self._on_ended(member))

    def _on_set_up(self, member: _Member) -> None:
        sandbox = member.sandbox
        if self._is_closed:
            return
        if sandbox.is_ready:
            self._failures, self._typical_bytes = 0, self._room_in(sandbox)
            member.last_used_at, self._was_refused = self._loop.time(), False
            self._retire_when_due(member, self._loop.time() + self._settings.sandbox_max_seconds)
        elif not sandbox.was_over_capacity:
            self._on_failure(member)
        elif not member.is_withdrawn:
            self._learn_capacity(sandbox)
        self.dispatch()

    def _on_failure(self, member: _Member) -> None:
        self.failed += 1
        self._failures += 1
        if member.is_assigned and not self._of(member.tenant):
            for slot in self._waiting.pop(member.tenant, ()):
                slot.granted.set_result(member.sandbox)
        if self._failures >= _FAILURES_BEFORE_PAUSE and self._pause is None:
            doublings = min(self._failures - _FAILURES_BEFORE_PAUSE, 10)
            seconds = min(_FIRST_PAUSE_SECONDS * 2**doublings, _LONGEST_PAUSE_SECONDS)
            self._pause = self._loop.call_later(seconds, self._end_pause)

    def _end_pause(self) -> None:
        self._pause = None
        self.dispatch()

    def _learn_capacity(self, refused: PooledSandbox) -> None:
        """Other processes may share the account, so what is learned here is soon forgotten."""
        failure = refused.readiness.result()
        assert failure is not None
        self._maximum = sum(not sandbox.was_over_capacity for sandbox in self._members)
        self._refusal, self._was_refused = failure.message, True
        if self._capacity_timer is not None:
            self._capacity_timer.cancel()
        # With no sandbox at all, nothing but asking again can help the runs that wait.
        seconds = _LONGEST_PAUSE_SECONDS if self._maximum else 4 * _FIRST_PAUSE_SECONDS
        self._capacity_timer = self._loop.call_later(seconds, self._forget_capacity)

    def _forget_capacity(self) -> None:
        self._maximum = self._settings.max_sandboxes
        self.dispatch()

    def _on_ended(self, member: _Member) -> None:
        sandbox = member.sandbox
        del self._members[sandbox]
        if member.is_assigned:
            self._members_of[member.tenant].remove(member)
            if not self._members_of[member.tenant]:
                del self._members_of[member.tenant]
        if member.timer is not None:
            member.timer.cancel()
        if sandbox.ended.cancelled() or sandbox.was_cancelled:
            self._is_closed = True  # the event loop is shutting down
        elif sandbox.ended.result() is not None:
            self._not_confirmed_gone.add(sandbox)
        if self._is_closed and not self._members:
            self._on_empty()
        self.dispatch()

    def _release(self, slot: Slot) -> None:
        if not slot.granted.done():
            del self._waiting[slot.tenant][slot]
            if not self._waiting[slot.tenant]:
                del self._waiting[slot.tenant]
                self._withdraw_unneeded()
        elif slot.sandbox.is_ready:
            slot.sandbox.leave()
            if (member := self._members.get(slot.sandbox)) is not None:
                member.slots.remove(slot)
                member.last_used_at = self._loop.time()
            self.dispatch()

    def _retire_when_due(self, member: _Member, too_old_at: float) -> None:
        """Retire a sandbox that is too old or has been idle too long, or look again later."""
        now, idle_seconds = self._loop.time(), self._settings.sandbox_idle_seconds
        idle_at = (now if member.slots else member.last_used_at) + idle_seconds
        is_surplus = len(self._usable()) > self._settings.min_sandboxes
        if now >= too_old_at or (now >= idle_at and is_surplus):
            member.sandbox.retire()
            self.dispatch()
        else:
            due_at = min(too_old_at, idle_at if idle_at > now else now + idle_seconds)
            member.timer = self._loop.call_at(due_at, self._retire_when_due, member, too_old_at)
