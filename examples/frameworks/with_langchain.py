"""A LangChain agent that calls its tools from code. The model is a script: put yours in."""

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from remote_runtime.integrations.langchain import CodeTool


@tool
def price(sku: str) -> int:
    """The price of a product, in euros."""
    return {"kettle": 40, "apron": 12}[sku]


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


programs = ["prices['kettle']", "await price(sku='kettle') + await price(sku='apron')"]
steps = [
    AIMessage("", tool_calls=[{"name": "run_code", "args": {"code": program}, "id": str(number)}])
    for number, program in enumerate(programs)
]
model = Scripted(messages=iter([*steps, "Done."]))

with CodeTool([price]) as run_code:
    agent = create_agent(model, [run_code])
    state = agent.invoke({"messages": "What do a kettle and an apron cost?"})
print(state["messages"][-2].content)
