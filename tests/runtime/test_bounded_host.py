"""One program cannot take the host's memory, its event loop or its threads."""

import asyncio
import itertools
import threading

import pytest

from remote_runtime import AbortSignal, Limits, Runtime
from remote_runtime.host import pool
from remote_runtime.testing import FakeProvider, returns
from tests.runtime.test_pool import until
from tests.support.endings import ending
from tests.support.leaks import live_descendants

SMALL = Limits(decoded_bytes="1MiB")
LONG_TYPESCRIPT = "".join(
    f"function f{n}(a: number): number {{ return a }}\n" for n in range(20_000)
)


async def turns_during(work):
    """Return its result, and how many turns the event loop gave to others meanwhile."""
    task, turns = asyncio.ensure_future(work), 0
    while not task.done():
        await asyncio.sleep(0)
        turns += 1
    return task.result(), turns


async def test_records_and_flat_lists_come_back_and_pass_through_calls(local):
    code = """
rows = [{'id': n, 'name': f'row {n}', 'total': n / 2, 'paid': True} for n in range(200_000)]
assert await echo([0] * 10**6) == [0] * 10**6
rows
"""

    async def echo(value):
        return value

    rows = (await local.run(code, bindings={"echo": echo})).raise_for_error().value
    assert len(rows) == 200_000
    assert rows[-1] == {"id": 199_999, "name": "row 199999", "total": 99_999.5, "paid": True}


async def test_a_large_result_is_decoded_over_many_turns_of_the_loop(fake, faked):
    """A fake needs no waiting, so its turns are those of the work alone."""
    fake.script(returns("x" * 2_000_000), returns([0] * 10**6))
    _, as_text = await turns_during(faked.run("1"))
    result, as_items = await turns_during(faked.run("1"))
    assert result.value == [0] * 10**6
    assert as_items > as_text + 100


async def test_too_many_items_are_refused_and_the_limit_can_be_raised(local):
    code = "[[]] * 2_100_000"
    refused = await local.run(code)
    assert ending(refused) == ("output-limit", "program")
    assert "decoded_bytes" in refused.error.message
    for limits in (Limits(decoded_bytes="400MiB"), Limits(message_bytes="128MiB")):
        assert len((await local.run(code, limits=limits)).value) == 2_100_000


async def test_a_call_with_too_many_items_fails_in_the_program_and_later_calls_keep_order(local):
    seen = []

    async def note(value):
        seen.append(len(value))

    code = """
import asyncio
calls = [note([0] * 20_000), note('a'), note([[]] * 20_000), note([0] * 30_000), note('bc')]
[str(outcome) for outcome in await asyncio.gather(*calls, return_exceptions=True)]
"""
    result = await local.run(code, bindings={"note": note}, limits=SMALL)
    assert ["decoded_bytes" in outcome for outcome in result.value] == [0, 0, 1, 0, 0]
    assert seen == [20_000, 1, 30_000, 2]


def decode_eagerly(loop, job, **options):
    """Do what Python 3.12's `eager_task_factory` does with a decoding that never waits."""
    if job.__name__ != "_decode_large":
        return asyncio.Task(job, loop=loop, **options)
    with pytest.raises(StopIteration):
        job.send(None)
    (finished := loop.create_future()).set_result(None)
    return finished


async def test_calls_go_on_after_one_that_an_eager_task_refuses_at_once(local):
    async def size(value):
        return len(value)

    code = """
try:
    await size(bytes(2 * 2**20))
except HostError:
    return await size('ab')
"""
    limits, loop = Limits(decoded_bytes="1MiB", wall_seconds=5), asyncio.get_running_loop()
    loop.set_task_factory(getattr(asyncio, "eager_task_factory", decode_eagerly))
    try:
        result = await local.run(code, bindings={"size": size}, limits=limits)
    finally:
        loop.set_task_factory(None)
    assert result.raise_for_error().value == 2


async def test_the_calls_in_progress_share_the_limit(local):
    held, most = 0, 0

    async def hold(_):
        nonlocal held, most
        held += 1
        most = max(most, held)
        for _ in range(200):
            await asyncio.sleep(0)
        held -= 1

    code = "import asyncio\n_ = await asyncio.gather(*(hold([0] * 50_000) for _ in range(10)))"
    (await local.run(code, bindings={"hold": hold}, limits=SMALL)).raise_for_error()
    assert most <= 2


