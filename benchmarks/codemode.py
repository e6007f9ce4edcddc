"""How much a model must read about its tools, and what a run costs, as the catalogue grows.

The catalogue is synthetic: each tool has a two-sentence description and four parameters.
"""

import asyncio
import itertools
import json
import statistics
import time
from collections.abc import Sequence
from typing import Any

from remote_runtime.codemode import CodeMode, Tool, ToolSource

_VERBS = ("get", "list", "create", "update", "delete")
_NOUNS = ("invoice", "customer", "ticket", "shipment", "product", "refund", "contract", "report")
_RUNS = 100


class Synthetic(ToolSource):
    def __init__(self, count: int) -> None:
        names = zip(range(count), itertools.cycle(itertools.product(_VERBS, _NOUNS)))
        self.listed = [
            _tool(f"{verb}_{noun}_{number}", verb, noun) for number, (verb, noun) in names
        ]

    async def tools(self) -> Sequence[Tool]:
        return self.listed

    async def call(self, name: str, arguments: dict[str, Any]) -> object:
        return arguments["id"]


def _tool(name: str, verb: str, noun: str) -> Tool:
    properties = {
        "id": {"type": "string", "description": f"The identifier of the {noun}."},
        "fields": {"type": "array", "items": {"type": "string"}, "description": "What to return."},
        "limit": {"type": "integer", "description": "The most rows to return.", "default": 20},
        "dry_run": {"type": "boolean", "description": "Check the request, and change nothing."},
    }
    description = f"{verb.title()} a {noun} in the current account. Fails if access is lacking."
    return Tool(
        name,
        description,
        input_schema={"type": "object", "properties": properties, "required": ["id"]},
    )


async def measure(count: int) -> str:
    source = Synthetic(count)
    direct = [
        {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}
        for tool in source.listed
    ]
    async with CodeMode({"erp": source}) as mode:
        found = (await mode.search("await actions.find('get invoce', 5)")).raise_for_error()
        assert found.value[0]["name"].startswith("erp.get_invoice")
        seconds = []
        for _ in range(_RUNS):
            began = time.perf_counter()
            result = await mode.execute("await erp.get_invoice_0(id='a')")
            seconds.append(time.perf_counter() - began)
            assert result.value == "a"
        read = len(json.dumps(mode.descriptions)) + len(found.to_text())
    without = len(json.dumps(direct, separators=(",", ":")))
    return f"| {count:,} | {without:,} | {read:,} | {statistics.median(seconds) * 1000:.1f} ms |"


async def main() -> None:
    print("| tools | bytes, every schema | bytes, code mode and one search | a run with one call |")
    print("|---|---|---|---|")
    for count in (5, 50, 500, 5000):
        print(await measure(count))


if __name__ == "__main__":
    asyncio.run(main())
