"""Each Python block in the docs runs, and prints the text block that follows it.

Each link between pages leads to a file that exists, and to a heading that it has.
"""

import re
import subprocess
import sys
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt

from tests.support.docs import BLOCKS, PAGES
from tests.support.index import npm_registry, python_index  # noqa: F401


def output_of(example):
    """The text block that follows it after one empty line, if there is one."""
    place = (example.page, example.last_line + 2, "text")
    return next((it for it in BLOCKS if (it.page, it.line, it.language) == place), None)


EXAMPLES = [
    pytest.param(block, output_of(block), id=f"{page.stem}-{number}")
    for page in PAGES
    for number, block in enumerate(
        block for block in BLOCKS if (block.page, block.language) == (page.stem, "python")
    )
]


@pytest.mark.parametrize(("block", "output"), EXAMPLES)
def test_example(request, tmp_path, block, output):
    code = block.text
    if "e2b" in code:
        request.getfixturevalue("e2b_standin")
    if "packages=" in code:
        request.getfixturevalue("python_index").add_real_wheel()
        request.getfixturevalue("npm_registry").add_real_package()
    (tmp_path / "example.py").write_text(code, "utf-8")
    is_a_test = re.search("^(def test_|class Test)", code, re.MULTILINE)
    runner = ["-m", "pytest", "-p", "no:asyncio", "--basetemp=tmp"] if is_a_test else []

    finished = subprocess.run(
        [sys.executable, *runner, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )

    assert (finished.returncode, finished.stderr) == (0, ""), finished.stdout
    assert output is None or finished.stdout == output.text


def anchors(page):
    """The anchors that GitHub gives a page's headings. It numbers those that repeat."""
    found = set()
    for opening, heading in pairwise(MarkdownIt().parse(page.read_text("utf-8"))):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchor = first = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{first}-{repeats}"
            found.add(anchor)
    return found


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_link_to_a_missing_file_or_heading_is_found(tmp_path):
    good = ["other.md", "other.md#a-runs-own-tmp", "other.md#use", "other.md#use-1", "#here"]
    bad = ["gone.md", "gone.md#use", "other.md#use-2", "other.md#comment", "other.md#here", "#use"]
    other = "# A run's own `/tmp`\n## Use\n## Use\n```sh\n# comment\n```\n"
    (tmp_path / "other.md").write_text(other, "utf-8")
    page = tmp_path / "page.md"
    page.write_text("# Here\n" + " ".join(f"[text]({link})" for link in good + bad), "utf-8")

    assert broken_links(page) == bad
