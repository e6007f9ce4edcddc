"""An OpenAI Agents agent that calls its tools from code. The model is a script: put yours in."""

import asyncio

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from remote_runtime.integrations.openai_agents import CodeTool


@function_tool
def price(sku: str) -> int:
    """The price of a product, in euros."""
    return {"kettle": 40, "apron": 12}[sku]


set_tracing_disabled(True)
programs = ["prices['kettle']", "await price(sku='kettle') + await price(sku='apron')"]
steps = [
    [function_call("run_code", {"code": program}, call_id=str(number))]
    for number, program in enumerate(programs)
]
model = ScriptedModel([*steps, [assistant_message("Done.")]])

with CodeTool([price]) as run_code:
    agent = Agent("shop", model=model, tools=[run_code])
    result = asyncio.run(Runner.run(agent, "What do a kettle and an apron cost?"))
print(result.new_items[-2].output)
