"""`execute` with a `session`, from the SDK's client to the real command."""

import asyncio
import os
import signal
import sys
from functools import partial
from urllib.parse import quote

import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types

from remote_runtime import Runtime
from remote_runtime.codemode import CodeMode
from remote_runtime.integrations.mcp import sessions
from remote_runtime.ownership import collect_garbage, list_sandboxes
from tests.mcp import support
from tests.mcp.support import COMMAND, SHOP_ENTRY, configured, connect, until
from tests.support.leaks import live_descendants

WALLS = {"inside": {"servers": ["crm"]}, "outside": {"servers": ["web"]}}
READ_WEB = "await resources.list('web')"  # which is refused before the server is started
SCRIPT = """
import asyncio
from remote_runtime.codemode import CodeMode
from remote_runtime.integrations.mcp import serve

async def main():
    async with CodeMode() as mode:
        await serve(mode)

asyncio.run(main())
"""

execute = partial(support.execute, session="work")
value_of = partial(support.value_of, session="work")


def walled(folder, groups=WALLS):
    return configured(folder, {"crm": SHOP_ENTRY, "web": SHOP_ENTRY}, groups=groups)


async def complaint(client, code, session="work"):
    reply = await execute(client, code, session=session)
    assert reply.is_error
    return reply.content[0].text


async def tenants():
    async with Runtime() as runtime:
        return {info.tenant for info in await runtime.list_sessions(all_tenants=True)}


async def test_a_session_and_its_group_outlast_a_killed_gateway(tmp_path, monkeypatch):
    async with connect(walled(tmp_path)) as client:
        code = (
            "prices = await crm.prices(items=['tea'])\n"
            "open('notes.txt', 'w').write('kept')\n"
            "lazy = (n for n in prices)"
        )
        await value_of(client, code)
        [gateway] = {record.owner_pid for record in list_sandboxes()}
        os.kill(gateway, signal.SIGKILL)
        with pytest.raises(MCPError):
            await execute(client, "1")

    # From another folder, and by the protocol in which a client gives its name only once.
    monkeypatch.chdir(tmp_path)
    async with connect(["--config", "mcp.json"], mode="legacy") as client:
        reply = await execute(client, "[prices, open('notes.txt').read()]")
        assert reply.structured_content["value"] == [[30], "kept"]
        [note] = reply.structured_content["notes"]
        assert "`lazy`" in note
        assert note in reply.content[0].text
        assert "strict group 'inside'" in await complaint(client, READ_WEB)
        assert "NameError" in await complaint(client, "prices", None)
        assert "NameError" in await complaint(client, "prices", "another")

    async with connect(walled(tmp_path, {}), REMOTE_RUNTIME_NETWORK="1") as client:
        assert "Nothing was run" in await complaint(client, "prices")
    assert await tenants() == {f"mcp:mcp:{quote(str(tmp_path))}/mcp.json"}
    await collect_garbage()
    await until(lambda: not live_descendants())


async def test_two_gateways_share_a_tenant_and_one_loses_a_race(tmp_path):
    gate, elsewhere = tmp_path / "gate", tmp_path / "elsewhere"
    elsewhere.mkdir()
    async with (
        connect([*walled(tmp_path), "--tenant", "ann"]) as one,
        connect([*walled(elsewhere, {"renamed": WALLS["inside"]}), "--tenant", "ann"]) as other,
    ):
        await value_of(one, "n = 1")
        losing = asyncio.create_task(execute(one, f"n = 2; await crm.wait(path={str(gate)!r})"))
        await until(gate.exists)
        assert await value_of(other, "n += 10; n") == 11
        gate.unlink()
        reply = await losing
        assert reply.is_error
        assert reply.structured_content["error"]["kind"] == "conflict"
        assert "are not undone" in reply.structured_content["state_note"]
        assert reply.structured_content["state_note"] in reply.content[0].text
        assert await value_of(one, "n") == 11

        cancelled = asyncio.create_task(
            execute(one, f"await crm.wait(path={str(gate)!r})", session="b")
        )
        await until(gate.exists)
        cancelled.cancel()
        assert "closed to this session" in await complaint(one, READ_WEB, "b")
        assert "'inside', which no longer exists" in await complaint(other, READ_WEB, "b")


