"""Many runs and tenants over a bounded set of sandboxes."""

import asyncio
import itertools
import random

import pytest

from remote_runtime import ConfigurationError, Limits, Runtime, SyncRuntime
from remote_runtime.host import pool
from remote_runtime.providers.local import headroom
from remote_runtime.testing import FakeProvider, hangs, returns
from tests.support.endings import ending
from tests.support.leaks import eventually

GIB = 2**30
OVERLOADED = ("overloaded", "setup")


class Gate:
    """A script whose runs wait until they are let go."""

    def __init__(self):
        self.entered, self._waiting = [], []

    async def __call__(self, program):
        self.entered.append(program.code)
        self._waiting.append(release := asyncio.Event())
        await release.wait()

    def let_go(self, count=None):
        for release in self._waiting[:count]:
            release.set()
        del self._waiting[:count]


async def until(condition):
    assert await asyncio.to_thread(eventually, condition)


def sandboxes_of(results):
    return [result.raise_for_error().usage.sandbox_id for result in results]


async def test_the_warm_minimum_is_started_at_once_used_and_kept_up():
    fake = FakeProvider(default=returns())
    async with Runtime(fake, min_sandboxes=2, sandbox_idle_seconds=0.01) as runtime:
        await until(lambda: runtime.stats().idle_sandboxes == 2)
        assert sandboxes_of([await runtime.run("1", tenant=t) for t in "aba"]) == [
            "fake-1",
            "fake-2",
            "fake-1",
        ]
        fake.sandboxes[0].processes[0].exit()
        await until(lambda: (runtime.stats().idle_sandboxes, len(fake.sandboxes)) == (2, 3))
    assert await fake.list() == []


def test_the_sync_front_starts_the_warm_minimum_too():
    with SyncRuntime(FakeProvider(), min_sandboxes=1) as runtime:
        assert eventually(lambda: runtime.stats().idle_sandboxes == 1)


def test_an_event_loop_that_ends_is_not_given_more_warm_sandboxes():
    fake = FakeProvider(default=returns())
    asyncio.run(Runtime(fake, min_sandboxes=2).run("1"))
    assert [sandbox.destroyed for sandbox in fake.sandboxes] == [True, True]


def test_a_minimum_over_the_maximum_is_refused():
    with pytest.raises(ConfigurationError, match="max_sandboxes"):
        Runtime(min_sandboxes=33)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [3, 3]),
        ({"limits": Limits(memory_bytes="256MiB")}, [6]),
        ({"runs_per_sandbox": 2}, [2, 2, 2]),
        ({"limits": Limits(memory_bytes="8GiB")}, [1] * 6),
    ],
)
async def test_a_sandbox_gets_as_many_runs_as_its_memory_holds(options, expected):
    gate = Gate()
    async with Runtime(FakeProvider(default=gate, memory_bytes=4 * GIB), **options) as runtime:
        handles = [runtime.start("1") for _ in range(6)]
        await until(lambda: len(gate.entered) == 6)
        gate.let_go()
        used = sandboxes_of([await handle.result() for handle in handles])
    assert [used.count(name) for name in sorted(set(used))] == expected


@pytest.mark.parametrize("provider", ["local"], indirect=True)
async def test_one_setting_gives_every_run_its_own_sandbox(provider, monkeypatch):
    monkeypatch.setenv("REMOTE_RUNTIME_SANDBOX_MAX_RUNS", "1")
    async with Runtime(provider, max_sandboxes=2) as runtime:
        assert (
            len(set(sandboxes_of(await asyncio.gather(*(runtime.run("1") for _ in range(5)))))) == 5
        )


@pytest.mark.parametrize("setting", ["sandbox_idle_seconds", "sandbox_max_seconds"])
async def test_a_sandbox_expires_but_never_under_a_run(setting):
    gate = Gate()
    fake = FakeProvider(gate, returns())
    async with Runtime(fake, **{setting: 0.01}) as runtime:
        handle = runtime.start("1")
        await until(lambda: gate.entered)
        await asyncio.sleep(0.03)  # timers fire in order, so the pool's has by now
        gate.let_go()
        first = await handle.result()
        await until(lambda: fake.sandboxes[0].destroyed)
        assert sandboxes_of([first, await runtime.run("1")]) == ["fake-1", "fake-2"]


