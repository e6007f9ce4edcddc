"""A named session's strict group is stored with it, whichever process and policy opens it next."""

import asyncio
import hashlib
import json
from contextlib import AsyncExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remote_runtime import ConfigurationError, ErrorKind, Phase, Runtime
from remote_runtime.codemode import AuditRecord, CodeMode, Group, Policy, ToolError
from remote_runtime.codemode.membership import Provenance, StoredMembership
from tests.cli.command import ROOT
from tests.codemode.conftest import Scripted, caught, value
from tests.saving.support import Gate
from tests.support.node import needs_node

SERVERS = ("crm", "web", "clock")
WALLS = {"inside": ["crm"], "outside": ["web"]}


def walled(runtime, groups=WALLS, servers=None, **options):
    policy = Policy(groups={name: Group(members) for name, members in groups.items()})
    sources = {name: Scripted("go") for name in SERVERS} | (servers or {})
    return CodeMode(sources, runtime=runtime, policy=policy, **options)


@pytest.fixture
async def open_session(local):
    """Opens a handle with a `CodeMode` of its own, so that handles share only the store."""
    async with AsyncExitStack() as stack:

        async def open_session(groups=WALLS, name="work", **options):
            mode = await stack.enter_async_context(walled(local, groups, **options))
            return await stack.enter_async_context(mode.session(name=name))

        yield open_session


async def is_closed(session, call):
    return (await caught(session, call)).get("code") == "group-closed"


async def test_variables_files_and_the_group_come_back_in_a_new_runtime():
    async with Runtime("local") as runtime, walled(runtime) as mode:
        code = (
            "kept, go = await crm.go(), crm.go\n"
            "with open('f', 'w') as file: file.write('text')\n"
            "async def twice(): return await parallel([go, go])"
        )
        await value(mode.session(name="work", client="ann"), code)
    async with Runtime("local") as runtime, walled(runtime) as mode:
        session = mode.session(name="work", client="ann")
        assert await is_closed(session, "web.go()")
        assert await is_closed(session, "resources.read('web', 'note://1')")
        code = "[kept['name'], open('f').read(), len((await twice())['results']), await clock.go()]"
        assert (await value(session, code))[:3] == ["go", "text", 2]

        stranger = mode.session(name="work", client="bob")
        assert await value(stranger, "await web.go(); 'kept' in globals()") is False
        assert await value(mode.session(name="work", tenant="ann"), "'kept' in globals()")
        assert await mode.runtime.delete_session("work", tenant="ann")
        assert await value(session, "await web.go(); 'kept' in globals()") is False


@needs_node
async def test_another_language_has_the_files_and_so_the_group(open_session):
    await value(await open_session(), "open('f', 'w').write((await crm.go())['name'])")
    code = "[require('fs').readFileSync('f', 'utf8'), await web.go().catch((e) => e.code)]"
    result = await (await open_session()).execute(code, language="typescript")
    assert result.raise_for_error().value == ["go", "group-closed"]


async def test_a_handle_that_is_already_open_learns_of_the_group(open_session):
    first, second = await open_session(), await open_session()
    await value(second, "await clock.go()")
    assert not (await first.execute("kept = await crm.go(); 1 / 0")).ok
    assert await is_closed(second, "web.go()")


async def test_the_stash_is_no_way_round(local):
    async with walled(local) as mode:
        await value(mode, "await crm.go(); await stash.put('private', 'secret')")
        async with mode.session(name="reader") as session:
            await value(session, "kept = await stash.get('private')")
    async with walled(local) as mode, mode.session(name="reader") as session:
        await value(session, "await stash.put('copy', kept)")  # This step touches no tool.
        assert await is_closed(session, "web.go()")
        assert await value(mode, "await stash.keys()") == []
        assert await is_closed(mode, "stash.get('copy') and await web.go()")


async def test_a_server_that_was_read_through_the_stash_can_be_walled_in_later(local, open_session):
    async with walled(local, {}) as mode, mode.session(name="work") as session:
        await value(mode, "await stash.put('rows', await crm.go())")
        await value(session, "kept = await stash.get('rows')")
    assert await is_closed(await open_session(), "web.go()")


async def test_a_crash_keeps_neither_the_data_nor_the_group(open_session):
    crashing = await open_session()
    await value(crashing, "early = 1")
    code = "import os\nopen('f', 'w').write(str(kept := await crm.go()))\nos.kill(os.getpid(), 9)"
    assert not (await crashing.execute(code)).ok
    await crashing.aclose()
    code = "import os\nawait web.go()\n[early, 'kept' in globals(), os.listdir()]"
    assert await value(await open_session(), code) == [1, False, []]


async def test_a_step_that_could_not_be_saved_has_its_group_saved_with_its_data(open_session):
    async with Runtime("local", max_snapshot_bytes=2**20) as runtime, walled(runtime) as mode:
        session = mode.session(name="work")
        code = "import os\nkept, big = await crm.go(), os.urandom(2**21)"
        assert (await session.execute(code)).error.phase is Phase.SAVE
        await value(session, "del big")  # This step touches no tool.
    later = await open_session()
    assert await value(later, "kept['name']") == "go"
    assert await is_closed(later, "web.go()")


