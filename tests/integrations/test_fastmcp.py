import pytest
from fastmcp import Client, FastMCP
from fastmcp.experimental.transforms.code_mode import CodeMode
from mcp import MCPError

from remote_runtime.integrations.fastmcp import CodeSandbox
from tests.integrations.task import FAILING, is_the_failure
from tests.support.leaks import live_descendants

pytestmark = pytest.mark.shares_runtimes


def shop(runtime, *, masked=True):
    server = FastMCP("shop", mask_error_details=masked)
    server.add_transform(CodeMode(sandbox_provider=CodeSandbox(server, runtime=runtime)))

    @server.tool
    async def price(sku: str) -> dict:
        return {"eur": {"kettle": 40}[sku]}

    return server


async def execute(client, program):
    result = await client.call_tool("execute", {"code": program}, raise_on_error=False)
    return result.is_error, result.content[0].text


async def test_a_task_of_several_steps(given):
    async with Client(shop(given)) as client:
        is_error, text = await execute(client, FAILING)
        assert is_error
        assert is_the_failure(text)
        program = "reply = await call_tool('price', {'sku': 'kettle'})\nreturn reply['eur'] * 3"
        assert await execute(client, program) == (False, "120")
        assert "NameError" in (await execute(client, "reply"))[1]
        assert await execute(client, "print('only this')") == (False, "only this")
    assert bool(live_descendants()) == (given is not None)


async def test_a_tools_failure_is_raised_in_the_program_still_masked(local):
    async with Client(shop(local)) as client:
        is_error, text = await execute(client, "await call_tool('price', {'sku': 'ap' + 'ron'})")
    assert is_error
    assert "HostError" in text
    assert "apron" not in text


async def test_inputs_and_plain_functions(local):
    sandbox = CodeSandbox(FastMCP(), runtime=local)
    assert (
        await sandbox.run("await abs_(n)", inputs={"n": -2}, external_functions={"abs_": abs}) == 2
    )


@pytest.mark.parametrize("masked", [False, True])
async def test_a_broken_sandbox_is_a_protocol_error(broken, masked):
    async with Client(shop(broken, masked=masked)) as client:
        with pytest.raises(MCPError, match="The sandbox failed") as raised:
            await execute(client, "1")
    assert ("no capacity" in str(raised.value)) != masked
