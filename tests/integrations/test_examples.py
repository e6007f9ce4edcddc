"""The examples run in this process, which has already paid for the frameworks' imports."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NAMES = ["smolagents", "pydantic_ai", "langchain", "openai_agents", "fastmcp"]


@pytest.mark.parametrize("name", NAMES)
def test_example(name, capsys):
    runpy.run_path(str(ROOT / f"examples/frameworks/with_{name}.py"), run_name="__main__")
    assert capsys.readouterr().out == "Result: 52\n"


def test_the_manual_quotes_the_examples():
    page = (ROOT / "docs/frameworks.md").read_text("utf-8")
    excerpts = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    for name, excerpt in zip(NAMES, excerpts, strict=True):
        example = (ROOT / f"examples/frameworks/with_{name}.py").read_text("utf-8")
        assert set(excerpt.splitlines()) <= set(example.splitlines())
