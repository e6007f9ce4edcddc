"""A pydantic-ai agent that calls its tools from code. The model is a script: put yours in."""

import asyncio

from pydantic_ai import Agent, FunctionToolset, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from remote_runtime.integrations.pydantic_ai import CodeToolset


def price(sku: str) -> int:
    """The price of a product, in euros."""
    return {"kettle": 40, "apron": 12}[sku]


def respond(messages, info):
    if programs:
        return ModelResponse([ToolCallPart("run_code", {"code": programs.pop(0)})])
    return ModelResponse([TextPart(messages[-1].parts[0].content)])


programs = ["prices['kettle']", "await price(sku='kettle') + await price(sku='apron')"]
model = FunctionModel(respond)

agent = Agent(model, toolsets=[CodeToolset(FunctionToolset([price]))])
print(asyncio.run(agent.run("What do a kettle and an apron cost?")).output)
