"""One odd tool, or one odd server, costs only itself."""

import asyncio
import socket
import subprocess
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from remote_runtime.codemode import CodeMode, Policy, ToolError, catalogue
from remote_runtime.codemode.spellings import numbered_aliases
from remote_runtime.integrations.mcp import McpServer
from tests.codemode.conftest import caught, value
from tests.mcp.support import SHOP, scripted

pytestmark = pytest.mark.shares_runtimes


def server(options=None, **script):
    return McpServer(**scripted(**script), **options or {})


async def test_tools_and_parameters_that_are_spelled_alike_stay_apart(local):
    schema = {"type": "object", "properties": {"$filter": {}, "_filter": {}}}
    tools = [{"name": name, "inputSchema": schema} for name in ("get-user", "get_user")]
    async with CodeMode({"s": server(tools=tools)}, runtime=local) as mode:
        assert await value(mode, "[t['name'] for t in await actions.list('s')]") == [
            "s.get_user_2",
            "s.get_user",
        ]
        for call, tool, arguments in [
            ("s.get_user(_filter=1)", "get_user", {"_filter": 1}),
            ("s.get_user_2(_filter_2=1)", "get-user", {"$filter": 1}),
            (
                "s['get-user']({'$filter': 1, '_filter': 2})",
                "get-user",
                {"$filter": 1, "_filter": 2},
            ),
        ]:
            assert await value(mode, f"await {call}") == {"tool": tool, "given": arguments}


@pytest.mark.parametrize(
    ("policy", "callable_tools"),
    [
        (Policy(allow=["s.get_user"]), ["s.get_user"]),
        (Policy(deny=["s.get-user"]), ["s.get_user"]),
        (Policy(deny=["s.get_user"]), []),
    ],
)
async def test_a_namesake_neither_gains_a_permission_nor_escapes_a_denial(
    policy, callable_tools, faked
):
    source = server(tools=[{"name": "get-user"}, {"name": "get_user"}])
    async with CodeMode({"s": source}, runtime=faked, policy=policy) as mode:
        [status] = await mode.check()
    assert [*status.tools] == callable_tools


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("a-_.2", min_size=1, max_size=4), unique=True))
def test_every_name_gets_a_spelling_of_its_own_whatever_their_order(names):
    aliases = numbered_aliases(names)
    assert [*aliases.values()] == names
    assert all(alias.isidentifier() for alias in aliases)
    assert numbered_aliases(reversed(names)) == aliases
    # A program that gives a tool's own name must never reach another tool.
    assert all(aliases.get(name, name) == name for name in names)


