import pytest

from remote_runtime.cli.language import language_of
from tests.cli.command import complaint, run
from tests.support.node import needs_node

# Each prints the same, and would be a syntax error in the other two languages.
PROGRAMS = {
    "py": "def word():\n    return '''crème\nbrûlée €'''\nprint(word())\n",
    "ts": "function word(): string {\n    return `crème\nbrûlée €`;\n}\nconsole.log(word());\n",
    "sh": "word() {\n    cat <<END\ncrème\nbrûlée €\nEND\n}\nword\n",
}
PRINTED = (0, "crème\nbrûlée €\n", "")
SHEBANGS = {"py": "#!/usr/bin/python3\n", "ts": "#!/usr/bin/env node\n", "sh": "#!/bin/sh\n"}
SAVED = {
    "clean": lambda text: text.encode(),
    "bom-crlf-tabs": lambda text: (
        text.replace("\n", "\r\n").replace("    ", "\t").encode("utf-8-sig")
    ),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
each_language = pytest.mark.parametrize("kind", ["py", pytest.param("ts", marks=needs_node), "sh"])


def outcome(finished):
    return finished.returncode, finished.stdout.decode(), finished.stderr.decode()


@each_language
@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved_the_result_is_the_same(kind, form, tmp_path):
    (file := tmp_path / f"program.{kind}").write_bytes(SAVED[form](PROGRAMS[kind]))
    assert outcome(run(file)) == PRINTED


@each_language
def test_a_shebang_is_found_in_utf_16_on_stdin(kind):
    assert outcome(run("-", input=SAVED["utf-16"](SHEBANGS[kind] + PROGRAMS[kind]))) == PRINTED


def test_a_coding_line_means_nothing_outside_python(tmp_path):
    (file := tmp_path / "program.sh").write_bytes(f"# coding: latin-1\n{PROGRAMS['sh']}".encode())
    assert outcome(run(file)) == PRINTED


def test_the_flag_beats_the_extension(tmp_path):
    (file := tmp_path / "program.py").write_bytes(PROGRAMS["sh"].encode())
    assert outcome(run(file, "--language", "Shell")) == PRINTED


@pytest.mark.parametrize(
    ("file", "head", "expected"),
    [
        *((f"a.{kind}", "", "typescript") for kind in ("ts", "mts", "cts", "js", "mjs", "cjs")),
        ("A.BASH", "", "shell"),
        ("a.py", "#!/bin/sh\n", "python"),
        ("a.txt", "#! /bin/bash -e\r\n", "shell"),
        ("a", "#!/usr/bin/env -S npx tsx\n", "typescript"),
        ("a", "#!/opt/node/bin/python3.12\n", "python"),
        ("a", "#!/usr/bin/env uv\rsh = 1", "python"),
        (None, "\n#!/bin/sh", "python"),
    ],
)
def test_the_extension_decides_and_then_the_shebang(file, head, expected):
    assert language_of(None, file, head) == expected


def test_an_unknown_language_is_refused():
    assert complaint(run("-c", "1", "--language", "ruby")).startswith("--language: expected one of")