async def test_a_dead_sandbox_fails_only_the_runs_that_had_started_in_it():
    gate = Gate()
    fake = FakeProvider(gate, gate, default=returns("moved"))
    async with Runtime(fake) as runtime:
        victim, neighbour = runtime.start("1"), runtime.start("2", tenant="other")
        await until(lambda: len(gate.entered) == 2)
        writing = fake.hold("write")
        unstarted = runtime.start("3", inputs={"blob": bytes(3_000_000)})
        await writing.reached()
        fake.sandboxes[0].processes[0].exit()
        assert ending(await victim.result()) == ("worker-exit", "stream")
        assert (await unstarted.result()).value == "moved"
        gate.let_go()
        assert (await neighbour.result()).ok


async def test_a_provider_that_keeps_failing_is_backed_off_from(fake, monkeypatch):
    monkeypatch.setattr(pool, "_FIRST_PAUSE_SECONDS", 100)
    monkeypatch.setattr(pool, "_LONGEST_PAUSE_SECONDS", 100)
    for _ in range(9):
        fake.fail("create")
    async with Runtime(fake, queue_seconds=0.05) as runtime:
        for _ in range(3):
            results = await asyncio.gather(*(runtime.run("1") for _ in range(20)))
            assert {ending(result) for result in results} == {("worker-exit", "setup")}
        assert ending(await runtime.run("1")) == OVERLOADED
        assert (fake.steps.count("create"), runtime.stats().setups_failed) == (3, 3)


async def test_it_recovers_after_backing_off(fake, faked):
    fake.script(returns(1))
    for _ in range(4):
        fake.fail("create")
    assert [(await faked.run("1")).ok for _ in range(5)] == [False] * 4 + [True]


async def test_a_failure_to_grow_fails_no_run():
    gate = Gate()
    fake = FakeProvider(gate, returns())
    async with Runtime(fake, runs_per_sandbox=1) as runtime:
        first = runtime.start("1")
        await until(lambda: gate.entered)
        for _ in range(50):
            fake.fail("create", "over quota")
        second = runtime.start("2")
        await until(lambda: runtime.stats().setups_failed >= 3)
        gate.let_go()
        assert sandboxes_of([await first.result(), await second.result()]) == ["fake-1"] * 2


@pytest.mark.parametrize("seed", range(8))
async def test_tenants_never_share_a_sandbox_and_all_are_served_within_the_maximum(seed):
    chance, most = random.Random(seed), 0

    async def script(program):
        nonlocal most
        most = max(most, len(await fake.list()))
        for _ in range(chance.randrange(20)):
            await asyncio.sleep(0)

    fake = FakeProvider(default=script, memory_bytes=chance.choice([None, 3 * GIB]))
    options = {"max_sandboxes": 3, "min_sandboxes": seed % 3, "max_concurrent_runs": 1 + seed * 3}
    tenants = [chance.choice([None, "", *"abcde"]) for _ in range(150)]
    async with Runtime(fake, sandbox_max_runs=chance.choice([None, 1, 7]), **options) as runtime:
        used = sandboxes_of(await asyncio.gather(*(runtime.run("1", tenant=t) for t in tenants)))
    assert len(set(zip(used, tenants, strict=True))) == len(set(used))
    assert (most <= 3, await fake.list()) == (True, [])


async def test_a_flood_starves_no_other_tenant_of_a_turn_or_of_room_to_wait():
    gate = Gate()
    async with Runtime(
        FakeProvider(default=gate), max_concurrent_runs=2, max_queued_runs=10
    ) as runtime:
        flood = [runtime.start("flood", tenant="a") for _ in range(12)]
        await until(lambda: len(gate.entered) == 2)
        runtime.start("quiet", tenant="b")
        assert ending(await flood[-1].result()) == OVERLOADED
        assert ending(await runtime.run("flood", tenant="a")) == OVERLOADED
        assert (runtime.stats().running, runtime.stats().queued) == (2, 10)
        gate.let_go(1)
        await until(lambda: len(gate.entered) == 3)
        assert gate.entered[2] == "quiet"


