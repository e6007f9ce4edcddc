"""Every program of the corpus behaves as it does under the official compiler."""

import random
import re

import pytest

from remote_runtime.languages.typescript import SourceError, compile_program
from tests.typescript.node import ROOT, needs_node, needs_tsc, run_jobs

CORPUS = {
    f"{path.stem}/{name}": source
    for path in sorted((ROOT / "fixtures/typescript").glob("*.txt"))
    for name, source in re.findall(r"(?ms)^//// (\S+)\n(.*?)(?=^//// |\Z)", path.read_text("utf-8"))
}


@pytest.fixture(scope="module")
def outcomes():
    jobs = []
    for name, source in CORPUS.items():
        try:
            body = compile_program(source).body
        except SourceError as error:
            body = f"throw new Error({str(error)!r})"
        options = {"useDefineForClassFields": not name.startswith("initialisers/")}
        jobs += [{"body": body}, {"source": source, "options": options}]
    results = run_jobs(jobs)
    return dict(zip(CORPUS, zip(results[::2], results[1::2], strict=True), strict=True))


def test_the_corpus_is_found():
    assert len(CORPUS) > 100


@needs_node
@needs_tsc
@pytest.mark.parametrize("name", CORPUS)
def test_behaves_as_under_the_official_compiler(name, outcomes):
    ours, official = outcomes[name]
    assert official.get("error") is None
    assert official["logs"]
    assert ours.get("error") is None
    assert ours["logs"] == official["logs"]


@pytest.mark.parametrize("name", CORPUS)
def test_lines_stay_where_they_were(name):
    def logs_by_line(text):
        return [len(re.findall(r"\blog\b(?!\(')", line)) for line in text.split("\n")]

    assert logs_by_line(compile_program(CORPUS[name]).body) == logs_by_line(CORPUS[name])


def test_damaged_programs_are_refused_or_keep_their_lines():
    chance = random.Random(0)
    for source in list(CORPUS.values()) * 10:
        tokens = re.findall(r"\w+|\s+|.", source)
        at = chance.randrange(len(tokens))
        tokens[at : at + chance.choice([0, 1, 3, len(tokens)])] = [chance.choice(tokens)]
        damaged = "".join(tokens)
        try:
            body = compile_program(damaged).body
        except SourceError as error:
            line = error.line
            assert 1 <= line <= damaged.count("\n") + 1, damaged
        else:
            assert body.count("\n") == damaged.count("\n"), damaged
