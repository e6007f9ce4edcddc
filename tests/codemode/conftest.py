import asyncio
from typing import Literal

import pytest
import pytest_asyncio
from pydantic import BaseModel

from remote_runtime.codemode import CodeMode, Resource, Tool, ToolSource


class Order(BaseModel):
    country: str
    total: int


async def orders(country: str, status: Literal["open", "paid"] = "paid") -> list[Order]:
    """List a country's orders.

    Args:
        country: An ISO code, such as SE.
    """
    return [Order(country=country, total=5)]


def refund(order: Order, /, schema: str = "") -> int:
    """Give a customer's money back."""
    return order.total


class Scripted(ToolSource):
    """Has awkward names, echoes its calls, and raises whatever is put in `failure`."""

    secrets = ("swordfish",)

    def __init__(self, *names):
        properties = {"file-name": {"type": "string"}, "from": {"type": "integer", "minimum": 0}}
        schema = {"type": "object", "properties": properties}
        self.listed = [
            Tool(name, 'Reads "a" file. */', input_schema=schema) for name in names or ["read.file"]
        ]
        self.calls, self.failure, self.closed = [], None, False

    async def tools(self):
        if isinstance(self.listed, Exception):
            raise self.listed
        return self.listed

    async def call(self, name, arguments):
        self.calls.append(name)
        await asyncio.sleep(0)
        if self.failure:
            raise self.failure
        return {"name": name, "arguments": arguments}

    async def resources(self):
        return [Resource("note://1", "A note")]

    async def read(self, uri):
        return "é" * 10 if uri == "note://1" else bytes(3)

    async def aclose(self):
        self.closed = True


@pytest.fixture
def files():
    return Scripted("read.file", "import", "new")


@pytest.fixture
def make(local):
    """Makes a `CodeMode` on the test's runtime."""
    return lambda servers=None, **options: CodeMode(servers, runtime=local, **options)


@pytest_asyncio.fixture(loop_scope="module")  # the loop of the shared runtime
async def mode(make, files):
    async with make({"shop": [orders, refund], "my-files": files}) as mode:
        yield mode


async def value(mode, code, **options):
    return (await mode.execute(code, **options)).raise_for_error().value


async def caught(mode, call, **options):
    """The attributes of the error that a Python call raises."""
    code = (
        f"try:\n    await {call}\nexcept ToolError as e:\n    return vars(e) | {{'text': str(e)}}"
    )
    return await value(mode, code, **options)
