"""Against the scripted engine: what the ledger and the guardian rely on."""

import asyncio
import json
import os
import subprocess
import sys

import psutil
import pytest

from remote_runtime.providers.container import DockerProvider
from remote_runtime.providers.seam import ProviderError, UncertainCreateError
from remote_runtime.system import process_search
from tests.container.specs import new_spec

DESTROY = """
import asyncio, json, sys
from remote_runtime.providers.registry import provider_named
asyncio.run(provider_named("docker", **json.loads(sys.argv[1])).destroy(sys.argv[2]))
"""
CREATE = """
import asyncio, sys
from remote_runtime.providers.container import DockerProvider
from remote_runtime.providers.seam import SandboxSpec
asyncio.run(DockerProvider().create(SandboxSpec(name=sys.argv[1])))
"""


async def test_a_refusal_is_certain(scripted):
    scripted.script(create="refuse")
    with pytest.raises(ProviderError, match="no space left") as caught:
        await DockerProvider().create(new_spec())
    assert not isinstance(caught.value, UncertainCreateError)


@pytest.mark.parametrize("cue", ["lost-reply", "late", "hang"])
async def test_an_unconfirmed_create_is_uncertain_and_can_be_destroyed(scripted, cue):
    scripted.script(create=cue)
    provider, spec = DockerProvider(), new_spec(setup_seconds=3 if cue == "hang" else 60)
    with pytest.raises(UncertainCreateError):
        await provider.create(spec)
    scripted.land()
    assert await provider.list() == [spec.name]
    await provider.destroy(spec.name)
    assert scripted.containers() == []


async def test_a_cancelled_create_leaves_no_client(scripted):
    scripted.script(create="hang")
    provider, spec = DockerProvider(), new_spec()
    creating = asyncio.create_task(provider.create(spec))
    await asyncio.to_thread(scripted.wait_for_create)
    creating.cancel()
    with pytest.raises(asyncio.CancelledError):
        await creating
    assert not psutil.pid_exists(scripted.calls("create")[0]["pid"])
    assert not await provider.wait_out_create(spec.name, 60)


@pytest.mark.parametrize(
    ("cues", "words"),
    [({"rm": "refuse"}, "resource busy"), ({"ps": "fail"}, "listing"), ({"down": True}, "daemon")],
)
async def test_an_unconfirmed_removal_fails_and_can_be_retried(scripted, cues, words):
    provider, spec = DockerProvider(), new_spec()
    await provider.create(spec)
    scripted.script(**cues)
    with pytest.raises(ProviderError, match=words):
        await provider.destroy(spec.name)
    scripted.script(**dict.fromkeys(cues))
    await provider.destroy(spec.name)
    assert scripted.containers() == []


async def test_a_removal_is_not_taken_on_trust(scripted):
    provider, spec = DockerProvider(), new_spec()
    await provider.create(spec)
    scripted.script(rm="ignore")
    with pytest.raises(ProviderError, match="still listed"):
        await provider.destroy(spec.name)


def test_another_process_reaches_the_same_engine(scripted, monkeypatch, tmp_path):
    monkeypatch.chdir(os.path.dirname(scripted.command))
    monkeypatch.setenv("DOCKER_CONFIG", "client")
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    scripted.script(info={"ClientInfo.Context": "work"})
    provider, spec = DockerProvider(command="./docker"), new_spec()
    locator = asyncio.run(provider.prepare(spec))
    asyncio.run(provider.create(spec))

    elsewhere = {"DOCKER_HOST": f"unix://{tmp_path}/other", "HOME": str(tmp_path)}
    command = [sys.executable, "-c", DESTROY, json.dumps(locator.options), spec.name]
    subprocess.run(command, env=elsewhere, cwd=tmp_path, check=True)

    assert scripted.containers() == []
    variables = scripted.calls("rm")[0]["variables"]
    assert variables == scripted.calls("create")[0]["variables"]
    assert variables["DOCKER_CONTEXT"] == "work"
    assert variables["DOCKER_CONFIG"] == os.path.abspath("client")


async def test_absence_from_another_engine_proves_nothing(scripted):
    spec = new_spec()
    later = DockerProvider(**(await DockerProvider().prepare(spec)).options)
    await later.destroy(spec.name)
    scripted.script(info={"ID": "another"})
    with pytest.raises(ProviderError, match="now reaches another"):
        await later.destroy(spec.name)


async def test_a_password_in_the_address_is_not_stored(scripted, monkeypatch):
    address = "ssh://me:hunter2@127.0.0.1:1"
    monkeypatch.setenv("DOCKER_HOST", address)
    locator = await DockerProvider().prepare(new_spec())
    assert "hunter2" not in json.dumps(locator.options) + repr(locator)
    monkeypatch.delenv("DOCKER_HOST")
    await DockerProvider(**locator.options, **locator.secrets).list()
    assert scripted.calls("ps")[0]["variables"]["DOCKER_HOST"] == address


@pytest.fixture(params=["as on Linux", "as on macOS and Windows"])
def orphaned_create(request, scripted, monkeypatch):
    """The name that a hanging client is creating for a host that was killed, and that client."""
    if request.param != "as on Linux":
        monkeypatch.setattr(
            process_search, "find", lambda *args: process_search.find_with_psutil(*args[:3])
        )
    scripted.script(create="hang")
    with subprocess.Popen([sys.executable, "-c", CREATE, new_spec().name]) as host:
        try:
            name = scripted.wait_for_create()
        finally:
            host.kill()
    yield name, psutil.Process(scripted.calls("create")[0]["pid"])
    scripted.release()


def has_ended(client):
    return not client.is_running() or client.status() == psutil.STATUS_ZOMBIE


async def test_a_dead_hosts_create_is_waited_out(scripted, orphaned_create):
    name, client = orphaned_create
    waiting = asyncio.create_task(DockerProvider().wait_out_create(name, 60))
    assert await DockerProvider().wait_out_create(new_spec().name, 0)
    assert not waiting.done()
    assert not has_ended(client)
    scripted.release()
    assert await waiting
    assert scripted.containers() == [name]


async def test_a_create_that_outlasts_the_wait_is_killed(scripted, orphaned_create):
    name, client = orphaned_create
    assert not await DockerProvider().wait_out_create(name, 0.1)
    assert has_ended(client)
    assert scripted.pending() == [name]
