"""A smolagents agent whose steps run in a sandbox. The model is a script: put yours in."""

from smolagents import ChatMessage, CodeAgent, LogLevel, Model, tool

from remote_runtime.integrations.smolagents import CodeExecutor


@tool
def price(sku: str) -> int:
    """The price of a product, in euros.

    Args:
        sku: The product.
    """
    return {"kettle": 40, "apron": 12}[sku]


class Scripted(Model):
    def generate(self, messages, **options):
        return ChatMessage("assistant", f"<code>{programs.pop(0)}</code>")


programs = ["prices['kettle']", "total = price('kettle') + price('apron')", "final_answer(total)"]
model = Scripted()

executor = CodeExecutor(mode="notebook")
with CodeAgent(
    [price],
    model,
    executor=executor,
    instructions=executor.instructions,
    step_callbacks=[executor.show_images],
) as agent:
    agent.logger.level = LogLevel.OFF
    print("Result:", agent.run("What do a kettle and an apron cost?"))
