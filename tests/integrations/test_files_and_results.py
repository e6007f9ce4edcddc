"""Every adapter takes `files` in, and hands each result to `on_result`."""

import asyncio

import pytest
from fastmcp import Client

from remote_runtime import Limits, RunFailedError, SyncRuntime
from remote_runtime.integrations import langchain, openai_agents, pydantic_ai, smolagents
from remote_runtime.integrations._catalog import describe_files
from remote_runtime.integrations._runner import Runner
from remote_runtime.testing import fails
from tests.integrations import (
    test_fastmcp,
    test_langchain,
    test_openai_agents,
    test_pydantic_ai,
    test_smolagents,
)
from tests.integrations.task import DRAWING, PNG
from tests.integrations.test_modes import WITH_IMAGES


@pytest.fixture
def sync():
    with SyncRuntime() as runtime:
        yield runtime


# Each runs the programs through its framework, and returns what the model was told beforehand.


async def with_langchain(programs, **options):
    code = langchain.CodeTool(**options)
    await test_langchain.agent(code, *programs).ainvoke(test_langchain.START)
    return code.description


async def with_langchain_synchronously(programs, **options):
    code = langchain.CodeTool(**options)
    test_langchain.agent(code, *programs).invoke(test_langchain.START)
    return code.description


async def with_openai_agents(programs, **options):
    code = openai_agents.CodeTool(**options)
    await test_openai_agents.run(code, *programs)
    return code.description


async def with_pydantic_ai(programs, **options):
    script = test_pydantic_ai.Script(*programs)
    await script.agent(pydantic_ai.CodeToolset(test_pydantic_ai.FunctionToolset(), **options)).run(
        "go"
    )
    return script.tools["run_code"]


async def with_fastmcp(programs, **options):
    async with Client(test_fastmcp.shop(**options)) as client:
        for program in programs:
            await test_fastmcp.execute(client, program)
        return {tool.name: tool.description for tool in await client.list_tools()}["execute"]


async def with_smolagents(programs, **options):
    executor = smolagents.CodeExecutor(**options)
    with test_smolagents.agent(*programs, "", executor=executor, max_steps=len(programs)) as agent:
        agent.run("go")
    return executor.instructions


@pytest.mark.parametrize(
    ("run", "is_async"),
    [
        (with_langchain, True),
        (with_langchain_synchronously, False),
        (with_openai_agents, False),
        (with_pydantic_ai, False),
        (with_fastmcp, True),
        (with_smolagents, True),
    ],
)
async def test_files_go_in_and_every_result_comes_out(sync, tmp_path, run, is_async):
    (tmp_path / "b.txt").write_text("b")
    (tmp_path / "link").symlink_to("/")
    results = []

    async def keep(result):
        await asyncio.sleep(0)
        results.append(result)

    joining = "open('out', 'w').write(open('a.txt').read() + open('data/b.txt').read())"
    told = await run(
        [DRAWING + joining, "1 / 0"],
        runtime=sync,
        files={"a.txt": b"a", "data": tmp_path},
        on_result=keep if is_async else results.append,
    )

    worked, failed = results
    assert (worked.value, worked.files, worked.images) == (2, {"out": b"ab"}, [PNG])
    assert list(worked.skipped_files) == ["data/link"]
    assert "ZeroDivisionError" in failed.error.message
    assert "The working folder starts with 'a.txt', 'data'." in told


@pytest.mark.parametrize("run", [with_langchain, with_smolagents])
async def test_files_that_cannot_be_sent_and_a_failing_callback_reach_the_developer(sync, run):
    with pytest.raises(RunFailedError, match="the file 'a' is over the limit"):
        await run(["1"], runtime=sync, files={"a": bytes(2000)}, limits=Limits(message_bytes=1000))
    with pytest.raises(ValueError, match="A str is a path"):
        await run(["1"], runtime=sync, files={"a": "not a path"})
    with pytest.raises(ZeroDivisionError):
        await run(["1"], runtime=sync, on_result=lambda result: 1 / 0)


async def test_a_long_program_is_still_the_models_to_shorten(faked):
    runner = Runner(faked, Limits(code_bytes=4), None, files={"a": b""})
    assert (await runner.arun("1 + 1 + 1", {})).error.kind == "input-limit"


async def test_a_result_that_is_raised_is_handed_over_too(fake, faked):
    fake.script(fails("worker-exit", "stream"))
    results = []
    with pytest.raises(RunFailedError) as raised:
        await Runner(faked, None, None, on_result=results.append).arun("x", {})
    assert results == [raised.value.result]


@pytest.mark.parametrize("adapter", [*WITH_IMAGES, smolagents.CodeExecutor])
def test_misuse_is_refused_at_construction(adapter):
    with pytest.raises(TypeError, match="files must be a mapping"):
        adapter(files=["a.txt"])
    with pytest.raises(TypeError, match="on_result must be a function"):
        adapter(on_result=[])


def test_the_list_of_files_is_bounded():
    assert describe_files({".": "repository"}) == " The working folder starts with files."
    assert describe_files(dict.fromkeys(map(str, range(99)))).endswith("'19', other files.")
