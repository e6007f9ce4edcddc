"""A FastMCP server in code mode, and a client that sends what a model would."""

import asyncio

from fastmcp import Client, FastMCP
from fastmcp.experimental.transforms.code_mode import CodeMode

from remote_runtime.integrations.fastmcp import CodeSandbox

server = FastMCP("shop")
server.add_transform(CodeMode(sandbox_provider=CodeSandbox(server)))


@server.tool
def price(sku: str) -> dict:
    """The price of a product."""
    return {"euros": {"kettle": 40, "apron": 12}[sku]}


PROGRAM = """
replies = [await call_tool("price", {"sku": sku}) for sku in ("kettle", "apron")]
return sum(reply["euros"] for reply in replies)
"""


async def main() -> None:
    async with Client(server) as client:
        result = await client.call_tool("execute", {"code": PROGRAM})
        print("Result:", result.content[0].text)


asyncio.run(main())
