"""Each fenced block in the docs is run by a test, or is listed here with the reason why not."""

from importlib import import_module

from tests.support.docs import BLOCKS, ROOT, Block, blocks_of

DIAGRAM = "is a diagram"
STARTS_THE_TESTS = "starts these tests, as .ci/run does"
BENCHMARK = "is a long measurement, which first installs from the public index"
# By its page and a part of its text, which must pick out one block.
NOT_RUN = {
    ("README", "-m venv"): "is slow, and test_installation.py installs into a new environment",
    ("README", "scripts/test"): STARTS_THE_TESTS,
    ("architecture", "fork server"): DIAGRAM,
    ("architecture", "UNSENT"): DIAGRAM,
    ("architecture", "RECEIVING"): DIAGRAM,
    ("cli", "[OPTIONS]"): "is a synopsis; its options are checked",
    ("cli", "EXPIRES"): "is output, with the time of day in it",
    ("containers", "FROM node"): "needs images from a registry, and the test engines cannot pull",
    ("containers", "testbeds/engines"): STARTS_THE_TESTS,
    ("e2b", "TEST_LIVE_E2B"): "needs the hosted service",
    ("kubernetes", "testbeds/cluster"): STARTS_THE_TESTS,
    ("performance", "benchmarks.speed"): BENCHMARK,
    ("performance", "benchmarks.saving"): BENCHMARK,
    ("performance", "benchmarks.packages"): BENCHMARK,
    ("performance", "tests.fuzz"): BENCHMARK,
    ("performance", "SOAK_RUNS"): "is the long form of tests/soak",
    ("saving", "<its SHA-256>"): "is the layout of a file",
    ("stores", "testbeds/s3"): STARTS_THE_TESTS,
    ("testing", "testbeds/wine"): STARTS_THE_TESTS,
}
# These tests read a page for themselves, and take each of its blocks in one language.
RUN_ELSEWHERE = {
    ("cli", "console"): (
        "tests.cli.test_example",
        "test_the_manuals_sessions_are_what_the_command_prints",
    ),
    ("frameworks", "py"): (
        "tests.integrations.test_examples",
        "test_the_manual_quotes_the_examples",
    ),
}


def blocks_in(parameter):
    if isinstance(parameter, Block):
        yield parameter
    elif isinstance(parameter, list | tuple):  # which `pytest.param` makes too
        for part in parameter:
            yield from blocks_in(part)


def blocks_that_are_run():
    """They are read from the tests' own parameters, so a test that goes takes its blocks along."""
    found = set()
    for path in ROOT.glob("tests/test_docs*.py"):
        for name, test in vars(import_module(f"tests.{path.stem}")).items():
            if name.startswith("test_"):
                found.update(blocks_in([mark.args for mark in getattr(test, "pytestmark", ())]))
    for place, (module, name) in RUN_ELSEWHERE.items():
        if hasattr(import_module(module), name):
            found.update(block for block in BLOCKS if (block.page, block.language) == place)
    return found


def picked_out(page, part):
    return [block for block in BLOCKS if block.page == page and part in block.text]


def unaccounted_for(blocks):
    known = blocks_that_are_run().union(*(picked_out(*entry) for entry in NOT_RUN))
    return [str(block) for block in blocks if block not in known]


def test_each_block_is_run_or_listed():
    assert unaccounted_for(BLOCKS) == [], "give each a test, or a reason in NOT_RUN"


def test_each_reason_is_for_one_block_that_is_not_run():
    run = blocks_that_are_run()
    picked = {entry: picked_out(*entry) for entry in NOT_RUN}
    assert [entry for entry, it in picked.items() if len(it) != 1 or it[0] in run] == []


def test_a_new_block_is_noticed_however_it_is_fenced(tmp_path):
    page = tmp_path / "new.md"
    page.write_text("```yaml\na: 1\n```\n\n~~~\nb\n~~~\n\n- item\n\n  ```sh\n  c\n  ```\n", "utf-8")
    assert unaccounted_for(blocks_of(page)) == ["new-1", "new-5", "new-11"]
