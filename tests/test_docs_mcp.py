"""The MCP entries, files and calls in the docs work, with the official SDK as the client."""

import asyncio
import json
import os
import re
import socket
import sys
import tomllib
from contextlib import asynccontextmanager

import pytest
import uvicorn
from mcp import Client, StdioServerParameters, stdio_client
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

from remote_runtime.integrations.mcp import read_config
from tests.mcp.support import execute, needs_node_packages, scripted, value_of
from tests.mcp.test_questions import User
from tests.support.docs import ROOT, holding, path_with_our_command, runs, write_files
from tests.support.index import npm_registry, python_index  # noqa: F401

CLIENT_ENTRIES = holding('"remote-runtime"', "json", "toml")
TICKETS = scripted(
    tools=[
        {"name": "search", "annotations": {"readOnlyHint": True}},
        {"name": "close", "annotations": {"destructiveHint": False}},
        {"name": "wipe", "annotations": {"destructiveHint": True}},
    ],
    replies={"search": {"content": [], "structuredContent": {"7": "open", "9": "open"}}},
)


def command_of(block):
    """What a client would start for the entry in `block`, with our name for the servers' file."""
    [entries] = (tomllib if block.language == "toml" else json).loads(block.text).values()
    [entry] = entries.values()
    command = entry["command"]
    words = command if isinstance(command, list) else [command, *entry["args"]]
    return tuple(re.sub(r"^(~|/path/to)/servers\.\w+$", "~/servers.json", word) for word in words)


def client_of(entry, home, user, **variables):
    command, *args = command_of(entry)
    variables = os.environ | {"HOME": str(home), "PATH": path_with_our_command()} | variables
    parameters = StdioServerParameters(command=command, args=args, env=variables)
    return Client(stdio_client(parameters, errlog=sys.stderr), **user.options)


@pytest.mark.parametrize(
    ("language", "text"), [pytest.param(it.language, it.text, id=str(it)) for it in CLIENT_ENTRIES]
)
def test_the_gateway_skips_a_clients_entry_for_itself(tmp_path, language, text):
    (file := tmp_path / f"servers.{language}").write_text(text)
    config = read_config(file)
    assert (config.servers, config.unavailable) == ({}, {})
    assert any("code" in note and "skipped" in note for note in config.notes)


ONE_SET_UP = [
    CLIENT_ENTRIES,
    *holding("REMOTE_RUNTIME_PACKAGES", "json"),
    *holding("approveDestructive", "json"),
    *holding('"session":', "jsonc"),
]


@pytest.mark.parametrize("blocks", [ONE_SET_UP], ids=["mcp"])
async def test_a_clients_entry_with_packages_approvals_and_a_session(
    tmp_path,
    python_index,  # noqa: F811
    npm_registry,  # noqa: F811
    blocks,
):
    """One gateway serves them all, since it is slow to start. The packages are made up."""
    entries, variables, approvals, calls = blocks
    assert len({*map(command_of, entries)}) == 1, "another command needs a test of its own"
    python_index.add_wheel("polars", "1.2")
    npm_registry.add_package("zod")
    servers = {"mcpServers": {"tickets": TICKETS}} | json.loads(approvals.text)
    write_files(tmp_path, {"servers.json": json.dumps(servers)})
    user = User()

    async with client_of(entries[0], tmp_path, user, **json.loads(variables.text)) as client:
        _, tool = (await client.list_tools()).tools
        told = ["polars", "zod", "scipy", "sympy", "api.example.com"]
        assert [name for name in told if name not in tool.description] == []
        assert await value_of(client, "import polars; polars.VERSION") == "1.2"

        replies = [await execute(client, **json.loads(line)) for line in calls.text.splitlines()]
        assert [reply.is_error for reply in replies] == [False, False]
        assert (replies[-1].structured_content["value"], user.asked) == (2, [])

        await value_of(client, "await tickets.close(); await tickets.wipe()")
        listed, destructive = user.asked
        assert "tickets.close" in listed.message
        assert "tickets.wipe" in destructive.message


@asynccontextmanager
async def tickets_over_http():
    """Gives the URL of a server on the official SDK, whose one tool returns the token it got."""
    server = MCPServer("tickets", log_level="CRITICAL")

    @server.tool()
    async def token(context: Context) -> str:
        return context.request_context.request.headers["authorization"].swapcase()  # not redacted

    app = server.streamable_http_app(json_response=True, stateless_http=True)
    http = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(http.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            http.should_exit = True
            await serving


@needs_node_packages
@runs(holding("server-filesystem", "jsonc"))
async def test_the_file_of_servers(tmp_path, monkeypatch, dead_end, block):
    """The real npx finds the official server in the checkout's `node_modules`."""
    npmrc = f"offline=true\nupdate-notifier=false\nregistry={dead_end}\n"
    write_files(tmp_path, {"notes/a.txt": "milk", ".npmrc": npmrc})
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))
    monkeypatch.setenv("TICKETS_TOKEN", "sesame")
    read = f"(await my_files.read_text_file(path='{tmp_path}/notes/a.txt'))['content']"

    async with tickets_over_http() as url:
        assert "https://tickets.example" in block.text
        write_files(tmp_path, {"servers.json": block.text.replace("https://tickets.example", url)})
        config = read_config(tmp_path / "servers.json")
        assert (config.unavailable, config.notes) == ({}, [])
        async with config.code_mode() as mode:
            note = await mode.execute(read)
            token = await mode.execute("await tickets.token()")
            moved = await mode.execute("await my_files.move_file(source='a', destination='b')")
            mixed = await mode.execute(f"{read}; await tickets.token()")

    assert (note.value, token.value) == ("milk", "Bearer sesame".swapcase())
    assert "configuration leaves it out" in moved.error.message
    assert "private" in mixed.error.message
    assert "read_text_file" in (tmp_path / "audit.jsonl").read_text()
