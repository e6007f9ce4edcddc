"""Creates wait their turn once E2B has said that they come too fast, and not before."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from remote_runtime.providers.e2b import E2BProvider, create_queue
from remote_runtime.providers.e2b.create_queue import CreateQueue, NoTurnError
from remote_runtime.providers.seam import CapacityError
from tests.e2b.conftest import new_spec


async def create_and_destroy(provider, spec):
    try:
        await provider.create(spec)
    finally:
        await provider.destroy(spec.name)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(create_queue, "time", clock)
    return clock


async def test_an_account_that_meets_no_429_creates_all_at_once(e2b_standin, clock):
    held, provider = e2b_standin.hold("create", times=8), E2BProvider()
    creating = asyncio.gather(*(create_and_destroy(provider, new_spec()) for _ in range(8)))
    await e2b_standin.until(lambda: held.hits == 8)
    held.release()
    await creating
    assert e2b_standin.requests.count("create") == 8


def test_threads_that_share_a_provider_share_its_pace(e2b_standin):
    e2b_standin.creates_per_second = 2
    provider = E2BProvider()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: asyncio.run(create_and_destroy(provider, new_spec())), range(8)))
    assert len(e2b_standin.sandboxes) == 8
    # The first burst costs up to six refusals. With each thread on its own it would be twelve.
    assert e2b_standin.requests.count("create") <= 8 + 6 + 2


async def test_a_create_withdrawn_beforehand_makes_no_request(e2b_standin, spec):
    provider = E2BProvider()
    provider.withdraw(spec.name)
    with pytest.raises(CapacityError, match="no longer wanted"):
        await create_and_destroy(provider, spec)
    assert e2b_standin.requests == []


async def test_retry_after_holds_back_every_create_and_unwanted_ones_leave(e2b_standin, clock):
    e2b_standin.fail("create", 429, retry_after=600)
    provider = E2BProvider()
    with pytest.raises(CapacityError, match="429"):  # It cannot wait that long.
        await create_and_destroy(provider, new_spec())

    specs = [new_spec(setup_seconds=3600) for _ in range(3)]
    withdrawn, cancelled, kept = (
        asyncio.create_task(create_and_destroy(provider, spec)) for spec in specs
    )
    await asyncio.sleep(0)
    clock.now = 599
    provider.withdraw(specs[0].name)
    with pytest.raises(CapacityError, match="no longer wanted"):
        await withdrawn
    assert e2b_standin.requests == ["create"]

    cancelled.cancel()
    clock.now = 600
    await asyncio.wait([cancelled])
    await kept
    assert e2b_standin.requests == ["create", "create", "start", "kill"]
    assert specs[2].name in e2b_standin.sandboxes[0].metadata.values()


async def test_a_create_that_is_under_way_goes_on_when_withdrawn(e2b_standin, spec):
    held, provider = e2b_standin.hold("create"), E2BProvider()
    creating = asyncio.create_task(create_and_destroy(provider, spec))
    await e2b_standin.until(lambda: held.hits)
    provider.withdraw(spec.name)
    held.release()
    await creating
    assert [machine.ending for machine in e2b_standin.sandboxes] == ["killed"]


async def goes_at_once(queue):
    with queue.join("impatient", patience_seconds=0) as entry:
        try:
            await queue.wait_for_turn(entry)
        except NoTurnError:
            return False
    return True


async def test_the_pace_is_what_was_accepted_and_is_forgotten_in_time(clock):
    queue = CreateQueue()
    assert [await goes_at_once(queue) for _ in range(5)] == [True] * 5
    with queue.join("refused", patience_seconds=0) as entry:
        await queue.wait_for_turn(entry)
        queue.slow_down(entry, pause_seconds=1)
    outcomes = []
    for clock.now in (0.99, 1, 1.15, 1.25, 1.25, 100, 100):
        outcomes.append(await goes_at_once(queue))
    assert outcomes == [False, True, False, True, False, True, True]


async def test_creates_keep_their_order_and_a_stuck_one_blocks_nobody(clock):
    queue, sent = CreateQueue(), []

    async def create(name):
        with queue.join(name, patience_seconds=3600) as entry:
            await queue.wait_for_turn(entry)
            sent.append(name)

    with queue.join("stuck", patience_seconds=3600) as stuck:
        queue.slow_down(stuck, pause_seconds=1)
        stuck.is_waiting = True  # As if its event loop had stopped while it waited.
        for task in [asyncio.create_task(create(name)) for name in "abc"]:
            await asyncio.sleep(0)
            clock.now += 2.5
            queue.withdraw("another")  # Any change makes the sleepers read the clock.
            await task
    assert sent == ["a", "b", "c"]
