"""What a program asks for, what it may have, and what it is told."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remote_runtime.packages.advice import advice_on_missing
from remote_runtime.packages.in_program import asked_by, without_installs
from remote_runtime.packages.permission import check_patterns, split_allowed
from remote_runtime.packages.requirements import MAX_REQUIREMENTS, Requirements, parse

HEADER = '# /// script\n# requires-python = ">=3"\n#\n# dependencies = [\n#   "a>=1",\n# ]\n# ///\n'
NOTHING = Requirements()
# Statements that ask for nothing, however much they look as if they did.
DECOYS = [
    "x = 1",
    "# !pip install no",
    "x = '%pip install no'",
    'x = """\n%pip install no\n\\"""\n!pip install no\n"""',
    f"x = '''\n{HEADER}'''",
    "x = 'a\\\n%pip install no'",
    "x = '\"\"\"' # '''",
    "x = (1\n% len('''\n!pip install no\n''')\n!= 2)",
    "!echo don't ''' pip install no",
    "!pip list",
    "%pip uninstall no",
]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("%pip install a b==1", ["a", "b==1"]),
        ("if x:\n    !pip3 install -qU --no-cache-dir a>=1 # b", ["a>=1"]),
        (
            "!python -m pip install --upgrade 'a[x] >= 1' \"b; os_name=='c'\"",
            ["a[x] >= 1", "b; os_name=='c'"],
        ),
        ("!{sys.executable} -m pip -q install a \\\n  b\r\nc = 1", ["a", "b"]),
        ("!uv pip install --system a\n%uv pip install b\n! pip install c", ["a", "b", "c"]),
        ("!pip install a > /dev/null 2>&1 b >>log &>log", ["a", "b"]),
        ("!pip install a 2>&1 | tail -1 && pip install b; echo c", ["a", "b"]),
        ("%pip install -r needs.txt --no-deps", ["-r", "needs.txt", "--no-deps"]),
        ("%pip --isolated install -e .", ["--isolated", "-e", "."]),
        ("%pip install 'a", ["'a"]),
        ("%%time\n%pip install a", ["a"]),
        ("%%writefile a.py\n" + HEADER + "%pip install a", []),
        ("#!/usr/bin/env python\n" + HEADER + "# more\n%pip install b", ["a>=1", "b"]),
        (HEADER.replace("\n", "\r\n"), ["a>=1"]),
        ("# /// script\n# x = '''\n# ///\n# '''\n# dependencies = ['a']\n# ///", ["a"]),
        ("# /// script\n# ///", []),
        (HEADER.removesuffix("# ///\n"), []),
        (HEADER.replace("script", "other"), []),
    ],
)
def test_a_program_asks(code, words):
    assert asked_by(code, "python") == words
    assert asked_by(code, "shell") == asked_by(code, "typescript") == []


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (HEADER.replace("]", ""), "not valid TOML"),
        (HEADER.replace('"a>=1"', "[" * 5000), "not valid TOML"),
        (HEADER.replace('"a>=1"', "1"), "not a list of strings"),
        ("# /// script\n# dependencies = 'a'\n# ///", "not a list of strings"),
        (HEADER + "\n" + HEADER, "two"),
        (HEADER.replace("a>=1", "a" * 20_000), "shorten"),
    ],
    ids=range(6),
)
def test_a_malformed_header_is_an_error(code, cause):
    with pytest.raises(ValueError, match=cause):
        asked_by(code, "python")


@given(st.lists(st.sampled_from([*DECOYS, "%pip install -q a", " !pip install a"])), st.booleans())
def test_only_what_is_outside_strings_and_comments_counts(statements, has_header):
    code = "\n".join(statements) + "\n" + HEADER * has_header
    asking = [statement for statement in statements if statement not in DECOYS]
    assert asked_by(code, "python") == ["a"] * len(asking) + ["a>=1"] * has_header


@given(st.lists(st.text(max_size=8), max_size=4))
def test_a_header_gives_its_dependencies_as_they_are(texts):
    listed = json.dumps(texts, ensure_ascii=False).replace("\x7f", r"\u007f")
    assert asked_by(f"# /// script\n# dependencies = {listed}\n# ///", "python") == texts


