"""What a model hears of packages and of the allow-list, in each adapter."""

import json

import pytest
from fastmcp import Client, FastMCP
from fastmcp.experimental.transforms.code_mode import CodeMode
from pydantic_ai import Agent, FunctionToolset
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from smolagents.local_python_executor import InterpreterError

from remote_runtime import SyncRuntime
from remote_runtime.integrations import fastmcp, langchain, openai_agents, pydantic_ai, smolagents
from remote_runtime.integrations.deepagents import Sandbox
from remote_runtime.integrations.pydantic_ai_workspace import SandboxBackend
from tests.support.index import python_index  # noqa: F401

# ruff: noqa: F811

REFUSAL = "Only these can be reached: 127.0.0.1:1."


@pytest.fixture
def granted(python_index):
    python_index.add_wheel("kettle")
    with SyncRuntime(network=["127.0.0.1:1"], installable=["kettle"]) as runtime:
        yield runtime


@pytest.fixture
def connects(dead_end):
    port = dead_end.rpartition(":")[2]
    return (
        "import http.client, os; "
        "c = http.client.HTTPConnection(os.environ['http_proxy'][7:].rstrip('/')); "
        f"c.request('GET', 'http://127.0.0.1:{port}/'); print(c.getresponse().status)"
    )


async def descriptions(runtime):
    server, found = FastMCP(), []
    server.add_transform(CodeMode(sandbox_provider=fastmcp.CodeSandbox(server, runtime=runtime)))
    async with Client(server) as client:
        found += [tool.description for tool in await client.list_tools() if tool.name == "execute"]

    async def model(_, info):
        found.append(info.function_tools[0].description)
        return ModelResponse([TextPart("done")])

    toolset = pydantic_ai.CodeToolset(FunctionToolset(), runtime=runtime)
    await Agent(FunctionModel(model), toolsets=[toolset]).run("go")
    found += [each.CodeTool(runtime=runtime).description for each in (langchain, openai_agents)]
    return [*found, smolagents.CodeExecutor(runtime=runtime).instructions]


async def test_each_adapter_tells_what_its_runtime_grants(fake):
    packages = ["polars>=1", "npm:zod"]
    with SyncRuntime(fake, network=["a.test"], packages=packages, installable=True) as runtime:
        texts = await descriptions(runtime)
        for_node = langchain.CodeTool(runtime=runtime, language="typescript").description
    assert len(texts) == 5
    for text in texts:
        assert all(words in text for words in ("installed: polars>=1.", "%pip install", "a.test"))
    assert ("installed: zod." in for_node, "%pip" in for_node) == (True, False)
    with SyncRuntime(fake, network=True) as runtime:
        for text in await descriptions(runtime):
            assert ("install" in text, "connect" in text) == (False, False)


def test_a_tool_passes_on_advice_and_refusals(granted, connects):
    with langchain.CodeTool(runtime=granted) as tool:
        assert "matches kettle." in tool.description
        for code, words in [
            ("import kettle", "add the line `%pip install kettle`"),
            ("%pip install kettle\nimport kettle\nkettle.VERSION", '"1.0"'),
            ("%pip install apron", "Error (package): "),
            (connects, REFUSAL),
        ]:
            assert words in tool.invoke({"code": code})


def test_so_does_an_executor_which_keeps_its_variables_and_tools(granted, connects):
    executor = smolagents.CodeExecutor(runtime=granted)
    executor.send_variables({"rate": 2})
    executor.send_tools({"double": lambda number: 2 * number})
    executor("kept = 1")
    with pytest.raises(InterpreterError, match="add the line `%pip install kettle`"):
        executor("import kettle")
    with pytest.raises(InterpreterError, match=r"Error \(package\)"):
        executor("%pip install apron")
    code = "%pip install kettle\nimport kettle\n[kettle.VERSION, kept, double(rate)]"
    assert executor(code).output == ["1.0", 1, 4]
    assert REFUSAL in executor(connects).logs
    executor.cleanup()


async def test_a_command_that_succeeds_is_told_of_a_refusal(granted, connects):
    async with SandboxBackend(granted) as backend:
        finished = await backend.run(["python3", "-c", connects])
    assert (finished.exit_code, finished.stdout, REFUSAL in finished.stderr) == (0, "403\n", True)

    with Sandbox(granted) as sandbox:
        command = f"python3 -c {json.dumps(connects)}"
        assert REFUSAL in sandbox.execute(command).output
        # As the framework's file operations run theirs, whose output it parses.
        parsed = sandbox._with_real_path("/", None, lambda _: sandbox.execute(command))
        assert parsed.output == "403\n"
