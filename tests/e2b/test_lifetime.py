"""Renewal and expiry. The provider's clock is moved by hand."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from remote_runtime.providers.e2b import E2BProvider
from remote_runtime.providers.e2b.stdin import WINDOW_BYTES
from remote_runtime.providers.seam import ProviderError, SandboxGoneError


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in ("account", "sandbox"):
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
    assert e2b_standin.requests == ["renew"]
    assert machine.ends_at > first_end


async def test_a_lifetime_over_the_plans_cap_is_renewed_within_the_cap(e2b_standin, spec):
    provider = E2BProvider(lifetime_seconds=86_400)
    sandbox = await provider.create(spec)
    assert await sandbox.keep_alive() < e2b_standin.sandboxes[0].ends_at - time.time()
    await provider.destroy(spec.name)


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
