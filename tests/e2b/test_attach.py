"""A sandbox that the user owns is borrowed: we clear up after ourselves and touch nothing else."""

import os

import e2b
import pytest

from remote_runtime.providers.e2b import E2BProvider
from remote_runtime.providers.seam import ProviderError, SandboxGoneError
from tests.e2b.conftest import new_spec, use_up_launcher

SCATTER = """
import os, time
os.makedirs("locked/inner"); os.chmod("locked", 0)
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
    time.sleep(60)
    os._exit(0)
os.wait()
os.chdir("/")
if os.fork():
    print(end="ready")
time.sleep(60)
"""

# As the runner does, it leaves the folder and makes itself non-dumpable.
HIDE = """
import ctypes, os, time
os.chdir("/")
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
if os.fork():
    print(end="ready")
time.sleep(60)
"""


@pytest.fixture
def machine(e2b_standin):
    return e2b_standin.add_sandbox()


async def test_destroy_removes_only_our_folder_and_processes(e2b_standin, machine, spec):
    owner = await e2b.AsyncSandbox.connect(machine.id)
    owners = await owner.commands.run("exec sleep 60", background=True, timeout=0)
    provider = E2BProvider(sandbox_id=machine.id)
    sandbox = await provider.create(spec)
    assert sandbox.id == machine.id
    assert not sandbox.enclosure.blocks_network
    assert list(await provider.list()) == [spec.name]
    process = await sandbox.spawn([sandbox.python, "-uSc", SCATTER])
    assert await process.read() == b"ready"
    assert len(machine.processes()) == 4

    await provider.destroy(spec.name)

    assert [each.pid for each in machine.processes()] == [owners.pid]
    assert spec.name not in os.listdir("/tmp")
    assert not await provider.list()
    assert not {"create", "renew", "kill"} & set(e2b_standin.requests)
    await process.terminate()
    await owners.disconnect()


async def test_a_process_whose_start_was_never_confirmed_is_removed(e2b_standin, machine, spec):
    provider = E2BProvider(sandbox_id=machine.id)
    sandbox = await provider.create(spec)
    await use_up_launcher(sandbox)
    e2b_standin.fail("start", after=True)
    with pytest.raises(ProviderError):
        await sandbox.spawn(["sleep", "60"])
    assert machine.processes()
    await provider.destroy(spec.name)
    assert not machine.processes()


async def test_a_runner_that_the_daemon_forgot_is_removed(e2b_standin, machine, spec):
    provider = E2BProvider(sandbox_id=machine.id)
    sandbox = await provider.create(spec)
    process = await sandbox.spawn([sandbox.python, "-uSc", HIDE, f"{sandbox.folder}/runner.py"])
    assert await process.read() == b"ready"
    e2b_standin.restart_daemon()
    await process.disconnect()
    assert len(machine.processes()) == 2
    await provider.destroy(spec.name)
    assert not machine.processes()


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(("route", "skip"), [("processes", 0), ("start", 0), ("start", 1)])
async def test_clearing_up_survives_a_cut(e2b_standin, machine, spec, route, skip, after):
    provider = E2BProvider(sandbox_id=machine.id)
    await provider.create(spec)
    launcher = machine.commands[0]
    cut = e2b_standin.fail(route, skip=skip, after=after)
    await provider.destroy(spec.name)
    assert cut.hits == 1
    assert spec.name not in os.listdir("/tmp")
    await e2b_standin.until(lambda: launcher.ended)


async def test_a_launcher_whose_start_was_never_confirmed_is_removed(e2b_standin, machine, spec):
    e2b_standin.fail("start", after=True)
    e2b_standin.fail("start", 500)
    provider = E2BProvider(sandbox_id=machine.id)
    with pytest.raises(ProviderError, match="could not start"):
        await provider.create(spec)
    await provider.destroy(spec.name)
    await e2b_standin.until(lambda: machine.commands[0].ended)
    assert spec.name not in os.listdir("/tmp")


async def test_a_second_tenant_is_refused_even_after_the_first_has_left(e2b_standin, machine):
    provider = E2BProvider(sandbox_id=machine.id)
    for _ in range(2):
        await provider.create(spec := new_spec(tenant="a"))
        await provider.destroy(spec.name)
    e2b_standin.requests.clear()
    for tenant in ("b", None):
        with pytest.raises(ProviderError, match="another tenant"):
            await provider.create(spec := new_spec(tenant=tenant))
        await provider.destroy(spec.name)
    assert e2b_standin.requests == []


async def test_a_failed_set_up_leaves_no_folder(machine, spec):
    provider = E2BProvider(sandbox_id=machine.id, python="false")
    with pytest.raises(ProviderError, match="no Python"):
        await provider.create(spec)
    await provider.destroy(spec.name)
    assert spec.name not in os.listdir("/tmp")
    assert machine.running


async def test_an_expired_sandbox_is_not_replaced(e2b_standin, machine, spec):
    provider = E2BProvider(sandbox_id=machine.id)
    await provider.create(spec)
    e2b_standin.expire()
    await provider.destroy(spec.name)
    with pytest.raises(SandboxGoneError, match="expired"):
        await provider.create(new_spec())
    assert e2b_standin.sandboxes == [machine]
