"""Abort, cancellation and disposal, in each phase of a run."""

import asyncio
import threading

import pytest

from remote_runtime import AbortSignal, Runtime, RuntimeClosedError
from remote_runtime.testing import hangs, returns
from tests.support.endings import ending

ABORT = ("abort", "abort")
DISPOSAL = ("abort", "disposal")
BEFORE_THE_PROGRAM = ["create", "upload", "spawn", "handshake", "renew"]


async def stalled(fake, runtime, step, **arguments):
    hold = fake.hold(step)
    task = asyncio.create_task(runtime.run("1", **arguments))
    await hold.reached()
    return hold, task


async def live(fake, runtime, **arguments):
    fake.script(hangs(stdout="going"))
    heard = asyncio.Event()
    task = asyncio.create_task(runtime.run("1", on_log=lambda _: heard.set(), **arguments))
    await heard.wait()
    return task


async def let_the_loop_turn():
    for _ in range(50):
        await asyncio.sleep(0)


async def test_abort_before_the_run_touches_nothing(fake, faked):
    signal = AbortSignal()
    signal.abort("changed my mind")
    signal.abort("ignored")
    result = await faked.run("1", signal=signal)
    assert (ending(result), result.error.message) == (ABORT, "changed my mind")
    assert (result.error.may_have_run, fake.steps) == (False, [])


@pytest.mark.parametrize("step", BEFORE_THE_PROGRAM)
async def test_abort_during_set_up_returns_at_once(fake, faked, step):
    signal = AbortSignal()
    hold, task = await stalled(fake, faked, step, signal=signal)
    signal.abort("enough")
    result = await task
    assert (ending(result), result.error.may_have_run) == (ABORT, False)

    hold.release()
    fake.script(returns("next"))
    assert (await faked.run("next")).value == "next"
    assert (len(fake.sandboxes), len(fake.programs)) == (1, 1)


async def test_abort_racing_the_spawn_still_ends_the_program(fake, faked):
    fake.script(returns(), hangs())
    await faked.run("warm")
    signal = AbortSignal()
    hold, task = await stalled(fake, faked, "write", signal=signal)
    signal.abort()
    await let_the_loop_turn()
    assert not task.done(), "the start is in flight, so there may be something to kill"
    hold.release()
    assert (ending(await task), (await task).error.may_have_run) == (ABORT, True)
    assert fake.steps.count("kill") == 2


async def test_one_signal_aborts_many_runs_from_another_thread(fake, faked):
    signal = AbortSignal()
    tasks = [await live(fake, faked, signal=signal) for _ in range(3)]
    thread = threading.Thread(target=signal.abort, args=[TimeoutError("the user left")])
    thread.start()
    thread.join()
    for result in await asyncio.gather(*tasks):
        assert (ending(result), result.error.message) == (ABORT, "the user left")
        assert result.stdout == "going"
    assert not signal._listeners


async def test_abort_after_the_result_changes_nothing(fake, faked):
    fake.script(returns(5))
    signal = AbortSignal()
    hold, task = await stalled(fake, faked, "kill", signal=signal)
    await let_the_loop_turn()
    signal.abort()
    await let_the_loop_turn()
    hold.release()
    assert (ending(await task), (await task).value) == ("ok", 5)


@pytest.mark.parametrize("step", BEFORE_THE_PROGRAM)
async def test_cancellation_during_set_up_leaves_nothing(fake, faked, step):
    hold, task = await stalled(fake, faked, step)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    hold.release()
    await faked.aclose()
    assert (await fake.list(), fake.programs) == ([], [])


async def test_cancellation_in_the_queue_gives_up_the_place(fake):
    async with Runtime(fake, max_concurrent_runs=1, max_queued_runs=1) as runtime:
        running = await live(fake, runtime)
        queued = asyncio.create_task(runtime.run("never"))
        await let_the_loop_turn()
        for task in (queued, running):
            task.cancel()
            await asyncio.wait([task])
        fake.script(returns(1), returns(2))
        assert all(r.ok for r in await asyncio.gather(runtime.run("1"), runtime.run("2")))
    assert "never" not in [program.code for program in fake.programs]


async def test_cancelling_a_live_run_waits_for_its_cleanup(fake, faked):
    task = await live(fake, faked)
    killing = fake.hold("kill")
    task.cancel()
    await killing.reached()
    assert not task.done()
    killing.release()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_cleanup_outlives_repeated_cancellation_and_disposal_waits_for_it(fake, faked):
    task = await live(fake, faked)
    killing = fake.hold("kill")
    task.cancel()
    await killing.reached()
    task.cancel()
    await asyncio.wait([task])
    closing = asyncio.create_task(faked.aclose())
    await let_the_loop_turn()
    assert not closing.done()
    killing.release()
    await closing
    assert await fake.list() == []


async def test_cancellation_during_a_write_cuts_no_frame(fake, faked):
    fake.script(returns(), returns("intact"))
    await faked.run("warm")
    hold, task = await stalled(fake, faked, "write", inputs={"blob": bytes(3_000_000)})
    task.cancel()
    await let_the_loop_turn()
    hold.release()
    await asyncio.wait([task])
    assert (await faked.run("1")).value == "intact"
    assert len(fake.sandboxes) == 1


async def test_disposal_ends_live_and_queued_runs(fake):
    runtime = Runtime(fake, max_concurrent_runs=1)
    running = await live(fake, runtime)
    queued = asyncio.create_task(runtime.run("2"))
    await let_the_loop_turn()
    await asyncio.gather(runtime.aclose(), runtime.aclose())

    results = [await running, await queued]
    assert [ending(result) for result in results] == [DISPOSAL, DISPOSAL]
    assert [result.error.may_have_run for result in results] == [True, False]
    assert results[0].stdout == "going"
    assert await fake.list() == []
    with pytest.raises(RuntimeClosedError):
        await runtime.run("1")


@pytest.mark.parametrize(("step", "following"), [("create", "upload"), ("upload", "spawn")])
async def test_disposal_waits_for_set_up_and_takes_it_no_further(fake, faked, step, following):
    hold, task = await stalled(fake, faked, step)
    closing = asyncio.create_task(faked.aclose())
    assert ending(await task) == DISPOSAL
    await let_the_loop_turn()
    assert not closing.done()
    hold.release()
    await closing
    assert following not in fake.steps
    assert fake.sandboxes[0].destroyed


async def test_disposal_goes_on_when_its_caller_is_cancelled(fake, faked):
    fake.script(returns())
    await faked.run("1")
    destroying = fake.hold("destroy")
    closing = asyncio.create_task(faked.aclose())
    await destroying.reached()
    closing.cancel()
    await asyncio.wait([closing])
    destroying.release()
    await faked.aclose()
    assert await fake.list() == []