async def test_a_flood_that_holds_every_sandbox_gives_one_up():
    gate = Gate()
    async with Runtime(FakeProvider(default=gate), max_sandboxes=2, runs_per_sandbox=1) as runtime:
        for _ in range(10):
            runtime.start("flood", tenant="a")
        await until(lambda: len(gate.entered) == 2)
        runtime.start("quiet", tenant="b")
        await until(lambda: runtime.stats().queued == 9)
        gate.let_go()
        await until(lambda: len(gate.entered) == 4)
        assert "quiet" in gate.entered


async def test_a_sessions_sandbox_is_never_taken_from_it():
    async with Runtime(
        FakeProvider(default=returns()), max_sandboxes=1, queue_seconds=0.05
    ) as runtime:
        async with runtime.session(tenant="a") as session:
            await session.run("1")
            assert "max_sandboxes" in (await runtime.run("1", tenant="b")).error.message
            assert not (await session.run("1")).state_lost
        assert (await runtime.run("1", tenant="b")).ok


async def test_a_queued_run_can_be_aborted():
    async with Runtime(FakeProvider(hangs()), max_concurrent_runs=1) as runtime:
        runtime.start("1")
        queued = runtime.start("2")
        await until(lambda: runtime.stats().queued)
        queued.abort()
        assert (await queued.result()).error.may_have_run is False
        assert (runtime.stats().queued, runtime.stats().endings) == (0, {"abort": 1})


@pytest.mark.parametrize("resource", ["free_memory_bytes", "free_disk_bytes"])
async def test_local_runs_are_held_back_while_the_machine_is_short(local, monkeypatch, resource):
    assert 0 < headroom.free_memory_bytes() < 2**50
    monkeypatch.setattr(headroom, resource, lambda *_: 1000)
    first, second = local.start("sleep 60", language="shell"), local.start("2")
    await until(lambda: (local.stats().running, local.stats().queued) == (1, 1))
    monkeypatch.undo()
    assert ((await second.result()).value, first.done()) == (2, False)


async def test_a_thousand_runs_from_twenty_tenants_each_get_their_own_answer(local):
    jobs = list(zip(range(1000), itertools.cycle(map(str, range(20)))))
    results = await asyncio.gather(
        *(local.run("n * n", inputs={"n": n}, tenant=t) for n, t in jobs)
    )
    assert [result.error or result.value for result in results] == [n * n for n, _ in jobs]
    owners = {(result.usage.sandbox_id, t) for result, (_, t) in zip(results, jobs, strict=True)}
    assert len(owners) == len(set(sandboxes_of(results))) == 20
    assert local.stats().endings == {"ok": 1000}


async def test_runs_that_wait_for_a_sandbox_keep_no_other_tenant_waiting():
    options = {"max_sandboxes": 1, "max_concurrent_runs": 2, "max_queued_runs": 20}
    async with Runtime(FakeProvider(default=returns()), **options) as runtime:
        async with runtime.session(tenant="a") as session:
            await session.run("1")
            flood = [runtime.start("1", tenant="b") for _ in range(20)]
            await until(lambda: (runtime.stats().running, runtime.stats().queued) == (0, 20))
            assert ending(await runtime.run("1", tenant="b")) == OVERLOADED
            assert (await session.run("1")).ok
        assert all([(await handle.result()).ok for handle in flood])
        assert (runtime.stats().running, runtime.stats().queued) == (0, 0)


async def test_an_idle_sandbox_is_given_up_while_a_busy_one_drains():
    gate = Gate()
    async with Runtime(FakeProvider(hangs(), gate, returns()), max_sandboxes=2) as runtime:
        runtime.start("long", tenant="a"), runtime.start("short", tenant="b")
        await until(lambda: gate.entered)
        waiting = runtime.start("1", tenant="c")
        await until(lambda: runtime.stats().queued)
        gate.let_go()
        assert (await waiting.result()).ok


async def test_a_tenant_whose_sandbox_is_full_of_its_session_gets_another():
    async with Runtime(
        FakeProvider(default=returns()), max_sandboxes=2, runs_per_sandbox=1
    ) as runtime:
        await runtime.run("1", tenant="idle")
        async with runtime.session() as session:
            await session.run("1")
            assert (await runtime.run("1")).ok
