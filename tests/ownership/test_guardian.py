"""However the host dies, or the engine misbehaves, nothing is left."""

import os
from pathlib import Path

import psutil
import pytest

from remote_runtime import Runtime, SyncRuntime
from remote_runtime.ownership import claim, list_sandboxes
from tests.ownership.hosts import guardians, host
from tests.support.endings import ending
from tests.support.leaks import eventually, live_descendants


def all_is_gone(sandboxes):
    return eventually(lambda: not (list_sandboxes() or live_descendants() or sandboxes()))


def states():
    return [record.state for record in list_sandboxes()]


@pytest.mark.parametrize("moment", ["create", "created", "running"])
def test_a_killed_host_leaves_no_container(engine, moment):
    with host(engine.name, moment):
        assert [record.owner_alive for record in list_sandboxes()] == [True]
        assert len(engine.containers()) == (moment != "create")
    assert all_is_gone(engine.containers)


def test_a_host_killed_amid_a_real_create_leaves_no_container(engine):
    def is_creating():
        commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
        names = [record.name for record in list_sandboxes()]
        return names and any("create" in c and names[0] in " ".join(c) for c in commands)

    with host(engine.name, "creating"):
        assert eventually(lambda: is_creating() or engine.containers())
    assert all_is_gone(engine.containers)


@pytest.mark.parametrize("moment", ["prepare", "created", "running"])
def test_a_killed_host_leaves_no_e2b_sandbox(e2b_standin, monkeypatch, moment):
    monkeypatch.delenv("E2B_API_KEY")  # so the guardian must be told it
    with host("e2b", moment, api_key=e2b_standin.api_key):
        assert len(e2b_standin.running) == (moment != "prepare")
        for path in Path(os.environ["REMOTE_RUNTIME_STATE_DIR"]).glob("ledger*"):
            assert e2b_standin.api_key.encode() not in path.read_bytes()
    assert all_is_gone(lambda: e2b_standin.running)


def test_an_e2b_create_that_lands_after_the_hosts_death_is_removed(e2b_standin):
    creating = e2b_standin.hold("create")
    with host("e2b", "creating"):
        assert eventually(lambda: creating.hits)
    assert eventually(lambda: e2b_standin.requests.count("list") >= 4)
    assert states() == ["creating"], "an empty listing proves nothing yet"
    creating.release()
    assert all_is_gone(lambda: e2b_standin.running)
    assert len(e2b_standin.sandboxes) == 1


def test_the_guardian_waits_a_create_out(scripted):
    scripted.script(create="hang")
    with host("docker", "creating"):
        scripted.wait_for_create()
    assert eventually(lambda: list_sandboxes()[0].owner_alive and len(live_descendants()) == 2)
    scripted.release()
    assert all_is_gone(scripted.containers)
    assert (scripted.pending(), bool(scripted.calls("rm"))) == ([], True)


def test_the_guardian_ends_a_create_that_outlasts_its_deadline(scripted, monkeypatch):
    monkeypatch.setenv("REMOTE_RUNTIME_SETUP_SECONDS", "4")
    scripted.script(create="hang")
    with host("docker", "creating"):
        scripted.wait_for_create()
    client = scripted.calls("create")[0]["pid"]
    assert eventually(lambda: client not in [process.pid for process in live_descendants()])
    assert states() == ["creating"]
    scripted.land()
    assert all_is_gone(scripted.containers)


def test_a_forked_child_neither_sets_the_guardian_off_nor_keeps_it_waiting(scripted):
    with host("docker", "forked") as process:
        assert (states(), scripted.calls("rm"), len(guardians())) == (["live"], [], 1)
        process.kill()
        assert eventually(lambda: not (list_sandboxes() or scripted.containers() or guardians()))
        assert live_descendants(), "the child is still there"
    assert all_is_gone(scripted.containers)


@pytest.mark.parametrize("cue", ["refuse", "lost-reply"])
async def test_a_failed_create_leaves_nothing(scripted, cue):
    scripted.script(create=cue)
    async with Runtime("docker") as runtime:
        assert ending(await runtime.run("1")) == ("worker-exit", "setup")
    assert (scripted.containers(), states(), guardians()) == ([], [], [])


@pytest.mark.parametrize("cue", ["late", "hang"])
def test_a_create_that_lands_late_is_removed_after_the_runtime_has_closed(scripted, cue):
    scripted.script(create=cue)
    with SyncRuntime("docker", setup_seconds=2) as runtime:
        assert ending(runtime.run("1")) == ("worker-exit", "setup")
    assert (states(), scripted.containers()) == (["unconfirmed"], [])
    scripted.land()
    assert all_is_gone(scripted.containers)


def test_a_create_that_never_lands_is_given_up_after_its_deadline(e2b_standin, monkeypatch):
    monkeypatch.setattr(claim, "LATE_SECONDS", 1)
    e2b_standin.fail("create", 500)
    with SyncRuntime("e2b", setup_seconds=3) as runtime:
        assert ending(runtime.run("1")) == ("worker-exit", "setup")
    assert all_is_gone(lambda: e2b_standin.sandboxes)


def test_a_refused_removal_keeps_its_row_and_is_retried(scripted):
    with SyncRuntime("docker") as runtime:
        runtime.run("1").raise_for_error()
        scripted.script(rm="refuse")
    (record,) = list_sandboxes()
    assert (record.state, bool(record.problem)) == ("removing", True)
    assert scripted.containers() == [record.name]
    scripted.script(rm=None)
    assert all_is_gone(scripted.containers)


def test_one_guardian_serves_the_process_and_is_replaced_if_killed(scripted):
    with SyncRuntime("docker") as first, SyncRuntime("docker") as second, SyncRuntime() as local:
        local.run("1")
        assert guardians() == []
        first.run("1"), first.run("1", tenant="other")
        (guardian,) = guardians()
        guardian.kill()
        assert eventually(lambda: not guardians())
        second.run("1")
        assert (len(guardians()), len(list_sandboxes())) == (1, 4)
    assert (guardians(), states()) == ([], [])
