"""Renewal and expiry. The provider's clock is moved by hand."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from remote_runtime.providers.e2b import E2BProvider
from remote_runtime.providers.e2b.stdin import WINDOW_BYTES
from remote_runtime.providers.seam import ProviderError, SandboxGoneError
from tests.e2b.conftest import new_spec


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, time=time.time)
    for module in ("creation", "lifetime", "provider"):
        monkeypatch.setattr(f"remote_runtime.providers.e2b.{module}.time", clock)
    return clock


async def test_renewal_waits_for_a_third_of_the_lifetime(e2b_standin, sandbox, clock):
    (machine,) = e2b_standin.sandboxes
    first_end = machine.ends_at
    e2b_standin.requests.clear()
    clock.now = 99
    assert await sandbox.keep_alive() == 1
    assert e2b_standin.requests == []
    clock.now = 100
    assert await asyncio.gather(sandbox.keep_alive(), sandbox.keep_alive()) == [100, 100]
    assert e2b_standin.requests == ["renew", "info"]
    assert machine.ends_at > first_end


async def test_a_lifetime_over_the_plans_cap_is_cut_down_and_the_cap_remembered(e2b_standin):
    provider, specs = E2BProvider(lifetime_seconds=86_400), [new_spec(), new_spec()]
    for spec in specs:
        sandbox = await provider.create(spec)
        assert sandbox.ends_at == 3600
        assert await sandbox.keep_alive() == 1200
        await provider.destroy(spec.name)
    assert [machine.request["timeout"] for machine in e2b_standin.sandboxes] == [3600, 3600]
    assert e2b_standin.requests.count("create") == 3


async def test_a_borrowed_sandbox_over_the_cap_is_attached_and_its_end_known(e2b_standin, spec):
    machine = e2b_standin.add_sandbox()
    machine.started_at -= 1000
    provider = E2BProvider(sandbox_id=machine.id, lifetime_seconds=86_400)
    sandbox = await provider.create(spec)
    assert sandbox.ends_at == pytest.approx(machine.ends_at - time.time(), abs=60)
    assert machine.ends_at == machine.started_at + 3600
    await provider.destroy(spec.name)


async def test_the_cap_is_learned_from_a_renewal_that_was_trimmed(e2b_standin, spec, clock):
    provider = E2BProvider()
    sandbox = await provider.create(spec)
    (machine,) = e2b_standin.sandboxes
    clock.now = 100
    await sandbox.keep_alive()
    assert sandbox.ends_at is None

    machine.started_at -= 3400
    clock.now = 3400
    await sandbox.keep_alive()
    assert sandbox.ends_at == pytest.approx(3600, abs=60)
    later = new_spec()
    assert (await provider.create(later)).ends_at == 3400 + 3600
    for each in (spec, later):
        await provider.destroy(each.name)


async def test_a_wrong_clock_is_not_taken_for_a_cap(sandbox, clock):
    clock.now, clock.time = 100, lambda: time.time() + 200
    await sandbox.keep_alive()
    assert sandbox.ends_at is None


async def test_a_cap_is_forgotten_once_a_sandbox_outlives_it(e2b_standin, spec, clock):
    provider = E2BProvider(lifetime_seconds=86_400)
    sandbox = await provider.create(spec)
    (machine,) = e2b_standin.sandboxes
    machine.started_at -= 1200
    machine.max_lifetime_seconds, clock.now = 86_400, 1200
    await sandbox.keep_alive()
    assert sandbox.ends_at is None
    await provider.destroy(spec.name)


@pytest.mark.parametrize("finished", [False, True])
async def test_renewing_resumes_a_paused_sandbox(e2b_standin, sandbox, clock, finished):
    e2b_standin.pause(finished=finished)
    clock.now = 100
    assert await sandbox.keep_alive() == 100
    assert e2b_standin.sandboxes[0].state == "running"


@pytest.mark.parametrize("status", [None, 409])
async def test_a_renewal_survives_a_cut_or_a_conflict(e2b_standin, sandbox, clock, status):
    e2b_standin.fail("renew", status, times=2)
    clock.now = 100
    assert await sandbox.keep_alive() == 100
    assert e2b_standin.requests.count("renew") == 3


async def test_an_unanswered_renewal_fails_no_run(e2b_standin, sandbox, clock, monkeypatch):
    monkeypatch.setattr("remote_runtime.providers.e2b.lifetime._RENEWAL_SECONDS", 0.05)
    e2b_standin.hold("renew")
    clock.now = 100
    assert await sandbox.keep_alive() == 25


async def test_a_failed_renewal_is_tried_again_while_there_is_time(e2b_standin, sandbox, clock):
    e2b_standin.fail("renew", 500, times=2)
    clock.now = 100
    assert await sandbox.keep_alive() == 25
    clock.now = 300
    with pytest.raises(ProviderError, match="could not renew"):
        await sandbox.keep_alive()
    assert await sandbox.keep_alive() == 100


async def test_an_idle_sandbox_lapses(e2b_standin, spec):
    provider = E2BProvider(lifetime_seconds=2)
    await provider.create(spec)
    await e2b_standin.until(lambda: e2b_standin.sandboxes[0].ending)
    assert e2b_standin.sandboxes[0].ending == "expired"
    assert "renew" not in e2b_standin.requests
    await provider.destroy(spec.name)


async def test_every_operation_names_expiry(e2b_standin, sandbox, python, clock):
    process = await python("input()")
    e2b_standin.expire()
    clock.now = 100
    for operation in (
        lambda: process.write(bytes(WINDOW_BYTES + 1)),
        process.read,
        process.wait,
        lambda: process.write(b"x"),
        sandbox.keep_alive,
        lambda: sandbox.write_file("runner", b""),
        lambda: sandbox.spawn(["true"]),
    ):
        with pytest.raises(SandboxGoneError, match=f"{sandbox.id} has expired"):
            await operation()


async def test_expiry_is_named_even_when_the_daemons_proxy_does_not_say(e2b_standin, sandbox):
    e2b_standin.expire()
    e2b_standin.fail("upload", 500)
    with pytest.raises(SandboxGoneError, match="expired"):
        await sandbox.write_file("runner", b"")


async def test_renewing_a_borrowed_sandbox_never_shortens_it(e2b_standin, spec, clock):
    machine = e2b_standin.add_sandbox(lifetime_seconds=3000)
    owners_end = machine.ends_at
    provider = E2BProvider(sandbox_id=machine.id)
    sandbox = await provider.create(spec)
    clock.now = 100
    await sandbox.keep_alive()
    assert machine.ends_at == owners_end
    machine.set_lifetime(200)
    clock.now = 200
    await sandbox.keep_alive()
    assert machine.ends_at > time.time() + 200
    await provider.destroy(spec.name)