async def test_malformed_tools_are_mended_and_the_rest_are_untouched(local):
    odd = [
        {"inputSchema": {}},
        {"inputSchema": None, "description": 5, "annotations": {"readOnlyHint": "yes"}},
        {"inputSchema": {"type": "object", "properties": [], "required": None}},
        {"inputSchema": {"type": ["object"], "properties": {"a": "string"}, "required": True}},
        {"inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}, "icons": 3},
    ]
    tools = [{"name": f"t{number}", **tool} for number, tool in enumerate(odd)]
    unreadable = {"name": "bad", "inputSchema": {"$ref": "#/x", "x": {"properties": {"a": 1}}}}
    sound = {"name": "sound", "inputSchema": {"type": "object", "required": ["a"]}}
    listed = [*tools, None, {"name": 7}, tools[0], unreadable, sound]
    async with CodeMode({"s": server(tools=listed)}, runtime=local) as mode:
        for tool in tools:
            reply = await value(mode, f"await s.{tool['name']}(a=1)")
            assert reply == {"tool": tool["name"], "given": {"a": 1}}
        assert (await caught(mode, "s.sound()"))["code"] == "invalid-arguments"


async def test_a_server_that_exits_on_discover_is_greeted_with_initialize():
    async with server(tools=[{"name": "t"}], exits_on_discover=True) as source:
        assert (await source.call("t", {}))["tool"] == "t"
        assert (source._connectors[0].handshake, source.revision) == ("legacy", 0)


async def test_nothing_about_one_server_waits_for_another(local, monkeypatch):
    monkeypatch.setattr(catalogue.Catalogue.ready, "__defaults__", (None, 3600))
    silent = McpServer(sys.executable, ["-c", "import sys; sys.stdin.read()"], connect_seconds=3600)
    async with CodeMode(
        {"silent": silent, "s": server(tools=[{"name": "t"}])}, runtime=local
    ) as mode:
        assert await value(mode, "len(await actions.list('s'))") == 1
        assert "def t(" in await mode.stubs(names=["s"])
        assert (await caught(mode, "s.nothing_like_it()"))["code"] == "unknown-tool"


async def test_a_filtered_tool_is_not_listed_and_cannot_be_reached_by_any_spelling(local, tmp_path):
    tools = [{"name": name} for name in ("read", "read[all]", "delete-all", "write")]
    filters = {"include_tools": ["read", "read[all]", "del*"], "exclude_tools": ["delete-all"]}
    source = server(filters, tools=tools, log=str(tmp_path / "log"))
    async with CodeMode({"s": source}, runtime=local) as mode:
        assert await value(mode, "len(await actions.list('s'))") == 2
        for call in ("s.delete_all()", "s['delete-all']()", "actions.call('s.write')"):
            assert (await caught(mode, call))["code"] == "denied"
        with pytest.raises(ToolError, match="leaves it out"):
            await source.call("delete-all", {})
        await value(mode, "await s.read()")
    assert (tmp_path / "log").read_text() == "read\n"


async def test_a_misspelled_filter_is_warned_of(caplog):
    filters = {"exclude_tools": ["delete-entities", "another_servers_tool"], "name": "memory"}
    async with server(filters, tools=[{"name": "delete_entities"}]) as source:
        await source.tools()
    [warning] = caplog.messages
    assert warning.endswith("Did you mean 'delete_entities'?")


async def test_hints_and_instructions_reach_the_catalogue(local):
    hints = {"readOnlyHint": False, "destructiveHint": True}
    source = server(tools=[{"name": "wipe", "annotations": hints}], instructions="Be careful.")
    async with CodeMode({"s": source}, runtime=local) as mode:
        for action in ("(await actions.find('wipe'))[0]", "await actions.describe('s.wipe')"):
            tool = await value(mode, action)
            assert (tool["read_only"], tool["destructive"]) == (False, True)
        assert await value(mode, "(await actions.servers())[0]['instructions']") == "Be careful."
        assert mode.instructions == {"s": "Be careful."}


async def test_a_server_that_could_not_be_set_up_gives_its_reason(local):
    reasons = {"tickets": "API_KEY: it is not set", "stash": "rename it"}
    policy = Policy(deny=["tickets.close"])
    async with CodeMode(unavailable=reasons, policy=policy, runtime=local) as mode:
        listed = await value(mode, "await actions.servers()")
        assert {it["name"]: it["reason"] for it in listed if not it["available"]} == reasons
        error = await caught(mode, "tickets.search()")
        assert (error["code"], error["retryable"]) == ("unavailable", False)
        assert error["text"].endswith("API_KEY: it is not set")
        assert await value(mode, "await stash.keys()") == []
        for name, reason in reasons.items():
            assert (await caught(mode, f"actions.list({name!r})"))["text"].endswith(reason)


@pytest.mark.parametrize("transport", ["sse", None])
async def test_over_sse(transport):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, number = f"http://127.0.0.1:{listener.getsockname()[1]}/sse", listener.fileno()
        command = [*SHOP, str(number), "sse"]
        process = psutil.Popen(command, pass_fds=[number], stdin=subprocess.DEVNULL)
    try:
        async with McpServer(url=url, transport=transport, headers={"X-Word": "sesame"}) as source:
            assert await source.call("header", {"name": "x-word"}) == "sesame"
            process.kill()
            await asyncio.to_thread(process.wait)
            with pytest.raises(ToolError) as raised:
                await source.call("pid", {})
            assert raised.value.code == "unavailable"
    finally:
        if process.is_running():
            process.kill()
        process.communicate()
