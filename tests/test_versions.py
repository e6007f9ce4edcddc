"""The runner on other interpreters than the host's. `.ci/run` installs some, and lists them."""

import ast
import dataclasses
import functools
import os
import re
import subprocess
import threading
from pathlib import Path

import pytest

from remote_runtime import AbortSignal
from remote_runtime.providers.local import LocalProvider, visibility
from tests import test_habits, test_programs
from tests.runtime import test_pending_work
from tests.support.node import needs_node

PYTHONS, NODES = "REMOTE_RUNTIME_TEST_PYTHONS", "REMOTE_RUNTIME_TEST_NODES"
LANGUAGES = {PYTHONS: "python", NODES: "typescript"}
# A case's message, where an older CPython itself words it differently.
WORDING = {((3, 9), "py-syntax-error"): "invalid syntax (line 2)"}


@dataclasses.dataclass(frozen=True)
class Interpreter:
    path: Path
    variable: str

    @functools.cached_property
    def version(self):
        text = subprocess.check_output([self.path, "--version"], text=True)
        return text.strip().removeprefix("Python ").removeprefix("v")

    @property
    def release(self):
        return tuple(map(int, self.version.split(".")[:2]))

    @property
    def label(self):
        return f"{'python' if self.variable == PYTHONS else 'node'}-{self.version}"

    def can_run(self, case):
        if self.variable == NODES:
            return case["language"] == "typescript"
        if case["language"] != "python":
            return True  # Python supervises these too
        # What no Python parses as it stands, a fence or a deliberate error, is for every version.
        return parses(case["program"], self.release) or not parses(case["program"], None)

    def reword(self, case):
        wording = WORDING.get((self.release, case["id"]))
        return (
            case | {"expect": case["expect"] | {"message_contains": wording}} if wording else case
        )


def parses(program, version):
    try:
        ast.parse(program, feature_version=version)
    except (SyntaxError, ValueError):
        return False
    return True


def interpreters():
    for variable in LANGUAGES:
        for path in filter(None, os.environ.get(variable, "").split(":")):
            yield Interpreter(Path(path).resolve(strict=True), variable)


def marks_for(interpreter, language):
    return [needs_node] * (interpreter.variable == PYTHONS and language == "typescript")


def unlisted(*arguments):
    """A skipped case for each variable that lists nothing."""
    for variable in sorted(LANGUAGES.keys() - {each.variable for each in INTERPRETERS}):
        skip = pytest.mark.skip(f"{variable} lists no interpreter; separate their paths with `:`")
        yield pytest.param(*arguments, id=variable, marks=skip)


INTERPRETERS = list(interpreters())
on_each = pytest.mark.parametrize(
    "interpreter", [*(pytest.param(each, id=each.label) for each in INTERPRETERS), *unlisted(None)]
)


class OtherPython(LocalProvider):
    def __init__(self, python):
        super().__init__()
        self._python = python

    def _make(self, spec):
        sandbox = super()._make(spec)
        sandbox.python = str(self._python)
        return sandbox


@pytest.fixture
def provider(interpreter, monkeypatch):
    if interpreter.variable == NODES:
        monkeypatch.setenv("PATH", str(interpreter.path.parent), prepend=os.pathsep)
        return LocalProvider()
    monkeypatch.setattr(visibility, "_python_paths", lambda: [str(interpreter.path.parents[1])])
    return OtherPython(interpreter.path)


@on_each
async def test_it_is_the_listed_interpreter_that_runs(interpreter, runtime):
    language = LANGUAGES[interpreter.variable]
    code = {
        "python": "import platform\nplatform.python_version()",
        "typescript": "process.versions.node",
    }[language]
    result = await runtime.run(code, language=language)
    assert result.value == interpreter.version, result.to_text()


@pytest.mark.parametrize(
    ("interpreter", "language"),
    [
        *(
            pytest.param(each, name, id=f"{each.label}-{name}", marks=marks_for(each, name))
            for each in INTERPRETERS
            for name in sorted({c["language"] for c in test_programs.CASES if each.can_run(c)})
        ),
        *unlisted(None, None),
    ],
)
async def test_the_ordinary_programs(interpreter, runtime, language):
    """They share a sandbox, whose start takes longer than most of them do."""
    cases = [
        interpreter.reword(case)
        for case in test_programs.CASES
        if case["language"] == language and interpreter.can_run(case)
    ]
    assert await test_programs.failures_among(cases, runtime) == {}


@on_each
async def test_the_habits_that_need_no_package(interpreter, runtime):
    for case in test_habits.CASES:
        needs_package = re.search("pandas|matplotlib|PIL|IPython|plotly", case.get("program", ""))
        if case["language"] == LANGUAGES[interpreter.variable] and not needs_package:
            await test_habits.test_habit(runtime, case)


@on_each
async def test_pending_work_is_found(interpreter, runtime):
    """Finding it rests on parts of each interpreter that are not public."""
    language = LANGUAGES[interpreter.variable]
    # Later Pythons start a child by importing the program, which these are not written for.
    start = "import multiprocessing; multiprocessing.set_start_method('fork')\n"
    for code in test_pending_work.FINISHING[language]:
        code = start * (language == "python") + code
        await test_pending_work.test_a_program_with_no_value_lingers(runtime, language, code, False)


@on_each
async def test_a_session_keeps_its_state_through_a_call_and_an_interrupt(interpreter, runtime):
    signal, answer = AbortSignal(), threading.Event()

    async def double(number):
        return 2 * number

    bindings = {"double": double, "stall": lambda: signal.abort() or answer.wait(60)}
    language = LANGUAGES[interpreter.variable]
    declare = "let " * (language == "typescript")
    async with runtime.session(language=language, bindings=bindings) as session:
        first = await session.run(f"{declare}kept = await double(21)")
        assert first.ok, first.to_text()
        try:
            stopped = await session.run("kept = await stall()", signal=signal)
        finally:
            answer.set()
        assert (stopped.error.kind, stopped.state_lost) == ("abort", False), stopped.to_text()
        last = await session.run("await double(kept)")
        assert (last.value, last.state_lost) == (84, False), last.to_text()