@pytest.mark.parametrize("start", ["", "!pip install ", "!pip "])
@pytest.mark.parametrize(
    "piece", ["'", '"\\', "'''\\", "# /// script\n", "\\\n", " ", "\n", "-a ", "> ", "'\"", "1"]
)
def test_a_hostile_program_is_got_through(start, piece):
    """Reading any of these in quadratic time would outlast the test's time limit."""
    code = start + piece * (2**18 // len(piece)) + "\npip"
    assert sum(map(len, asked_by(code, "python"))) < len(code)


@pytest.mark.parametrize(
    ("installable", "allowed"),
    [
        (False, []),
        ([], []),
        (True, ["a-b[x]>1", "types-c", "npm:@s/d@1", "npm:a-b"]),
        (["A.b"], ["a-b[x]>1"]),
        (["a", "types_*"], ["types-c"]),
        (["*"], ["a-b[x]>1", "types-c"]),
        (["npm:@s/*"], ["npm:@s/d@1"]),
        (["npm:*"], ["npm:@s/d@1", "npm:a-b"]),
    ],
)
def test_patterns_say_what_may_be_installed(installable, allowed):
    texts = ["A_B[x]>1", "types-c", "npm:@s/d@1", "npm:a-b", "a-b @ https://h.invalid", "--pre"]
    if not isinstance(installable, bool):
        check_patterns(installable)

    given, refused = split_allowed(texts, installable, NOTHING)

    assert given.as_list() == allowed
    assert len(refused) == len(texts) - len(allowed)
    assert "is a URL" in refused[texts[-2]]
    assert "is an option" in refused["--pre"]


def test_what_is_granted_may_be_asked_for_but_not_another_version_or_extra():
    granted = parse(["a>=1", "b==2", "c", "npm:d@1"])

    given, refused = split_allowed(["A >= 1", "b", "npm:d", "b==3", "c[x]", "d"], False, granted)

    assert given.as_list() == ["a>=1", "b==2", "npm:d@1"]
    assert list(refused) == ["b==3", "c[x]", "d"]
    assert "`packages=`" in refused["d"]


def test_an_untrusted_list_is_bounded_and_may_hold_anything():
    given, refused = split_allowed([None, ["a"], *(f"a{n}" for n in range(10**5))], True, NOTHING)
    assert len(given.python) == MAX_REQUIREMENTS
    assert len(refused) == 3


@given(st.lists(st.text("ab-/@:.=1 ", max_size=5) | st.sampled_from(["a", "ab==1", "b", "npm:a"])))
def test_each_text_is_either_allowed_or_refused(texts):
    given, refused = split_allowed(texts, ["a*"], NOTHING)
    assert given == parse([text for text in texts if text not in refused])
    assert all(text.startswith("a") for text in given.as_list())


@pytest.mark.parametrize(
    "patterns", ["a", [""], ["a>=1"], ["a[x]"], ["@s/*"], ["npm:"], ["npm:a@1"], ["-a"], [1], ["é"]]
)
def test_a_bad_pattern_is_refused(patterns):
    with pytest.raises(ValueError, match="such as"):
        check_patterns(patterns)


@pytest.mark.parametrize(
    ("module", "installable", "advice"),
    [
        ("polars", True, "`%pip install polars`"),
        ("sklearn", ["scikit-*"], "`%pip install scikit-learn`"),
        ("sklearn", ["sklearn"], '`packages=["scikit-learn"]`'),
        ("PIL", False, '`packages=["pillow"]`'),
    ],
)
def test_a_missing_module_says_how_to_get_it(module, installable, advice):
    message = f"ModuleNotFoundError: No module named '{module}'"
    assert advice in advice_on_missing(message, "python", installable)


@pytest.mark.parametrize(
    ("message", "name"),
    [
        ("Cannot find module 'lodash/fp'\nRequire stack:", "lodash"),
        ("Cannot find package '@s/a' imported from /work/main.mjs", "@s/a"),
    ],
)
def test_a_missing_npm_package_must_come_from_the_host(message, name):
    assert f'`packages=["npm:{name}"]`' in advice_on_missing(message, "typescript", True)


@pytest.mark.parametrize("name", ["tkinter", "distutils", "_ssl", "_own", "numpy.nothing", ".a"])
def test_nothing_is_said_of_a_module_that_no_package_would_give(name):
    assert advice_on_missing(f"No module named '{name}'", "python", True) is None


@pytest.mark.parametrize("name", ["./a", "../a", "/work/a.js", "node:sqlite", "#a", "file:///a"])
def test_nothing_is_said_of_an_import_that_npm_would_not_give(name):
    assert advice_on_missing(f"Cannot find module '{name}'", "typescript", True) is None


INSTALLS = [
    "%pip install a",
    "  !pip3 -q install 'a>=1' \\\n b 2>&1 | grep kept",
    "!cd kept && {sys.executable} -m pip install a; echo kept",
    "!!uv pip install a  # because",
    "!pip list kept",
]


@given(st.lists(st.sampled_from(DECOYS + INSTALLS), max_size=6).map("\n".join))
def test_a_program_without_its_installs_asks_for_nothing_and_keeps_its_lines(code):
    rest = without_installs(code)
    assert (asked_by(rest, "python"), rest.count("\n")) == ([], code.count("\n"))
    assert all(rest.count(text) == code.count(text) for text in ["kept", *DECOYS])
