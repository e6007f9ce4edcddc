"""Programs as models write them. Their expected outcomes are model-labelled."""

import json
from pathlib import Path

import pytest

from remote_runtime import Limits, RunResult
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

CASES = json.loads((Path(__file__).parent.parent / "fixtures/habits.json").read_text("utf-8"))
# No program here has work that never ends, so a long time to linger costs nothing.
LIMITS = Limits(wall_seconds=60, linger_seconds=30, memory_bytes="512MiB", output_bytes="1MiB")


async def result_of(case, runtime):
    options = {"language": case["language"], "limits": LIMITS, "mode": case.get("mode", "function")}
    if "program" in case:
        return await runtime.run(case["program"], stdin=case.get("stdin"), **options)
    async with runtime.session(**options, **case.get("session", {})) as session:
        return [(await session.run(step)).raise_for_error() for step in case["steps"]][-1]


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case["id"], marks=[needs_node] * (case["language"] == "typescript"))
        for case in CASES
    ],
)
async def test_habit(runtime, case):
    result = await result_of(case, runtime)

    text = result.to_text().lower()
    assert result.ok, text
    checks = {
        "value": lambda value: result.value == value,
        "stdout": lambda stdout: result.stdout == stdout,
        "stdout_contains": lambda part: part in result.stdout,
        "text_contains": lambda parts: all(part.lower() in text for part in parts),
        "text_excludes": lambda parts: not any(part.lower() in text for part in parts),
        "notes_contain": lambda part: any(part in note for note in result.notes),
        "mime": lambda mime_type: any(mime_type in output.data for output in result.outputs),
        "images": lambda count: len(result.images) == count,
        "files": lambda names: sorted(result.files) == names,
    }
    assert all(checks[name](expected) for name, expected in case["expect"].items()), text
    assert RunResult.model_validate_json(result.model_dump_json()).outputs == result.outputs
