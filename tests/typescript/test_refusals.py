"""What cannot run is refused by name and line, and hostile source is harmless."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from remote_runtime.languages.typescript import (
    Options,
    SourceError,
    compile_at_once,
    compile_program,
    isolation,
)
from remote_runtime.languages.typescript.compiler import translate
from remote_runtime.languages.typescript.isolation import IN_PROCESS_CHARS


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("const = ;", "Invalid syntax"),
        ("a <", "Invalid syntax"),
        ("import 'a\n'", "not closed"),
        ("f(1, 2", "Invalid syntax"),
        ("const s = 'open", "Invalid syntax"),
        ("}); (function () {", "Invalid syntax"),
        ("(x: number);", "Invalid syntax"),
        ("x as string[].length", "parentheses"),
        ("@sealed class A {}", "decorators"),
        ("@sealed export class A {}", "decorators"),
        ("class A { @field declare a: 1 }", "decorators"),
        ("class A { m(@inject a) {} }", "decorators"),
        ("class A { accessor a = 1 }", "accessor"),
        ("class A { static accessor a = 1 }", "accessor"),
        ("const a = <div id='a'>{1}</div>;", "JSX"),
        ("const a = <Row />;", "JSX"),
        ("using file = open();", "using"),
        ("await using file = open();", "using"),
        ("namespace N { export let a = 1 }", "export let"),
        ("namespace N { f() } namespace N { g() }", "declared twice"),
        ("if (a) enum E {}", "outside a block"),
        ("{ import a from 'a' }", "top level"),
        ("function f() { export const a = 1 }", "top level"),
        ("export default 1; export default 2", "one default"),
        ("export { default } from 'a'", "another module"),
        ("class A { constructor(public { a }: T) {} }", "pattern"),
        ("class A extends B { constructor(public a) { if (a) super() } }", "super()"),
        ("class A { [k] = this.a; constructor(public a) {} }", "computed field"),
        ("const $runtime = 1", "$runtime"),
    ],
)
def test_refused(source, words):
    with pytest.raises(SourceError) as caught:
        compile_program(f"const é = '😀';\n\n{source}")
    assert words in caught.value.message
    assert caught.value.line == 3


def test_a_long_source_gives_the_same_program_and_errors():
    padding = "// é\n" * IN_PROCESS_CHARS
    source = "enum E { Ä }\nE.Ä as number"
    short, long = compile_program(source), compile_program(padding + source)
    assert (long.body, long.declared) == (padding + short.body, short.declared)
    with pytest.raises(SourceError) as caught:
        compile_program(padding + "@a class A {}")
    assert caught.value.line == IN_PROCESS_CHARS + 1


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("(", " as T)"), ("[", "]"), ("a => ", ""), ("1 + ", ""), ("namespace A {", "}")],
)
def test_deep_nesting_compiles(opening, closing):
    depth = 3 * sys.getrecursionlimit()
    assert "12345" in compile_program(opening * depth + "12345" + closing * depth).body


@pytest.mark.parametrize("unit", ["{a:", "a<", "(", "/* ", "(/[ ", "`${", "a?(b):"])
@pytest.mark.parametrize("chars", [IN_PROCESS_CHARS, 64 * 1024])
def test_pathological_source_is_cut_off(unit, chars):
    started = time.thread_time()
    with pytest.raises(SourceError):
        compile_program(unit * (chars // len(unit)))
    assert time.thread_time() - started < 5


def test_short_nonsense_that_takes_seconds_to_parse_is_left_to_the_child(monkeypatch):
    monkeypatch.setattr(isolation, "_compile_in_child", lambda *_: "in the child")
    assert compile_at_once("<}!!${" * 170) is None
    assert compile_program("<}!!${" * 170) == "in the child"


def test_a_sound_source_that_runs_out_of_time_here_still_compiles(monkeypatch):
    source = "enum E { Ä }\nE.Ä as number"
    expected = compile_program(source)
    monkeypatch.setattr(isolation, "_IN_PROCESS_SECONDS", -1)
    assert compile_program(source) == expected


def test_a_character_may_straddle_the_parsers_chunks():
    for spaces in range(20):
        program = compile_program(" " * spaces + "let é𠮷字: T = 1")
        assert program.declared == ("é𠮷字",)


def test_a_source_that_overflows_the_parsers_stack_spares_the_host():
    check = (
        "from remote_runtime.languages.typescript import *\n"
        "try: compile_program('{a:' * 100_000)\n"
        "except SourceError: print('refused')"
    )
    done = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True)
    assert done.stdout == "refused\n"


def test_a_parse_stops_when_its_time_is_spent():
    with pytest.raises(SourceError, match="too long"):
        translate("a" + "\n//\n" * 20_000 + ".b", Options(), cpu_seconds=0.05)


def test_threads_do_not_disturb_each_other():
    sources = [f"enum E{n} {{ A = {n} }}\n" * 20 for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(compile_program, sources)) == list(map(compile_program, sources))


def test_the_parser_is_not_imported_until_it_is_used():
    check = "import sys, remote_runtime.languages.typescript; print('tree_sitter' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True)
    assert done.stdout == "False\n"
