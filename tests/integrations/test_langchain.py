import base64
import json
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import (
    AIMessage,
    ToolMessage,
    convert_to_openai_messages,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic_core import to_json

from remote_runtime import RunFailedError, RunResult, Runtime
from remote_runtime.integrations.langchain import CodeTool
from tests.integrations.task import (
    DRAWING,
    FAILING,
    IDLE,
    NOT_A_NUMBER,
    PNG,
    WORKING,
    is_the_failure,
)
from tests.support.leaks import live_descendants

pytestmark = pytest.mark.shares_runtimes

START = {"messages": [("user", "go")]}
THREAD = {"configurable": {"thread_id": "1"}}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def call(program, number=0):
    return {"type": "tool_call", "name": "run_code", "args": {"code": program}, "id": str(number)}


def agent(code_tool, *programs, **options):
    steps = [AIMessage("", tool_calls=[call(code, n)]) for n, code in enumerate(programs)]
    return create_agent(Scripted(messages=iter([*steps, "done"])), [code_tool], **options)


def replies(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


@tool
def price(sku: str) -> int:
    """The price of a product."""
    if sku != "kettle":
        raise ToolException(f"no {sku}")
    return 40


def check_the_task(state):
    failed, worked = replies(state)
    assert is_the_failure(failed.content)
    assert (failed.artifact.error.kind, worked.content) == ("exception", "Result: 120")
    assert isinstance(worked.artifact, RunResult)
    assert [made.name for made in worked.artifact.calls] == ["price"]
    assert state["messages"][-1].content == "done"


def test_a_task_of_several_steps():
    with CodeTool([price]) as code:
        check_the_task(agent(code, FAILING, WORKING).invoke(START))
    assert "async def price(*, sku: str) -> Any\n    The price of a product." in code.description
    assert not live_descendants()


async def test_a_task_of_several_steps_asynchronously(given):
    async with CodeTool([price], runtime=given) as code:
        check_the_task(await agent(code, FAILING, WORKING).ainvoke(START))
    assert bool(live_descendants()) == (given is not None)


def test_nested_calls_get_the_config_and_callbacks():
    started = []

    class Audit(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, **_):
            started.append(serialized["name"])

    @tool("who-am-i")
    async def whoami(config: RunnableConfig) -> str:
        """The user."""
        return config["configurable"]["user"]

    with CodeTool([whoami]) as code:
        config = {"callbacks": [Audit()], "configurable": {"user": "ada"}}
        assert code.invoke({"code": "await who_am_i()"}, config) == 'Result: "ada"'
    assert started == ["run_code", "who-am-i"]


async def test_mistakes_go_to_the_model_and_calls_share_no_state(local):
    code = CodeTool([price], runtime=local)
    assert "HostError: no apron" in await code.ainvoke("secret = 1\nawait price('apron')")
    assert "Input should be a valid string" in await code.ainvoke("await price(5)")
    assert "NameError" in await code.ainvoke("secret")


async def test_shell(local):
    assert await CodeTool(runtime=local, language="shell").ainvoke("echo $((6 * 7))") == "42"


async def test_an_interrupt_pauses_the_graph(local):
    @tool
    async def ask() -> str:
        """Ask the user."""
        return interrupt("may I?")

    program = "try:\n    answer = await ask()\nexcept Exception:\n    answer = 'a guess'\nanswer"
    graph = agent(CodeTool([ask], runtime=local), program, checkpointer=InMemorySaver())
    paused = await graph.ainvoke(START, THREAD)
    assert [pause.value for pause in paused["__interrupt__"]] == ["may I?"]
    [reply] = replies(await graph.ainvoke(Command(resume="yes"), THREAD))
    assert reply.content == 'Result: "yes"'


async def test_any_result_can_be_checkpointed(local):
    deep = "x = []\nfor _ in range(190): x = [x]\nx"
    programs = "[2 ** 100, b'\\xff']", "1 / 0", deep
    graph = agent(CodeTool(runtime=local), *programs, checkpointer=InMemorySaver())
    await graph.ainvoke(START, THREAD)
    large, failed, _ = replies((await graph.aget_state(THREAD)).values)
    assert str(2**100) in large.content
    assert RunResult.model_validate(large.artifact).value == [str(2**100), b"\xff"]
    assert RunResult.model_validate(failed.artifact).error.kind == "exception"


async def test_the_artifact_can_be_got_back_whole_from_wherever_it_is_stored(local):
    results, program = [], DRAWING + "open('all.bin', 'wb').write(bytes(range(256)))"
    code = CodeTool(runtime=local, on_result=results.append)
    graph = agent(code, program, program + " / 0", checkpointer=InMemorySaver())
    live = replies(await graph.ainvoke(START, THREAD))
    assert [(one.files, one.images) for one in results] == [
        ({"all.bin": bytes(range(256))}, [PNG])
    ] * 2

    checkpointed = replies((await graph.aget_state(THREAD)).values)
    for messages in live, checkpointed:
        dicts = messages_to_dict(messages)
        for kept in messages, messages_from_dict(dicts):
            assert [RunResult.model_validate(one.artifact) for one in kept] == results
        loaded = messages_from_dict(json.loads(to_json(dicts, bytes_mode="base64")))
        assert [RunResult.model_validate_json(to_json(one.artifact)) for one in loaded] == results


def test_a_tool_that_needs_the_graph_is_refused():
    @tool
    def by_state(state: Annotated[dict, InjectedState]) -> None:
        """Reads the state."""

    @tool
    def by_runtime(runtime: ToolRuntime) -> None:
        """Reads the runtime."""

    @tool
    def jump() -> Command:
        """Steers the graph."""
        return Command(goto="end")

    for refused in by_state, by_runtime:
        with pytest.raises(ValueError, match="needs the graph to inject"):
            CodeTool([refused])
    with CodeTool([jump]) as code, pytest.raises(TypeError, match="only the graph can act on"):
        code.invoke("await jump()")


def test_a_broken_sandbox_reaches_the_developer(broken):
    with pytest.raises(RunFailedError, match="no capacity"):
        agent(CodeTool(runtime=broken), "1").invoke(START)


async def test_a_broken_sandbox_reaches_the_developer_asynchronously(broken):
    with pytest.raises(RunFailedError, match="no capacity"):
        await agent(CodeTool(runtime=broken), "1").ainvoke(START)


def test_a_synchronous_call_needs_a_synchronous_runtime():
    with pytest.raises(TypeError, match="needs a SyncRuntime"):
        CodeTool(runtime=Runtime()).invoke("1")


async def test_an_error_that_the_tool_would_handle_is_still_raised_in_the_program():
    async with CodeTool([price.model_copy(update={"handle_tool_error": True})]) as code:
        reply = await code.ainvoke(call("await price(sku='apron')"))
    assert reply.artifact.error.message == "HostError: no apron"


@pytest.mark.parametrize("options", [{"mode": "notebook"}, {"images": True}])
async def test_images_follow_the_text_and_can_be_checkpointed(local, options):
    large = "display({'application/json': [2 ** 100]}, raw=True)"
    code = CodeTool(runtime=local, **options)
    graph = agent(code, DRAWING + large, DRAWING + FAILING, IDLE, checkpointer=InMemorySaver())
    await graph.ainvoke(START, THREAD)
    drawn, failed, idle = replies((await graph.aget_state(THREAD)).values)
    for reply in drawn, failed:
        text, image = convert_to_openai_messages(reply)["content"]
        assert text["text"].startswith("a dot")
        assert (
            image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
        )
    picture, numbers = RunResult.model_validate(drawn.artifact).outputs
    assert (picture.data["image/png"], numbers.data["application/json"]) == (PNG, [str(2**100)])
    assert idle.content.startswith("Note: ")
    assert "images" in code.description


@pytest.mark.parametrize("options", [{}, {"mode": "notebook", "images": False}])
async def test_without_images_the_content_is_always_text(local, options):
    code = CodeTool(runtime=local, **options)
    [reply] = replies(await agent(code, DRAWING).ainvoke(START))
    assert (reply.content, reply.artifact.images) == ("a dot\nImages shown: 1", [PNG])
    assert "images" not in code.description


async def test_a_mode_is_described_and_used(local):
    code = CodeTool(runtime=local, mode="notebook")
    assert await code.ainvoke({"code": NOT_A_NUMBER}) == "[nan]"
    assert "notebook cell" in code.description
