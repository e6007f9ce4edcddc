"""The pool, when its provider's account is capped or its creates must queue."""

import asyncio
import time

from remote_runtime import Runtime
from remote_runtime.host import pool
from remote_runtime.providers import CapacityError
from remote_runtime.testing import FakeProvider, returns
from tests.runtime.test_pool import GIB, OVERLOADED, Gate, sandboxes_of, until
from tests.support.endings import ending


class Capped(FakeProvider):
    def __init__(self, cap, **options):
        super().__init__(**{"default": returns(), **options})
        self.cap, self.refusals = cap, 0

    async def create(self, spec):
        if len(await self.list()) >= self.cap:
            self.refusals += 1
            raise CapacityError("the account is full")
        return await super().create(spec)


class Queued(FakeProvider):
    """Makes its first sandbox at once. The others wait until they are withdrawn."""

    def __init__(self):
        super().__init__(default=returns(), memory_bytes=GIB)
        self.withdrawals = {}

    def withdraw(self, name):
        self.withdrawals.setdefault(name, asyncio.Event()).set()

    async def create(self, spec):
        if self.sandboxes:
            await self.withdrawals.setdefault(spec.name, asyncio.Event()).wait()
            raise CapacityError("withdrawn")
        return await super().create(spec)


async def test_the_cap_is_learned_once_and_idle_sandboxes_make_room():
    provider = Capped(2)
    async with Runtime(provider) as runtime:
        results = [await runtime.run("1", tenant=tenant) for tenant in "abcde"]
        assert (len(set(sandboxes_of(results))), provider.refusals) == (5, 1)
        assert runtime.stats().setups_failed == 0


async def test_a_burst_of_tenants_is_served_within_the_cap():
    async with Runtime(Capped(2)) as runtime:
        results = await asyncio.gather(*(runtime.run("1", tenant=str(n)) for n in range(20)))
    assert len(set(sandboxes_of(results))) == 20


async def test_a_run_waits_for_a_busy_sandbox_at_the_cap():
    gate = Gate()
    provider = Capped(1, default=gate)
    async with Runtime(provider) as runtime:
        first = runtime.start("first", tenant="a")
        await until(lambda: gate.entered)
        second = runtime.start("second", tenant="b")
        await until(lambda: provider.refusals and runtime.stats().queued)
        provider.script(returns())
        gate.let_go()
        assert [ending(await handle.result()) for handle in (first, second)] == ["ok", "ok"]


async def test_an_account_that_others_have_filled_is_asked_again(monkeypatch):
    monkeypatch.setattr(pool, "_FIRST_PAUSE_SECONDS", 0.001)
    provider = Capped(0)
    async with Runtime(provider) as runtime:
        handle = runtime.start("1")
        await until(lambda: provider.refusals >= 3)
        provider.cap = 1
        assert (await handle.result()).ok


async def test_waiting_too_long_for_the_account_is_overloaded_and_says_why():
    async with Runtime(Capped(0), queue_seconds=0.05) as runtime:
        result = await runtime.run("1")
    assert (ending(result), result.error.may_have_run) == (OVERLOADED, False)
    assert "the account is full" in result.error.message


async def test_sandboxes_that_a_burst_no_longer_needs_are_withdrawn():
    provider = Queued()
    async with Runtime(provider) as runtime:
        results = await asyncio.gather(*(runtime.run("1") for _ in range(10)))
        assert set(sandboxes_of(results)) == {"fake-1"}
        await until(lambda: runtime.stats().sandboxes == 1)
        assert runtime.stats().sandboxes_started > 1
        assert runtime.stats().setups_failed == 0


async def test_closing_does_not_wait_for_a_queued_create():
    provider = Queued()
    async with Runtime(provider, setup_seconds=1000) as runtime:
        await runtime.run("1", tenant="a")
        waiting = runtime.start("1", tenant="b")
        await until(lambda: provider.withdrawals)
    assert ending(await waiting.result()) == ("abort", "disposal")


async def test_a_sandbox_near_its_end_warns_its_session_and_takes_no_new_work():
    fake = FakeProvider(default=returns())
    async with Runtime(fake) as runtime, runtime.session() as session:
        assert (await session.run("1")).state_note is None
        (sandbox,) = runtime._engine().pool._members
        sandbox._ready_at -= 3600
        fake.sandboxes[0].ends_at = time.monotonic() + 600
        step = await session.run("1")
        assert (step.usage.sandbox_id, step.state_lost) == ("fake-1", False)
        assert "will then be lost" in step.to_text()
        assert (await runtime.run("1")).usage.sandbox_id == "fake-2"
