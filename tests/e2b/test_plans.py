"""Runs and sessions go on within the limits of an E2B plan and of its `base` template."""

import asyncio

import pytest

from remote_runtime import Limits, Runtime
from remote_runtime.codemode import CodeMode
from remote_runtime.providers import CapacityError, UncertainCreateError
from remote_runtime.providers.e2b import E2BProvider
from tests.e2b.conftest import new_spec
from tests.support.e2b_standin import can_limit_memory
from tests.support.endings import ending

MIB = 2**20
OUT_OF_MEMORY = ("memory-limit", "program")
needs_cgroups = pytest.mark.skipif(not can_limit_memory(), reason="it cannot make a memory cgroup")


async def value(session, code):
    return (await session.run(code)).raise_for_error().value


@pytest.mark.parametrize("finished", [True, False])
async def test_a_session_that_is_paused_between_steps_goes_on(e2b_standin, finished):
    async with Runtime("e2b") as runtime, runtime.session() as session:
        await value(session, "n = 1")
        e2b_standin.pause(finished=finished)
        assert await value(session, "n") == 1
    assert len(e2b_standin.sandboxes) == 1


async def test_a_third_tenant_takes_the_place_of_an_idle_sandbox(e2b_standin):
    e2b_standin.max_sandboxes = 2
    async with Runtime("e2b") as runtime:
        for tenant in "abcd":
            (await runtime.run("1", tenant=tenant)).raise_for_error()
    # The cap is met once, and remembered.
    assert (len(e2b_standin.sandboxes), e2b_standin.requests.count("create")) == (4, 5)


async def test_many_short_runs_at_one_create_a_second_waste_little(e2b_standin):
    e2b_standin.creates_per_second = 1
    async with Runtime("e2b") as runtime:
        results = await asyncio.gather(*(runtime.run("1") for _ in range(24)))
    used = {result.raise_for_error().usage.sandbox_id for result in results}
    assert len(e2b_standin.sandboxes) <= len(used) + 1
    assert e2b_standin.requests.count("create") <= 24 + len(e2b_standin.sandboxes)


async def test_a_session_is_warned_before_the_plans_cap_ends_it(e2b_standin, caplog):
    async with Runtime(E2BProvider(lifetime_seconds=6)) as runtime, runtime.session() as session:
        first = await session.run("n = 1")
        assert first.state_note is None
        e2b_standin.sandboxes[0].started_at -= 3600 - 7
        while not (step := (await session.run("n")).raise_for_error()).state_note:
            assert step.value == 1
        assert not step.state_lost
        assert "longest life" in step.state_note
        assert "longest life" in caplog.text
        assert (await runtime.run("1")).usage.sandbox_id != first.usage.sandbox_id


async def test_a_lifetime_over_the_plans_cap_fails_no_run(e2b_standin):
    async with Runtime(E2BProvider(lifetime_seconds=10 * 3600)) as runtime:
        assert (await runtime.run("1")).raise_for_error().value == 1


@needs_cgroups
async def test_a_memory_limit_that_was_not_set_is_fitted_to_the_sandbox(e2b_standin, caplog):
    e2b_standin.memory_bytes = 448 * MIB
    growing = "import time\nheld = [time.sleep(0.02) or b'x' * 2**22 for _ in range(150)]"
    async with Runtime("e2b") as runtime:
        assert (await runtime.run("len(b'x' * 300 * 2**20)")).value == 300 * MIB
        result = await runtime.run(growing)
    assert ending(result) == OUT_OF_MEMORY
    assert f"{416 * MIB} bytes" in result.error.message or "as a whole" in result.error.message
    assert "memory_bytes" not in caplog.text


@needs_cgroups
async def test_a_kill_by_the_sandboxs_own_cgroup_is_a_memory_limit(e2b_standin, caplog):
    e2b_standin.memory_bytes = 200 * MIB
    async with Runtime("e2b", limits=Limits(memory_bytes="1GiB")) as runtime:
        results = [await runtime.run(code) for code in ("len(b'x' * 2**29)", "1")]
    assert [ending(result) for result in results] == [OUT_OF_MEMORY, "ok"]
    assert "sandbox as a whole ran out of memory" in results[0].error.message
    assert caplog.text.count(f"can give a program only about {168 * MIB} bytes") == 1


@needs_cgroups
async def test_code_mode_has_its_memory_limit_fitted_too(e2b_standin, caplog):
    e2b_standin.memory_bytes = 448 * MIB
    async with Runtime("e2b") as runtime, CodeMode({}, runtime=runtime) as mode:
        assert (await mode.execute("1")).ok
    assert "memory_bytes" not in caplog.text


async def test_the_cap_fails_no_run_even_after_a_504(e2b_standin, short_pauses):
    provider, spec = E2BProvider(), new_spec()
    e2b_standin.max_sandboxes = 0
    e2b_standin.fail("create", 504)
    with pytest.raises(CapacityError) as caught:
        await provider.create(spec)
    assert isinstance(caught.value, UncertainCreateError)
    await provider.destroy(spec.name)