async def test_each_client_of_each_folder_or_script_has_its_own_names(tmp_path):
    async def visit(name, command, *args):
        parameters = StdioServerParameters(
            command=command, args=list(args), env=dict(os.environ), cwd=tmp_path
        )
        about = types.Implementation(name=name, version="1")
        async with Client(stdio_client(parameters, errlog=sys.stderr), client_info=about) as client:
            await value_of(client, "1")

    (tmp_path / "own.py").write_text(SCRIPT)
    await asyncio.gather(visit("chat: app", *COMMAND), visit("editor", sys.executable, "own.py"))
    folder = quote(str(tmp_path))
    assert await tenants() == {f"mcp:chat%3A%20app:{folder}", f"mcp:editor:{folder}/own.py"}


async def test_order_the_stash_bad_names_and_a_broken_store(tmp_path):
    store = tmp_path / "store"
    async with connect(walled(tmp_path), REMOTE_RUNTIME_SESSION_STORE=str(store)) as client:
        search, tool = (await client.list_tools()).tools
        assert "session" not in search.input_schema["properties"]
        assert "session" in tool.input_schema["properties"]
        assert "`session`" in tool.description

        steps = ["seen = []", *(f"seen.append({number})" for number in range(5)), "seen"]
        assert (await asyncio.gather(*(value_of(client, s) for s in steps)))[-1] == [0, 1, 2, 3, 4]

        reply = await execute(client, "await stash.put('k', 1); '/mnt/data'", session=None)
        assert "Note:" in reply.content[0].text
        assert [*reply.structured_content] == ["ok", "value", "error", "notes"]
        assert await value_of(client, "await stash.get('k')", session="../żółw") == 1

        for bad in ("", "  ", "x" * 129, "two\nlines", 7, False, ["a"], {}):
            assert "`session` must be a name" in await complaint(client, "1", bad)

        store.chmod(0o777)  # A store that anyone can write to is refused.
        reply = await execute(client, "seen")
        error = reply.structured_content["error"]
        assert (error["kind"], error["may_have_run"]) == ("store", False)
        assert "the session store failed" in reply.content[0].text
        assert await value_of(client, "1", session=None) == 1
        store.chmod(0o700)
        assert await value_of(client, "len(seen)") == 5


@pytest.fixture
async def step(monkeypatch):
    """Runs a step as the gateway does, with room for two open sessions and four stored ones."""
    monkeypatch.setattr(sessions, "_MAX_OPEN", 2)
    monkeypatch.setattr(sessions, "_MAX_STORED", 4)
    async with Runtime("local", max_snapshot_bytes=2**20) as runtime:
        kept = sessions.Sessions(CodeMode(runtime=runtime))
        yield lambda name, code, tenant="ann": kept.execute(tenant, name, code)
        await kept.aclose()


async def test_few_stay_open_and_an_unsaved_one_is_closed_last(step):
    assert not (await step("large", "import os; big = os.urandom(2**21)")).ok
    await asyncio.gather(*(step(name, "n = 1") for name in "ab"))
    await step("a", "live = (n for n in [1])")  # which only an open session has
    await step("b", "live = (n for n in [1])")
    check = "['n' in globals(), 'live' in globals()]"
    assert (await step("b", check)).value == [True, True]
    assert (await step("a", check)).value == [True, False]
    assert (await step("large", "big = len(big); big")).value == 2**21


async def test_a_client_can_store_only_so_many(step):
    outcomes = await asyncio.gather(*(step(name, "1") for name in "abcde"), return_exceptions=True)
    assert [outcome.ok for outcome in outcomes[:4]] == [True] * 4
    assert isinstance(outcomes[4], sessions.TooManySessionsError)
    assert (await step("a", "1")).ok
    assert (await step("e", "1", "bob")).ok
    async with Runtime() as runtime:
        assert await runtime.delete_session("b", tenant="ann")
    assert (await step("e", "1")).ok
