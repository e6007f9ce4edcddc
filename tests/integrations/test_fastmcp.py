import asyncio
import base64

import pytest
from fastmcp import Client, FastMCP
from fastmcp.experimental.transforms.code_mode import CodeMode
from mcp import MCPError

from remote_runtime.integrations.fastmcp import CodeSandbox
from tests.integrations.task import DRAWING, FAILING, IDLE, NOT_A_NUMBER, PNG, is_the_failure
from tests.support.leaks import live_descendants

pytestmark = pytest.mark.shares_runtimes


def shop(runtime, *, masked=True, **options):
    server = FastMCP("shop", mask_error_details=masked)
    server.add_transform(CodeMode(sandbox_provider=CodeSandbox(server, runtime=runtime, **options)))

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


async def parts(client, program):
    reply = await client.call_tool("execute", {"code": program}, raise_on_error=False)
    return [
        base64.b64decode(part.data) if part.type == "image" else part.text for part in reply.content
    ]


async def test_displays_notes_and_images_follow_an_unchanged_value(local):
    async with Client(shop(local)) as client:
        reply = await client.call_tool("execute", {"code": DRAWING + "{'n': 1}"})
        assert reply.structured_content == {"n": 1}
        nested = "(await call_tool('price', {'sku': 'kettle'}))['eur']"
        programs = DRAWING + nested, "7", DRAWING + "print('hi')", IDLE, DRAWING + FAILING
        drawn, plain, printed, [idle], [failed] = await asyncio.gather(
            *(parts(client, program) for program in programs)
        )
    assert (drawn, plain) == (["40", "a dot", PNG], ["7"])
    assert printed == ["a dot\nhi\nImages shown: 1", PNG]
    assert idle.startswith("Note: ")
    assert failed.endswith("Images left out, as the program failed: 1.")


async def test_a_mode_is_described_and_used(local):
    async with Client(shop(local, mode="notebook", images=False)) as client:
        described = {tool.name: tool.description for tool in await client.list_tools()}
        assert await parts(client, DRAWING + NOT_A_NUMBER) == ["a dot\n[nan]"]
        keywords = "await call_tool(tool_name='price', params={'sku': 'kettle'})"
        assert await parts(client, keywords) == ["{'eur': 40}"]
    assert [name for name, text in described.items() if "notebook cell" in text] == ["execute"]
    assert "call_tool(*, tool_name: str, params: dict" in described["execute"]


async def test_a_description_of_the_developers_own_is_kept(local):
    server = FastMCP()
    sandbox = CodeSandbox(server, runtime=local, mode="script")
    server.add_transform(CodeMode(sandbox_provider=sandbox, execute_description="Mine."))
    assert "Mine." in [tool.description for tool in await server.list_tools()]
