import asyncio
import base64
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, stdio_client

from tests.support.leaks import eventually

HERE = Path(__file__).parent
# With -P, this folder is not on their path.
SHOP = [sys.executable, "-P", str(HERE / "shop.py")]
ELDER = [sys.executable, "-P", str(HERE / "elder.py")]
COMMAND = [sys.executable, "-m", "remote_runtime", "mcp"]
SHOP_ENTRY = {"command": SHOP[0], "args": SHOP[1:]}
NODE_PACKAGES = HERE.parent.parent / "node_modules/@modelcontextprotocol"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)

needs_node_packages = pytest.mark.skipif(
    not NODE_PACKAGES.is_dir(), reason="run scripts/node-packages first"
)


def configured(folder, servers, **ours):
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers, "remoteRuntime": ours}))
    return ["--config", str(folder / "mcp.json")]


def connect(options=(), mode="auto", client_options=None, **env):
    parameters = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], *options], env={**os.environ, **env}
    )
    return Client(stdio_client(parameters, errlog=sys.stderr), mode=mode, **client_options or {})


async def until(condition):
    assert await asyncio.to_thread(eventually, condition)


def official(name, *args, **env):
    """The entry for one of the protocol's own servers."""
    script = NODE_PACKAGES / f"server-{name}/dist/index.js"
    return {"command": shutil.which("node"), "args": [str(script), *map(str, args)], "env": env}


def scripted(**script):
    """The entry for a server that does as `scripted.py` describes."""
    return {
        "command": sys.executable,
        "args": ["-P", str(HERE / "scripted.py"), json.dumps(script)],
    }


def text(content):
    return {"type": "text", "text": content if isinstance(content, str) else json.dumps(content)}


def image(data=PNG):
    return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(data).decode()}


async def execute(client, code, language="python", **arguments):
    return await client.call_tool("execute", {"code": code, "language": language, **arguments})


async def value_of(client, code, language="python", **arguments):
    reply = await execute(client, code, language, **arguments)
    assert not reply.is_error, reply.content[0].text
    return reply.structured_content["value"]
