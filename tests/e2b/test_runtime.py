"""What becomes of a run when E2B misbehaves."""

import asyncio

import pytest

from remote_runtime import Runtime
from remote_runtime.providers.e2b import E2BProvider
from tests.support.endings import ending

pytestmark = pytest.mark.usefixtures("short_pauses")
WAIT = "import time\nprint(end='going')\ntime.sleep(100)"


@pytest.mark.parametrize(
    ("route", "fault", "phase"),
    [
        ("create", {"status": 401}, "setup"),
        ("create", {"status": 400}, "setup"),
        ("start", {"status": 500}, "setup"),
        ("upload", {"status": 507}, "setup"),
    ],
)
async def test_a_failed_set_up_is_typed_and_the_next_run_works(e2b_standin, route, fault, phase):
    e2b_standin.fail(route, **fault)
    async with Runtime("e2b") as runtime:
        result = await runtime.run("1")
        assert (ending(result), result.error.may_have_run) == (("worker-exit", phase), False)
        assert (await runtime.run("1")).ok


async def test_a_failed_spawn_is_typed_and_the_next_run_works(e2b_standin):
    uploading = e2b_standin.hold("upload")
    e2b_standin.fail("start", 500, skip=1)
    async with Runtime("e2b") as runtime:
        running = asyncio.create_task(runtime.run("1"))
        await e2b_standin.until(lambda: uploading.hits)
        # With the launcher's stream cut, the runner takes a request of its own.
        e2b_standin.cut("start")
        await e2b_standin.until(lambda: "info" in e2b_standin.requests)
        uploading.release()
        result = await running
        assert (ending(result), result.error.may_have_run) == (("worker-exit", "spawn"), False)
        assert (await runtime.run("1")).ok


async def test_a_missing_key_names_the_remedy():
    async with Runtime("e2b") as runtime:
        result = await runtime.run("1")
    assert ending(result) == ("worker-exit", "setup")
    assert "E2B_API_KEY" in result.error.message


@pytest.mark.parametrize("fault", [{"after": True}, {"status": 429, "times": 3}])
async def test_a_lost_reply_or_a_rate_limit_still_gives_one_sandbox(e2b_standin, fault):
    e2b_standin.fail("create", **fault)
    async with Runtime("e2b") as runtime:
        assert (await runtime.run("1")).ok
    assert len(e2b_standin.sandboxes) == 1


@pytest.mark.parametrize(
    ("strike", "cause"),
    [
        (lambda standin: standin.expire(), "expired"),
        (lambda standin: standin.emit(b"a profile printed this\n"), "base64"),
        (lambda standin: standin.emit(b"\xff\n"), "non-ASCII"),
    ],
)
async def test_a_broken_stream_ends_the_run_and_the_next_gets_a_new_sandbox(
    e2b_standin, strike, cause
):
    async with Runtime("e2b", heartbeat_seconds=0.5) as runtime:
        result = await runtime.run(WAIT, on_log=lambda _: strike(e2b_standin))
        assert (ending(result), result.stdout) == (("worker-exit", "stream"), "going")
        assert cause in result.error.message
        after = await runtime.run("1")
    assert after.raise_for_error().usage.sandbox_id != result.usage.sandbox_id


async def test_a_sandbox_is_renewed_while_in_use_and_lapses_when_idle(e2b_standin):
    async def outlast_the_lifetime():
        await e2b_standin.until(lambda: e2b_standin.requests.count("renew") >= 4)

    async with Runtime(E2BProvider(lifetime_seconds=3)) as runtime:
        first = await runtime.run("await wait()", bindings={"wait": outlast_the_lifetime})
        await e2b_standin.until(lambda: not e2b_standin.running)
        second = await runtime.run("1")
    assert first.raise_for_error().usage.sandbox_id != second.raise_for_error().usage.sandbox_id


async def test_an_attached_sandbox_survives_the_runtime(e2b_standin):
    own = e2b_standin.add_sandbox()
    async with Runtime(E2BProvider(sandbox_id=own.id)) as runtime:
        assert (await runtime.run("1")).raise_for_error().usage.sandbox_id == own.id
    assert e2b_standin.running == [own]


async def test_disposal_during_create_uploads_nothing(e2b_standin):
    creating = e2b_standin.hold("create")
    runtime = Runtime("e2b")
    running = asyncio.create_task(runtime.run("1"))
    await e2b_standin.until(lambda: creating.hits)
    closing = asyncio.create_task(runtime.aclose())
    assert ending(await running) == ("abort", "disposal")
    creating.release()
    await closing
    assert "upload" not in e2b_standin.requests
    assert (len(e2b_standin.sandboxes), e2b_standin.running) == (1, [])
