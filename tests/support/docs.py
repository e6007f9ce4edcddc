"""The fenced blocks of the docs, and a shell to run them in.

A test in `tests/test_docs*.py` that has a `Block` among its parameters is taken to run it, and
`tests/test_docs_coverage.py` counts on that. One that only inspects a block takes its text instead.
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    """That of the opening fence, counted from 1."""
    last_line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}-{self.line}"


def blocks_of(page):
    return [
        Block(page.stem, token.map[0] + 1, token.map[1], token.info, token.content)
        for token in MarkdownIt().parse(page.read_text("utf-8"))
        if token.type == "fence"
    ]


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def holding(part, *languages):
    """The blocks in one of `languages` whose text has `part`."""
    return [block for block in BLOCKS if block.language in languages and part in block.text]


def runs(blocks):
    """Marks a test that runs each of `blocks`, which it gets as `block`."""
    return pytest.mark.parametrize("block", blocks, ids=str)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, "utf-8")


def path_with_our_command(*first):
    """A `PATH` on which `remote-runtime` and `python3` are those of the tests."""
    return os.pathsep.join([*map(str, first), os.path.dirname(sys.executable), os.environ["PATH"]])


def shell(script, folder, **variables):
    """Returns what the script prints. Each of its commands must succeed."""
    variables = os.environ | {"PATH": path_with_our_command()} | variables
    finished = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout
