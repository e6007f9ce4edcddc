"""Notebook syntax. `tests/test_jupyter.py` compares its ordinary uses with Jupyter's."""

import ast
import re
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remote_runtime import Runtime
from remote_runtime.providers.local import visibility
from runner_source.notebook.syntax import MAGICS, translate
from tests.test_versions import INTERPRETERS, PYTHONS, OtherPython

pytestmark = pytest.mark.shares_runtimes

PYTHON = [
    "x = (a\n% b\n!= c)",
    "x = a \\\n%b",
    "x %= y",
    "x = a !=b",
    "f(a=b %c, d=[0\n%e for e in g])",
    "s = '''\n!ls\n%time x\n\\'''\nx = !ls'''",
    's = """\'\'\'\n%%bash\n"""',
    "s = 'a\\\n!ls'",
    "s = r'\\'(' + \"[#\"",
    "s = f'{x=!r}'",
    "# it's (\n# x = !ls",
    "if a:\n    b = {1:\n2\n%c}",
    "",
]
MAGIC = [
    "!echo it's (",
    '!echo """ \\\n  b',
    "!!ls",
    "d['='], *e = !ls # [",
    "x: list =%env",
    "%time f('''')",
    "def f():\n\t%cd ..",
]
FRAGMENTS = [*"!%=?\\'\"#()[ \t\nx", "'''", '"""', "%%time", "%%bash", "%time", "%cd", "\\\n"]


@given(st.lists(st.sampled_from(PYTHON + MAGIC)))
def test_magics_become_calls_and_the_python_around_them_keeps_its_lines(statements):
    lines = translate("\n".join(statements)).split("\n")
    ast.parse("\n".join(lines))
    for statement in statements:
        count = statement.count("\n") + 1
        translated, lines = "\n".join(lines[:count]), lines[count:]
        assert translated == statement if statement in PYTHON else MAGICS in translated


@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_any_text_keeps_its_line_count_or_is_refused_on_one_of_its_lines(source):
    try:
        is_right = translate(source).count("\n") == source.count("\n")
    except SyntaxError as error:
        is_right = re.search("[%?]", source.split("\n")[error.lineno - 1])
    assert is_right


@pytest.mark.parametrize("name", ["argparse", "tokenize", "_pydecimal", "locale", "pydoc"])
def test_real_python_is_left_as_it_is(name):
    source = Path(sysconfig.get_path("stdlib"), f"{name}.py").read_text("utf-8")
    assert translate(source) == source


@pytest.mark.parametrize(
    "piece", [" ", "x", "#\n", "(", "'", "\\'''", "'\\", "x = ", "= ", "!a\n", "!\\\n", "x?"]
)
def test_a_mebibyte_is_translated_without_going_back_over_it(piece):
    """Were the time quadratic, this would take hours, and meet the suite's timeout."""
    source = piece * (2**20 // len(piece)) + "\\"
    assert translate(source).count("\n") == source.count("\n")


@pytest.mark.parametrize(
    ("code", "line", "words"),
    [
        ("print(1)\n%pip install x", 2, ["`%pip`", "import a package"]),
        ("!ls \\\n -l\nif 1:\n    %load_ext autoreload", 4, ["`%load_ext`", "leave it out"]),
        ("\n# why\n%%capture\nprint(1)", 3, ["`%%capture`", "redirect_stdout"]),
        ("x = %pwd", 1, ["`%pwd`", "`!pwd`"]),
        ("%%html\n<b>it's</b>", 1, ["`%%html`", "raw=True"]),
        ("print(1)\n%%bash\nls", 2, ["`%%bash`", "first line"]),
        ("%%time print(1)\n2", 1, ["`%%time`", "below"]),
        ("%bash ls", 1, ["`%bash`", "`%%bash`"]),
        ("print(1)\nstr.join?", 2, ["help(str.join)"]),
        ("!echo 1\n\nx = = 1", 3, ["invalid syntax"]),
        ("x = 1\n\n%time x = = 1", 3, ["invalid syntax"]),
        ("\n%%timeit\nx = 1\nx = = 1", 4, ["invalid syntax"]),
        ("x = 1\n%time %ls", 2, ["`%ls`"]),
    ],
)
async def test_what_cannot_run_is_named_with_its_line(local, code, line, words):
    result = await local.run(code)
    assert result.error.message.startswith("SyntaxError: ")
    assert result.error.message.endswith(f"(line {line})")
    assert [word for word in words if word not in result.error.message] == []
    assert (result.stdout, "<runner>" in result.error.traceback) == ("", False)


@pytest.mark.parametrize(
    "code",
    [
        "x = 1\n% 2",
        "x = 1\n!= 2",
        "x = %5",
        "x == !y",
        "x += !y",
        "same = x =! y",
        "f(x=!y)",
        "f(1,\n!ls",
        "s = '''\n!ls",
        "for x in y: !ls",
    ],
)
async def test_an_ordinary_syntax_error_is_reported_as_in_a_script(local, code):
    errors = [(await local.run(code, mode=mode)).error for mode in ("function", "script")]
    first, second = [re.sub('File ".*"', "", error.traceback) for error in errors]
    assert (first, errors[0].message) == (second, errors[1].message)
    assert "SyntaxError" in first


async def test_a_script_has_no_magics(local):
    assert "invalid syntax" in (await local.run("!echo 1", mode="script")).error.message


@pytest.mark.parametrize(
    ("code", "stdout"),
    [
        ("x = 5\n!X=6; echo $x $X ${X} $x. '$x' {x}", "5 6 6 5. $x 5\n"),
        ("!echo '{\"a\":1}' {1..3}", '{"a":1} 1 2 3\n'),
        ("class A:\n    n = 2\n    !echo $n", "2\n"),
        ("    if 1:\n        !echo in\n    print('out')", "in\nout\n"),
        ("import pickle\nx = !echo a\nprint(pickle.loads(pickle.dumps(x)))", "['a']\n"),
        ("x = !printf '\\377'\nprint(x)", "['\ufffd']\n"),
        ("!mkdir 'a b'\n%cd -q a b\n!basename \"$PWD\"\n%cd -q\n!ls", "a b\na b\n"),
        ("%%bash\ncat\necho after", "after\n"),
        ("%%bash --no-raise-error\necho a; false", "a\n"),
        ("  %%bash\n  cat <<END\n  a\n  END", "a\n"),
        pytest.param("%%bash\n" + f": {'x' * 999}\n" * 300 + "echo end", "end\n", id="long"),
        ("t = %timeit -qo -n2 -r 3\nprint(t.loops, t.repeat)", "2 3\n"),
        ("def f(n):\n    %timeit -q -n1 -r1 -n.real, print(n)\nf(4)", "4\n"),
    ],
)
async def test_what_magics_print(local, code, stdout):
    result = await local.run(code)
    assert (result.stdout, result.stderr, result.error) == (stdout, "", None)


@pytest.mark.parametrize(
    "code", ["%%writefile\nx", "%%writefile -z a\nx", "%%bash --out x\nls", "%cd 'a"]
)
async def test_wrong_arguments_get_the_right_ones(local, code):
    error = (await local.run(code)).error
    assert re.fullmatch("UsageError: .*(write `%|takes only).*", error.message)
    assert "<runner>" not in error.traceback


async def test_a_command_that_fails_gets_a_note(local):
    result = await local.run("!exit 3\n_exit_code")
    assert (result.value, result.notes) == (3, ["`!exit 3` exited with status 3."])


async def test_a_written_file_comes_back_as_it_was_written(local):
    text = "\n# Use\n```python\n!ls {x} \\\n```\n  é\n"
    result = await local.run(f"%%writefile 'read me.md'\n{text}")
    assert result.files == {"read me.md": text.encode()}


@pytest.mark.parametrize(
    "code",
    [
        "%%time\nimport asyncio\nawait asyncio.sleep(0, 7)",
        "%time 7",
        "def f(k):\n    x = %time sum(k for _ in 'a')\n    return x\nf(7)",
    ],
)
async def test_what_is_timed_still_gives_its_value(local, code):
    result = await local.run(code)
    assert result.value == 7
    assert re.fullmatch(r"CPU times: user .*s\nWall time: .*s\n", result.stdout)


@pytest.mark.parametrize(
    "python",
    [each for each in INTERPRETERS if each.variable == PYTHONS],
    ids=lambda each: each.label,
)
async def test_magics_and_displays_on_other_pythons(python, monkeypatch):
    monkeypatch.setattr(visibility, "_python_paths", lambda: [str(python.path.parents[1])])
    code = """%%time
class Bold(str):
    def _repr_html_(self): return f'<b>{self}</b>'
%env WORD=one
lines = !echo $WORD {1 + 1}
%timeit -n1 -r1 display(Bold(lines.s))
%time n = 3; Bold(n)
"""
    async with Runtime(OtherPython(python.path)) as runtime:
        result = (await runtime.run(code, mode="notebook")).raise_for_error()
    assert [output.data["text/html"] for output in result.outputs] == ["<b>one 2</b>", "<b>3</b>"]
