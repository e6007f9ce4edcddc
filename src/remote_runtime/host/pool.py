"""Which sandbox a run goes to, and when sandboxes are made and retired.

The rules:
- A sandbox belongs to the first tenant that it is given to, for good.
- A run is given only a sandbox that is ready and has room for its memory limit.
- At the maximum, a tenant with no sandbox gets one from a tenant that is idle or has had its turn.
- A failed set-up fails the runs that had nothing else to wait for. After several, the next waits.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from remote_runtime.host.berth import Berth
from remote_runtime.host.channel import Channel
from remote_runtime.protocol.endings import Failure
from remote_runtime.settings import Settings

_RUNNER_BYTES = 64 * 2**20
_PROMPT_ATTEMPTS = 3
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10


class Place:
    """Room in a sandbox, for one run or one session."""

    def __init__(self, pool: "Pool", tenant: str | None, memory_bytes: int) -> None:
        self.tenant = tenant
        self.memory_bytes = memory_bytes
        self.granted: asyncio.Future[Channel | Failure] = asyncio.get_running_loop().create_future()
        self.berth: Berth | None = None
        self.is_a_sessions = False
        self._pool = pool
        self._holders = 1

    def hold(self) -> None:
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if self._holders == 0:
            self._pool._vacate(self)


@dataclass(eq=False)
class _Member:
    berth: Berth
    is_assigned: bool
    tenant: str | None
    places: set[Place] = field(default_factory=set)
    served: int = 0
    last_used: float = 0
    is_ready: bool = False
    timers: dict[str, asyncio.TimerHandle] = field(default_factory=dict)

    @property
    def is_movable(self) -> bool:
        return not any(place.is_a_sessions for place in self.places)


class Pool:
    def __init__(
        self,
        settings: Settings,
        make_berth: Callable[[bool, str | None], Berth],
        *,
        own_memory: bool,
        on_empty: Callable[[], None],
    ) -> None:
        """`own_memory`: each sandbox has memory of its own, so that another one gives more.

        `on_empty` is called when the last sandbox of a closed pool has ended.
        """
        self.started = self.failed = 0
        self._settings = settings
        self._make_berth = make_berth
        self._on_empty = on_empty
        self._own_memory = own_memory
        self._loop = asyncio.get_running_loop()
        self._members: dict[Berth, _Member] = {}
        self._waiting: dict[str | None, deque[Place]] = {}
        self._not_proved_gone: set[Berth] = set()
        self._typical_bytes: float | None = None if own_memory else math.inf
        self._failures = 0
        self._pause: asyncio.TimerHandle | None = None
        self._is_closed = False

    @property
    def sizes(self) -> tuple[int, int]:
        """How many sandboxes there are, and how many of them are idle."""
        members = list(self._members.values())  # at once, since any thread may ask
        return len(members), sum(m.is_ready and m.berth.is_usable and not m.places for m in members)

    def request(self, tenant: str | None, memory_bytes: int) -> Place:
        place = Place(self, tenant, memory_bytes)
        self._waiting.setdefault(tenant, deque()).append(place)
        self.dispatch()
        return place

    def is_starting_for(self, tenant: str | None) -> bool:
        return any(not member.is_ready for member in self._of(tenant))

    def dispatch(self) -> None:
        if self._is_closed:
            return
        for member in self._members.values():
            if not member.berth.is_usable:
                member.berth.retire()
        for tenant in list(self._waiting):
            self._seat(tenant)
        # A sandbox each in turn, to those with the fewest first.
        while needy := [tenant for tenant in self._waiting if self._needs_another(tenant)]:
            if not self._provide(min(needy, key=lambda tenant: len(self._of(tenant)))):
                self._make_room(needy)
                return
        while len(self._usable()) < self._settings.min_sandboxes and self._may_start():
            self._start(is_assigned=False, tenant=None)

    def retire_all(self) -> None:
        self._is_closed = True
        if self._pause is not None:
            self._pause.cancel()
        for berth in self._members:
            berth.retire()

    async def wait_until_empty(self) -> None:
        """Wait for retired sandboxes to end, and try once more with any that would not."""
        await asyncio.gather(*(berth.ended for berth in self._members))
        await asyncio.gather(*(berth.custody.destroy() for berth in self._not_proved_gone))

    def _usable(self) -> list[_Member]:
        return [member for member in self._members.values() if member.berth.is_usable]

    def _of(self, tenant: str | None) -> list[_Member]:
        return [m for m in self._usable() if m.is_assigned and m.tenant == tenant]

    def _seat(self, tenant: str | None) -> None:
        line = self._waiting[tenant]
        for member in self._of(tenant):
            while line and self._has_room(member, line[0]):
                place = line.popleft()
                place.berth, member.served = member.berth, member.served + 1
                member.places.add(place)
                member.berth.enter()
                place.granted.set_result(member.berth.ready.result())
                if member.served == self._settings.sandbox_max_runs:
                    member.berth.retire()
        if not line:
            del self._waiting[tenant]

    def _has_room(self, member: _Member, place: Place) -> bool:
        if not (member.is_ready and member.berth.is_usable):
            return False
        promised = place.memory_bytes + sum(other.memory_bytes for other in member.places)
        fits = promised <= self._room_in(member.berth) or not member.places
        return fits and len(member.places) < self._settings.runs_per_sandbox

    def _room_in(self, berth: Berth) -> float:
        known = berth.memory_bytes if self._own_memory else None
        return math.inf if known is None else known - _RUNNER_BYTES

    def _needs_another(self, tenant: str | None) -> bool:
        line, settings = self._waiting[tenant], self._settings
        each: float = min(settings.runs_per_sandbox, settings.sandbox_max_runs or math.inf)
        if self._typical_bytes is not None:  # until one has started, hope for the best
            each = min(each, max(1, self._typical_bytes / line[0].memory_bytes))
        return sum(not member.is_ready for member in self._of(tenant)) * int(each) < len(line)

    def _provide(self, tenant: str | None) -> bool:
        if spare := [member for member in self._usable() if not member.is_assigned]:
            member = max(spare, key=lambda member: member.is_ready)
            member.is_assigned, member.tenant = True, tenant
            self._seat(tenant)
        elif self._may_start():
            self._start(is_assigned=True, tenant=tenant)
        else:
            return False
        return True

    def _may_start(self) -> bool:
        is_probing = self._failures > 0 and any(not member.is_ready for member in self._usable())
        has_space = len(self._members) < self._settings.max_sandboxes
        return has_space and self._pause is None and not is_probing

    def _make_room(self, needy: list[str | None]) -> None:
        """Retire sandboxes for the tenants that have none that will come free."""
        movable = [member for member in self._members.values() if member.is_movable]
        stuck = sum(not any(member.is_movable for member in self._of(tenant)) for tenant in needy)
        lacking = stuck - (self._settings.max_sandboxes - len(self._members))
        for is_busy in (False, True):  # one that is busy may take long to drain
            group = [member for member in movable if bool(member.places) == is_busy]
            victims = [member for member in group if member.is_ready and member.berth.is_usable]
            lacking -= sum(not member.berth.is_usable for member in group)
            victims.sort(key=lambda member: (-len(self._of(member.tenant)), member.last_used))
            for member in victims[: max(0, lacking)]:
                member.berth.retire()
                lacking -= 1

    def _start(self, *, is_assigned: bool, tenant: str | None) -> None:
        berth = self._make_berth(is_assigned, tenant)
        member = self._members[berth] = _Member(berth, is_assigned, tenant)
        self.started += 1
        berth.ready.add_done_callback(lambda _: self._on_ready(member))
        berth.ended.add_done_callback(lambda _: self._on_ended(member))

    def _on_ready(self, member: _Member) -> None:
        berth = member.berth
        if isinstance(failure := berth.ready.result(), Failure):
            self._on_failure(member, failure)
        else:
            member.is_ready, self._failures, self._typical_bytes = True, 0, self._room_in(berth)
            self._set_timer(member, "age", self._settings.sandbox_max_seconds)
            self._rest(member)
        self.dispatch()

    def _on_failure(self, member: _Member, failure: Failure) -> None:
        if self._is_closed:
            return
        self.failed += 1
        self._failures += 1
        if member.is_assigned and not self._of(member.tenant):
            for place in self._waiting.pop(member.tenant, ()):
                place.berth = member.berth
                place.granted.set_result(failure)
        if self._failures >= _PROMPT_ATTEMPTS and self._pause is None:
            doublings = min(self._failures - _PROMPT_ATTEMPTS, 10)
            seconds = min(_FIRST_PAUSE_SECONDS * 2**doublings, _LONGEST_PAUSE_SECONDS)
            self._pause = self._loop.call_later(seconds, self._resume)

    def _resume(self) -> None:
        self._pause = None
        self.dispatch()

    def _on_ended(self, member: _Member) -> None:
        berth = member.berth
        del self._members[berth]
        for timer in member.timers.values():
            timer.cancel()
        if berth.ended.cancelled() or berth.was_cancelled:
            self._is_closed = True  # the event loop is shutting down
        elif berth.ended.result() is not None:
            self._not_proved_gone.add(berth)
        if self._is_closed and not self._members:
            self._on_empty()
        self.dispatch()

    def _vacate(self, place: Place) -> None:
        if not place.granted.done():
            self._waiting[place.tenant].remove(place)
            if not self._waiting[place.tenant]:
                del self._waiting[place.tenant]
        elif place.berth is not None and isinstance(place.granted.result(), Channel):
            place.berth.leave()
            if (member := self._members.get(place.berth)) is not None:
                member.places.remove(place)
                self._rest(member)
            self.dispatch()

    def _rest(self, member: _Member) -> None:
        member.last_used = self._loop.time()
        if not member.places:
            self._set_timer(member, "idle", self._settings.sandbox_idle_seconds)

    def _set_timer(self, member: _Member, name: str, seconds: float) -> None:
        if name in member.timers:
            member.timers[name].cancel()
        member.timers[name] = self._loop.call_later(seconds, self._expire, member, name)

    def _expire(self, member: _Member, timer: str) -> None:
        is_needed = member.places or len(self._usable()) <= self._settings.min_sandboxes
        if timer == "age" or not is_needed:
            member.berth.retire()
            self.dispatch()
        elif not member.places:
            self._set_timer(member, "idle", self._settings.sandbox_idle_seconds)
