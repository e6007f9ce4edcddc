import asyncio

import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    FunctionToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturn,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel

from remote_runtime import RunFailedError
from remote_runtime.integrations.pydantic_ai import CodeToolset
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


class Script:
    def __init__(self, *steps):
        self.steps, self.read, self.tools = list(steps), [], {}

    def agent(self, toolset, **options):
        return Agent(FunctionModel(self.respond), toolsets=[toolset], **options)

    async def respond(self, messages, info):
        self.read.append(" ".join(str(part.content) for part in messages[-1].parts))
        self.tools = {tool.name: tool.description for tool in info.function_tools}
        step = self.steps.pop(0) if self.steps else TextPart("done")
        return ModelResponse(
            [ToolCallPart("run_code", {"code": step}) if isinstance(step, str) else step]
        )


async def price(ctx: RunContext[dict], sku: str) -> int:
    """The price of a product."""
    if sku not in ctx.deps:
        raise ModelRetry(f"no {sku}")
    return ctx.deps[sku]


def code(*tools, **options):
    return CodeToolset(FunctionToolset(tools), **options)


async def test_a_task_of_several_steps(given):
    script = Script(FAILING, FAILING, FAILING, WORKING)
    result = await script.agent(code(price, runtime=given)).run("go", deps={"kettle": 40})

    assert result.output == "done"
    assert all(map(is_the_failure, script.read[1:4]))
    assert script.read[4] == "Result: 120"
    assert list(script.tools) == ["run_code"]
    assert "price(*, sku: str) -> int\n    The price of a product." in script.tools["run_code"]
    assert bool(live_descendants()) == (given is not None)


async def test_an_open_agent_keeps_its_sandbox_but_no_state():
    script = Script("secret = 1", TextPart("done"), "secret")
    async with script.agent(code()) as agent:
        await agent.run("first")
        assert live_descendants()
        await agent.run("second")
    assert "NameError" in script.read[-1]
    assert not live_descendants()


async def test_nested_calls_are_validated_and_hooked(local):
    seen = []

    class Audit(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            seen.append(call.tool_name)
            return args

    script = Script("await price(sku=5)", "await price(sku='apron')", WORKING)
    agent = script.agent(code(price, runtime=local), capabilities=[Audit()])
    await agent.run("go", deps={"kettle": 40})

    assert "Input should be a valid string" in script.read[1]
    assert "HostError: no apron" in script.read[2]
    assert seen == ["run_code", "run_code", "price", "run_code", "price"]


async def test_a_tool_that_needs_approval_stays_outside(local):
    script = Script("await price(sku='kettle')", ToolCallPart("price", {"sku": "kettle"}))
    toolset = code(Tool(price, requires_approval=True), runtime=local)
    result = await script.agent(toolset, output_type=[str, DeferredToolRequests]).run("go")

    assert "NameError" in script.read[1]
    assert [call.tool_name for call in result.output.approvals] == ["price"]


@pytest.mark.parametrize(
    ("answer", "expected"), [(None, "needs an approval"), (False, "denied"), (True, "Result: 120")]
)
async def test_an_approval_asked_for_during_a_call_is_honoured(local, answer, expected):
    async def decide(ctx, requests):
        return requests.build_results(approvals={requests.approvals[0].tool_call_id: answer})

    script = Script(WORKING)
    toolset = CodeToolset(FunctionToolset([price]).approval_required(), runtime=local)
    capabilities = [] if answer is None else [HandleDeferredToolCalls(decide)]
    await script.agent(toolset, capabilities=capabilities).run("go", deps={"kettle": 40})
    assert expected in script.read[1]


async def test_nested_calls_count_against_the_usage_limit(local):
    calls = []

    async def tick() -> None:
        calls.append(1)

    script = Script("for _ in range(10): await tick()")
    with pytest.raises(UsageLimitExceeded):
        await script.agent(code(tick, runtime=local)).run(
            "go", usage_limits=UsageLimits(tool_calls_limit=4)
        )
    assert len(calls) == 3  # and the program itself


async def test_a_sequential_tool_never_overlaps_itself(local):
    events = []

    async def step() -> None:
        events.append("in")
        await local.run("1")
        events.append("out")

    script = Script("import asyncio\nawait asyncio.gather(step(), step(), step())")
    await script.agent(code(Tool(step, sequential=True), runtime=local)).run("go")
    assert events == ["in", "out"] * 3


async def test_a_rich_return_is_split_between_program_and_model(local):
    async def chart() -> ToolReturn:
        return ToolReturn(20, content="for your eyes")

    script = Script("const n: number = await chart(); n + 1")
    await script.agent(code(chart, runtime=local, language="typescript")).run("go")
    assert "Result: 21" in script.read[1]
    assert "for your eyes" in script.read[1]


async def test_copies_made_for_concurrent_runs_share_one_runtime():
    class PerRun(FunctionToolset):
        async def for_run(self, ctx):
            return FunctionToolset([price])

    toolset, scripts = CodeToolset(PerRun()), [Script(WORKING), Script(WORKING)]
    await asyncio.gather(
        *(script.agent(toolset).run("go", deps={"kettle": n}) for n, script in enumerate(scripts))
    )
    assert [script.read[1] for script in scripts] == ["Result: 0", "Result: 3"]
    assert not live_descendants()


async def test_a_broken_sandbox_reaches_the_developer(broken):
    script = Script("1")
    with pytest.raises(RunFailedError, match="no capacity"):
        await script.agent(code(runtime=broken)).run("go")
    assert len(script.read) == 1


async def test_so_does_a_tools_bug(local):
    with pytest.raises(TypeError, match="NoneType"):
        await Script(WORKING).agent(code(price, runtime=local)).run("go", deps=None)


async def replies_to(toolset, *programs, **model_options):
    """For each program, the text of the tool's return and the images that the model got."""
    script, seen = Script(*programs), []

    async def respond(messages, info):
        returned, *others = messages[-1].parts
        contents = [item for part in others for item in part.content]
        images = [item.data for item in contents if isinstance(item, BinaryContent)]
        seen.append((returned.content, images))
        return await script.respond(messages, info)

    await Agent(FunctionModel(respond, **model_options), toolsets=[toolset]).run("go")
    return script.tools["run_code"], seen[1:]


async def test_a_notebooks_images_reach_the_model_even_if_it_fails(local):
    programs = DRAWING, DRAWING + FAILING, NOT_A_NUMBER, IDLE
    description, replies = await replies_to(code(runtime=local, mode="notebook"), *programs)
    drawn, failed, shown, idle = replies
    assert (drawn, shown) == (("a dot\nImages shown: 1", [PNG]), ("[nan]", []))
    assert ("NameError" in failed[0], failed[1]) == (True, [PNG])
    assert idle[0].startswith("Note: ")
    assert "notebook cell" in description


async def test_a_model_with_no_profile_is_given_images(local):
    script = Script(DRAWING)
    model = FallbackModel(FunctionModel(script.respond))
    await Agent(model, toolsets=[code(runtime=local, images=True)]).run("go")
    assert "image/png" in script.read[1]


@pytest.mark.parametrize(("images", "can_see"), [(None, True), (True, False)])
async def test_no_image_goes_unasked_or_to_a_model_that_cannot_see(local, images, can_see):
    toolset, profile = code(runtime=local, images=images), {"supports_image_input": can_see}
    description, replies = await replies_to(toolset, DRAWING, profile=profile)
    assert replies == [("a dot\nImages shown: 1", [])]
    assert "images" not in description