async def test_the_loser_of_a_race_gets_the_winners_group_with_its_data(open_session):
    reached, released = asyncio.Event(), asyncio.Event()

    async def go() -> str:
        reached.set()
        await released.wait()
        return "public"

    loser, winner = await open_session(servers={"web": [go]}), await open_session()
    losing = asyncio.create_task(loser.execute("page = await web.go()"))
    await reached.wait()
    await value(winner, "kept = await crm.go()")
    released.set()
    assert (await losing).error.kind is ErrorKind.CONFLICT
    assert await value(loser, "['kept' in globals(), 'page' in globals()]") == [True, False]
    assert await is_closed(loser, "web.go()")
    assert await is_closed(await open_session(), "web.go()")


async def test_a_changed_policy_seals_the_session_until_it_is_put_back(open_session):
    await value(await open_session(), "kept = await crm.go()")
    for groups, words in [
        ({"renamed": ["crm"], "outside": ["web"]}, "'inside', which no longer exists"),
        ({"outside": ["web"]}, "'inside', which no longer exists"),
        ({}, "'inside', which no longer exists"),
        ({"inside": ["crm"]}, "'web' was closed to it"),
        ({"inside": ["crm", "web"]}, "'web' was closed to it"),
        ({"inside": ["web"], "outside": ["crm"]}, "groups 'inside' and 'outside'"),
    ]:
        session = await open_session(groups)
        for call in ("web.go()", "clock.go()", "stash.put('copy', kept)"):
            error = await caught(session, call)
            assert (error["code"], words in error["text"]) == ("group-closed", True), error
        assert await value(session, "kept['name']") == "go"
        await session.aclose()
    grown = await open_session({"inside": ["crm", "clock"], "renamed": ["web"]})
    assert await value(grown, "await crm.go() and await clock.go()")
    assert await is_closed(grown, "web.go()")


async def test_a_session_in_a_group_does_not_start_with_the_network(open_session, tmp_path):
    await value(await open_session(), "kept = await crm.go()")
    await value(await open_session(name="open"), "kept = await clock.go()")
    async with Runtime("local", network=True) as runtime, walled(runtime, {}) as mode:
        assert await value(mode.session(name="open"), "kept['name']") == "go"
        with pytest.raises(ConfigurationError, match=r"strict group 'inside'.* network"):
            await mode.session(name="work").execute("kept")
    (file := tmp_path / "file").touch()
    async with Runtime("local", network=True, session_store=file) as runtime:
        error = (await walled(runtime, {}).session(name="work").execute("1")).error
    assert (error.kind, error.phase, error.may_have_run) == (ErrorKind.STORE, Phase.SETUP, False)


async def test_a_call_that_cannot_be_recorded_is_not_made(local):
    async with local.session(name="full") as session:
        for number in range(256):
            session.add_tag(str(number))
        await session.run("")
    crm = Scripted("go")
    async with walled(local, servers={"crm": crm}) as mode, mode.session(name="full") as session:
        assert await is_closed(session, "crm.go()")
    assert crm.calls == []


async def test_the_audit_links_a_sessions_steps_without_naming_it(local, tmp_path):
    async with walled(local, audit=tmp_path / "audit") as mode:
        await mode.session(name="a secret").execute("await crm.go()")
        await mode.execute("1")
    text = (tmp_path / "audit").read_text()
    named, plain = map(json.loads, text.splitlines())
    assert named["session_sha256"] == hashlib.sha256(b"a secret").hexdigest()
    assert "secret" not in text
    assert plain.keys() == json.loads((ROOT / "fixtures/audit-1.jsonl").read_text()).keys()
    sample = (ROOT / "fixtures/audit-1-session.jsonl").read_text()
    assert AuditRecord.model_validate_json(sample).model_dump(mode="json") == json.loads(sample)


POLICIES = st.dictionaries(st.sampled_from(SERVERS), st.sampled_from(["red", "blue"]))


@given(st.lists(st.tuples(POLICIES, st.sampled_from(SERVERS)), max_size=8))
def test_no_series_of_policies_lets_data_over_a_wall(calls):
    """A server is never reached if it is, or was then, walled off from one that was used."""
    session, used = Runtime().session(name="never run"), []
    for groups, server in calls:
        try:
            member = StoredMembership(session, SERVERS, groups)
            member.join(Provenance(groups.get(server), frozenset([server])), server)
        except ToolError:
            assert used, "the first call is always open"
            continue
        for groups_then, earlier in used:
            for policy in (groups, groups_then):
                assert len({policy.get(earlier), policy.get(server)} - {None}) < 2
        used.append((groups, server))


async def test_a_step_that_waits_is_checked_for_the_network_at_its_turn(open_session):
    gate = Gate()
    async with Runtime("local", network=True) as runtime:
        mode = CodeMode({"gate": {"wait": gate.wait}}, runtime=runtime)
        async with mode, mode.session(name="work") as session:
            first = asyncio.create_task(session.execute("await gate.wait()"))
            second = asyncio.create_task(session.execute("kept"))
            await gate.reached.wait()
            await value(await open_session(), "kept = await crm.go()")
            gate.opened.set()
            assert (await first).error.kind is ErrorKind.CONFLICT
            with pytest.raises(ConfigurationError, match="strict group"):
                await second