async def test_a_large_reply_is_encoded_off_the_loop(local):
    threads = set()

    async def rows():
        return [Spy()] * 30_000

    class Spy(tuple):
        def __iter__(self):
            threads.add(threading.current_thread())
            return iter([1])

    assert (await local.run("len(await rows())", bindings={"rows": rows})).value == 30_000
    assert threads
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("size", [10, 400, 30_000])
async def test_a_reply_is_what_was_returned_whatever_later_calls_do_to_it(local, size):
    cart = [0] * size

    async def add():
        await asyncio.sleep(0)
        cart.append(0)
        return cart

    code = "import asyncio\n[len(c) for c in await asyncio.gather(*(add() for _ in range(20)))]"
    result = await local.run(code, bindings={"add": add})
    assert result.value == list(range(size + 1, size + 21))


async def test_a_function_that_is_held_back_is_still_cancelled_with_its_run(local):
    cleaned, both = [], asyncio.Barrier(2)

    async def large():
        await both.wait()
        local.running[0].abort()
        return [0] * 10**6

    async def small():
        try:
            await both.wait()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    code = "import asyncio\nawait asyncio.gather(small(), large())"
    result = await local.run(code, bindings={"small": small, "large": large})
    assert (ending(result), cleaned) == (("abort", "abort"), [True])


async def test_hung_functions_use_up_only_their_own_tenants_threads():
    release, hung = threading.Event(), []

    async def hang_once(program):
        await program.call("hang")

    def hang():
        hung.append(1)
        release.wait(100)

    async def ping(program):
        return await program.call("ping")

    fake = FakeProvider(*[hang_once] * 17, default=ping)
    async with Runtime(fake, host_threads=1) as runtime:
        try:
            handles = [runtime.start("1", tenant="a", bindings={"hang": hang}) for _ in range(17)]
            await until(lambda: len(hung) == 16 and len(fake.programs) == 17)
            for handle in handles:
                handle.abort()
                await handle.result()
            options = {"tenant": "b", "bindings": {"ping": lambda: 7}}
            assert (await runtime.run("1", **options)).value == 7
            source = "{ const n: number = 1 }" * 100  # too long to be compiled on the loop
            assert (await runtime.run(source, language="typescript", **options)).ok
            assert len(hung) == 16
        finally:
            release.set()
        assert (await runtime.run("1", **options | {"tenant": "a"})).value == 7


@pytest.mark.parametrize("ended_by", ["an abort", "closing"])
async def test_a_run_that_ends_stops_its_compiler(faked, ended_by):
    signal = AbortSignal()
    handle = faked.start(LONG_TYPESCRIPT, language="typescript", signal=signal)
    await until(live_descendants)
    signal.abort() if ended_by == "an abort" else await faked.aclose()
    assert (await handle.result()).error.kind == "abort"
    assert live_descendants() == []


async def test_nested_runs_take_turns_on_a_full_runtime():
    both = asyncio.Barrier(2)

    async def outer(program):
        await both.wait()
        return await asyncio.gather(*(program.call("inner") for _ in range(3)))

    async def inner():
        return (await runtime.run("1")).value

    fake = FakeProvider(outer, outer, default=returns(1))
    async with Runtime(fake, max_concurrent_runs=2, max_queued_runs=0) as runtime:
        runs = [runtime.run("1", bindings={"inner": inner}) for _ in range(2)]
        assert [result.value for result in await asyncio.gather(*runs)] == [[1, 1, 1]] * 2
        assert (runtime.stats().running, runtime.stats().queued) == (0, 0)


async def test_dispatch_is_linear_in_the_waiting_tenants(monkeypatch):
    looks, of = itertools.count(), pool.Pool._of
    monkeypatch.setattr(pool.Pool, "_of", lambda *arguments: (next(looks), of(*arguments))[1])

    async def work(tenants):
        before = next(looks)
        async with Runtime(FakeProvider(default=returns()), max_sandboxes=4) as runtime:
            runs = [runtime.run("1", tenant=str(n)) for n in range(tenants)]
            assert all(result.ok for result in await asyncio.gather(*runs))
        return next(looks) - before

    assert await work(800) < 5 * await work(200)
