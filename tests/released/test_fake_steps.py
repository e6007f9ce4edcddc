"""The steps that the fakes record, which users' own tests compare against.

Each sequence here is what release 0.1.0 records, so a change to one breaks those tests.
"""

import asyncio

import pytest

from remote_runtime import AbortSignal, Limits, Runtime
from remote_runtime.testing import FakeProvider, fails, hangs, returns
from tests.support.endings import ending

START = ["create", "upload", "spawn", "write", "handshake", "renew"]
RUN = ["write", "kill"]
CLOSE_SESSION = ["write", "write", "kill"]
END = ["terminate", "destroy"]


@pytest.fixture
def fake():
    return FakeProvider(default=returns(1))


async def test_an_unused_runtime_takes_no_step(fake, faked):
    await faked.aclose()
    assert list(fake.steps) == []


@pytest.mark.parametrize("options", [{}, {"inputs": {"x": 1}, "files": {"a.txt": b"a"}}])
async def test_one_run(fake, faked, options):
    assert (await faked.run("1", **options)).value == 1
    assert fake.steps == START + RUN
    await faked.aclose()
    assert fake.steps == START + RUN + END


async def test_two_runs(fake, faked):
    await faked.run("1")
    await faked.run("2")
    await faked.aclose()
    assert fake.steps == START + RUN + RUN + END


async def test_a_run_with_a_host_call(fake, faked):
    fake.script(lambda program: program.call("double", 21))
    assert (await faked.run("...", bindings={"double": lambda n: 2 * n})).value == 42
    assert fake.steps == [*START, "write", "write", "kill"]


async def test_an_aborted_run(fake, faked):
    fake.script(hangs(stdout="going"))
    signal = AbortSignal()
    result = await faked.run("...", signal=signal, on_log=lambda _: signal.abort())
    assert ending(result) == ("abort", "abort")
    assert fake.steps == [*START, "write", "write", "kill"]


@pytest.mark.parametrize(
    ("script", "limits"), [(hangs(), Limits(wall_seconds=0.01)), (fails("timeout"), None)]
)
async def test_a_timeout(fake, faked, script, limits):
    fake.script(script)
    assert ending(await faked.run("...", limits=limits)) == ("timeout", "program")
    assert fake.steps == START + RUN


async def test_a_session_of_two_steps_and_its_closing(fake, faked):
    async with faked.session() as session:
        await session.run("1")
        assert fake.steps == START + RUN
        await session.run("2")
        assert fake.steps == START + RUN + RUN
    assert fake.steps == START + RUN + RUN + CLOSE_SESSION


async def test_closing_the_runtime_closes_its_session_first(fake, faked):
    await faked.session().run("1")
    await faked.aclose()
    assert fake.steps == START + RUN + CLOSE_SESSION + END


async def test_closing_an_unused_session_takes_no_step(fake, faked):
    await faked.session().aclose()
    assert list(fake.steps) == []
    await faked.run("1")
    await faked.session().aclose()
    assert fake.steps == START + RUN


async def test_closing_a_session_waits_for_its_kill(fake, faked):
    session = faked.session()
    await session.run("1")
    hold = fake.hold("kill")
    closing = asyncio.create_task(session.aclose())
    await hold.reached()
    assert not closing.done()
    hold.release()
    await closing


async def test_a_session_whose_kill_fails_costs_its_sandbox(fake, faked):
    async with faked.session() as session:
        await session.run("1")
        fake.fail("kill")
    assert (await faked.run("1")).usage.sandbox_id == "fake-2"


FAILURES = {
    "create": (("worker-exit", "setup"), ["create", "destroy"]),
    "upload": (("worker-exit", "setup"), ["create", "upload", "destroy"]),
    "spawn": (("worker-exit", "spawn"), ["create", "upload", "spawn", "destroy"]),
    "write": (("worker-exit", "spawn"), ["create", "upload", "spawn", "write", *END]),
    "handshake": (("worker-exit", "spawn"), [*START[:-1], *END]),
    "renew": (None, START + END + START + RUN + END),  # the run moves to a second sandbox
    "kill": (("worker-exit", "cleanup"), START + RUN + END),
    "terminate": (None, START + RUN + END),
    "destroy": (None, [*START, *RUN, *END, "destroy"]),
}


@pytest.mark.parametrize("step", FAILURES)
async def test_a_failure_at_each_step(fake, step):
    expected_ending, expected_steps = FAILURES[step]
    fake.fail(step)
    async with Runtime(fake) as runtime:
        result = await runtime.run("1")
    assert (result.error and (result.error.kind, result.error.phase)) == expected_ending
    assert result.ok or result.error.may_have_run == (step == "kill")
    assert fake.steps == expected_steps
    assert await fake.list() == []


@pytest.mark.parametrize("step", FAILURES)
async def test_a_hold_at_each_step(fake, step):
    async def run_and_close():
        async with Runtime(fake) as runtime:
            return await runtime.run("1")

    whole = START + RUN + END
    hold = fake.hold(step)
    running = asyncio.create_task(run_and_close())
    await hold.reached()
    assert (fake.steps, running.done()) == (whole[: whole.index(step) + 1], False)
    hold.release()
    assert (await running).value == 1
    assert fake.steps == whole


async def test_a_failure_has_the_given_message_and_happens_once(fake, faked):
    fake.fail("create", "no capacity")
    assert "no capacity" in (await faked.run("1")).error.message
    assert (await faked.run("1")).value == 1


@pytest.mark.parametrize("plan", [FakeProvider.fail, FakeProvider.hold])
def test_an_unknown_step_is_refused(fake, plan):
    with pytest.raises(ValueError, match="there is no step 'boot'"):
        plan(fake, "boot")
