import asyncio
import base64
import copy

import pytest
from agents import (
    Agent,
    RunConfig,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    UserError,
    function_tool,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.testing import ScriptedModel, assistant_message, function_call

from remote_runtime import RunFailedError
from remote_runtime.integrations.openai_agents import CodeTool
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


@function_tool
async def price(context: RunContextWrapper[dict], sku: str) -> int:
    """The price of a product."""
    return context.context[sku]


async def run(code, *programs):
    steps = [
        [function_call("run_code", {"code": program}, call_id=f"call-{number}")]
        for number, program in enumerate(programs)
    ]
    agent = Agent("shop", model=ScriptedModel([*steps, [assistant_message("done")]]), tools=[code])
    config = RunConfig(tracing_disabled=True)
    return await Runner.run(agent, "go", context={"kettle": 40}, run_config=config)


def read(result):
    sent = result.last_agent.model.last_call.input
    return [item["output"] for item in sent if item.get("type") == "function_call_output"]


async def test_a_task_of_several_steps(given):
    async with CodeTool([price], runtime=given) as code:
        result = await run(code, FAILING, WORKING)
    failed, worked = read(result)
    assert is_the_failure(failed)
    assert (worked, result.final_output) == ("Result: 120", "done")
    assert "async def price(*, sku: str) -> Any\n    The price of a product." in code.description
    assert bool(live_descendants()) == (given is not None)


async def test_calls_share_no_state_and_bad_arguments_go_to_the_model(local):
    code = CodeTool([price], runtime=local)
    _, forgot, malformed, binary = read(await run(code, "x = 1", "x", 5, "await price(b'a')"))
    assert "NameError" in forgot
    assert "must be a JSON object" in malformed
    assert "only what JSON can hold" in binary


async def test_a_tools_failure_is_raised_in_the_program_as_the_tool_words_it(local):
    @function_tool(failure_error_function=lambda context, error: "try later")
    async def worded() -> None:
        raise OSError("secret")

    @function_tool(timeout=0.01)
    async def slow() -> None:
        await asyncio.Event().wait()

    code = CodeTool([price, worded, slow], runtime=local)
    programs = "await price('ap' + 'ron')", "await worded()", "await slow()"
    masked, custom, late = read(await run(code, *programs))
    assert "HostError: An error occurred" in masked
    assert "apron" not in masked
    assert "HostError: try later" in custom
    assert "HostError" in late
    assert "timed out" in late


async def test_a_tool_that_asks_to_raise_reaches_the_developer(local):
    @function_tool(failure_error_function=None)
    async def strict() -> None:
        raise OSError("disk on fire")

    with pytest.raises(UserError, match="disk on fire"):
        await run(CodeTool([strict], runtime=local), "await strict()")


def allow(data):
    return ToolGuardrailFunctionOutput.allow()


@pytest.mark.parametrize(
    ("check", "value"),
    [
        ("needs_approval", True),
        ("needs_approval", lambda *_: False),
        ("tool_input_guardrails", [tool_input_guardrail(allow)]),
        ("tool_output_guardrails", [tool_output_guardrail(allow)]),
        ("is_enabled", False),
        ("is_enabled", lambda *_: True),
        ("allowed_callers", ["direct"]),
    ],
)
def test_a_tool_with_a_check_is_refused(check, value):
    guarded = copy.copy(price)
    setattr(guarded, check, value)
    with pytest.raises(ValueError, match=f"'price', since its {check}"):
        CodeTool([guarded])


def test_an_agent_as_a_tool_is_refused():
    with pytest.raises(ValueError, match="approvals"):
        CodeTool([Agent("helper").as_tool("helper", "Helps.")])


async def test_a_check_that_is_added_later_is_not_skipped(local):
    guarded = copy.copy(price)
    code = CodeTool([guarded], runtime=local)
    guarded.needs_approval = True
    with pytest.raises(UserError, match="needs_approval"):
        await run(code, WORKING)


async def test_the_code_tool_can_itself_need_approval(fake, faked):
    code = CodeTool(runtime=faked)
    code.needs_approval = True
    assert [pause.name for pause in (await run(code, "1")).interruptions] == ["run_code"]
    assert not fake.programs


async def test_a_broken_sandbox_reaches_the_developer(broken):
    with pytest.raises(RunFailedError, match="no capacity"):
        await run(CodeTool(runtime=broken), "1")


async def test_a_notebooks_images_follow_its_text(local):
    code = CodeTool(runtime=local, mode="notebook")
    (text, image), shown, idle = read(await run(code, DRAWING, NOT_A_NUMBER, IDLE))
    assert text == {"type": "input_text", "text": "a dot\nImages shown: 1"}
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert image == {"type": "input_image", "image_url": url}
    assert (shown, idle[:6]) == ("[nan]", "Note: ")
    assert "notebook cell" in code.description


async def test_by_default_the_output_is_always_text(local):
    assert read(await run(CodeTool(runtime=local), DRAWING)) == ["a dot\nImages shown: 1"]
