"""A model's reply gives its code, and a program stays as it is."""

import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remote_runtime.languages.source import LANGUAGES, Source, unwrap

pytestmark = pytest.mark.shares_runtimes

PY, TS, SH = "python", "typescript", "shell"

# Each reply, with the lines that it gives by number, and the lines that its notes name.
REPLIES = [
    (PY, "```\nf(1)\n```", {2: "f(1)"}, []),
    (PY, "```text\nf(1)\n```", {2: "f(1)"}, []),
    (PY, "```python\n```", {}, []),
    (PY, '```python3 title="f(x)"\nf(1)\n```', {2: "f(1)"}, []),
    (PY, "Here:\n```{python}\nf(1)\n```\nIt's done.", {3: "f(1)"}, ["Line 1", "Line 5"]),
    (PY, "Here: ```python\nf(1)\n```", {2: "f(1)"}, ["Line 1"]),
    (PY, 'Use """ and ``` here.\n~~~py\nf(1)\n~~~', {3: "f(1)"}, ["Line 1"]),
    (PY, "```python\nf(1)", {2: "f(1)"}, []),
    (PY, "```python\nf(1)```", {2: "f(1)"}, []),
    (PY, "```python\nf(1)``` That's it", {2: "f(1)"}, ["Line 2"]),
    (PY, "```python\nf(1) # one```\nDone", {2: "f(1) # one"}, ["Line 3"]),
    (PY, "```f(1)```", {1: "f(1)"}, []),
    (PY, "```python f(1)```", {1: "f(1)"}, []),
    (PY, "```python 6*7\n```", {1: "6*7"}, []),
    (PY, "```import os\nos.sep\n```", {1: "import os", 2: "os.sep"}, []),
    (PY, "Try this one ```f(1)``` first.", {1: "f(1)"}, ["Line 1", "Line 1"]),
    (PY, "f(1)\n```", {1: "f(1)"}, []),
    (PY, "f(1)```", {1: "f(1)"}, []),
    (PY, "f(1)\n```\nthat prints one", {1: "f(1)"}, ["Line 3"]),
    (PY, "Here is the code:\nf(1)\n```", {2: "f(1)"}, ["Line 1"]),
    (PY, "f(1)\n```\nThen:\n```py\nf(2)\n```", {1: "f(1)", 5: "f(2)"}, ["Line 3"]),
    (PY, "f(1)\n```\nOutput:\n```\n1\n```", {1: "f(1)"}, ["Lines 3 to 6"]),
    (PY, "f(1)\n```output\n1\n```", {1: "f(1)"}, ["Lines 2 to 4"]),
    (PY, "here you go\n```\nf(1)", {3: "f(1)"}, ["Line 1"]),
    (PY, "import os\n```python\nf(1)\n```", {3: "f(1)"}, ["Line 1"]),
    (PY, "```py\nf(1)\n```py\nf(2)\n```", {2: "f(1)", 4: "f(2)"}, []),
    (PY, "```\nf(1)\n```\n```\nf(2)", {2: "f(1)", 5: "f(2)"}, []),
    (PY, "````\n```python\nf(1)\n```\n````", {3: "f(1)"}, []),
    (PY, "```bash\npip install x\n```\n```py\nf(1)\n```", {5: "f(1)"}, ["Lines 1 to 3"]),
    (PY, "```py\nf(1)\n```\n```\n1\n```", {2: "f(1)"}, ["Lines 4 to 6"]),
    (PY, "```\nf(1)\n```\n**Output:**\n```\n1\n```", {2: "f(1)"}, ["Lines 4 to 7"]),
    (PY, "```json\n1\n```\n```yaml\na: 1\n```", {}, ["Lines 1 to 6"]),
    (PY, "```py\n!echo ''' don't\n```\nBye", {2: "!echo ''' don't"}, ["Line 4"]),
    (PY, "```py\nx = '''a\n```\nBye", {2: "x = '''a"}, ["Line 4"]),
    (
        PY,
        "```py\n  x = '''\n  a'''\n  y\n```\n```py\n\tz\n```",
        {2: "x = '''", 3: "  a'''", 4: "y", 7: "z"},
        [],
    ),
    (
        PY,
        "```py\n%%writefile a\nx\n```\n```py\nf(1)\n```",
        {2: "%%writefile a", 3: "x"},
        ["Lines 5 to 7"],
    ),
    (TS, "Reads src/*.ts, a ` too:\n```js\n/* a */ f(1)\n```", {3: "/* a */ f(1)"}, ["Line 1"]),
    (TS, "# Use `f`\n```ts\nf(`a`)```\nIt calls `f`.", {3: "f(`a`)"}, ["Line 1", "Line 4"]),
    (TS, "```ts\nx = `a````", {2: "x = `a`"}, []),
    (TS, "```console.log(1)```", {1: "console.log(1)"}, []),
    (TS, "```js\nx = a / 2```", {2: "x = a / 2"}, []),
    (SH, "Here's how:\n```bash\necho a\n```\nThat's all.", {3: "echo a"}, ["Line 1", "Line 5"]),
    (SH, "here's how\n```bash\necho 'a'\n```", {3: "echo 'a'"}, ["Line 1"]),
    (SH, 'a 5" disk\n```bash\necho "a"\n```', {3: 'echo "a"'}, ["Line 1"]),
    (SH, '**Step 1:** a "file\n```sh\necho "a"\n```', {3: 'echo "a"'}, ["Line 1"]),
    (SH, 'try "this\n```sh\necho a\n```\nand "that', {3: "echo a"}, ["Line 1", "Line 5"]),
    (SH, "```sh\necho a\n```\n```shell-session\na\n```", {2: "echo a"}, ["Lines 4 to 6"]),
    (TS, "a stray ` here\n```ts\nf(1)\n```", {3: "f(1)"}, ["Line 1"]),
    (SH, "do it with <<EOF:\n```bash\necho a\n```", {3: "echo a"}, ["Line 1"]),
    (SH, "```bash\necho don't\n```\nThat's all.", {2: "echo don't"}, ["Line 4"]),
    (SH, "```bash\necho `a\n```\nSee `b`.", {2: "echo `a"}, ["Line 4"]),
    (SH, "```sh\necho `a````", {2: "echo `a`"}, []),
    (SH, "```sh\necho $((1<<2)) $#\n```\nBye", {2: "echo $((1<<2)) $#"}, ["Line 4"]),
    (SH, "```sh\ncat <<E\na\nE```\nBye", {2: "cat <<E", 3: "a", 4: "E"}, ["Line 5"]),
    (SH, "```sh\ncat <<E\n```\nBye\n```sh\nb\n```", {2: "cat <<E"}, ["Lines 4 to 7"]),
    (SH, "```console\necho a\n```\nBye", {2: "echo a"}, ["Line 4"]),
    (SH, "```sh\necho a\n```\n```console\na\n```", {2: "echo a"}, ["Lines 4 to 6"]),
    (SH, "echo a\n```\nthat prints a", {1: "echo a"}, ["Line 3"]),
    (SH, "Nothing to do.\n```", {}, ["Lines 1 to 2"]),
    (SH, "````\n```\necho a\n```\n````\nbye", {3: "echo a"}, ["Lines 5 to 6"]),
    (SH, "> ```sh\n> echo a\n>\n> ```", {2: "echo a"}, []),
    (
        SH,
        "1. Go:\n   ```sh\n   cat <<E\n   ```\n   E\n   ```",
        {3: "cat <<E", 4: "```", 5: "E"},
        ["Line 1"],
    ),
]

PROGRAMS = {
    PY: [
        "f(1)",
        "def f():\n    '''Use:\n    ```py\n    f()\n    ```\n    '''",
        'x = """\\"""\n```\n"""',
        "x = '```' # ```\n# ```python",
        "x = 'a\\\n```'",
        "x = ('%s'\n% '''\n```\n'''\n!= '''\n```\n''')",
        "x = f\"{y.strip(\"```\")} {{ {y:'>9}\" + '''\n```\n'''",
        "!echo don't '''\nx = '''\n```\n'''",
        "%time x = '''\n```\n'''",
        "x = 1\n~~~x",
        "Text if x else '''\n```\n'''",
    ],
    TS: [
        "f(1)",
        "const a = `\n\\`\\`\\`js\nf()\n\\`\\`\\`\n`;",
        "/*\n```js\nit's\n```\n*/ f() // ```",
        "const a = /```(.*)```/s, b = /[/`]```/, c = x / 2 + '/```';",
        "function f(s) { if (s) /```/.test(s); return /```'/ }",
        "const a = `${f({ b: `${'```'}` })}\n~~~\n`;",
        "tag```a`; tag`b```;\ntag```\nc`;",
        "x = 1;\n~~~x",
    ],
    SH: [
        "echo a",
        "cat <<'EOF'\n# It's\n```sh\nmake\n```\n  EOF\n```\nEOF",
        'cat <<-A <<"B C" | cat # it\'s\n\t```\n\tA\n```\nB C',
        "echo 'Use:\n```sh\nmake\n```\nit'\\''s'",
        'echo "Use:\n\\`\\`\\`\n$(echo "a\n~~~\n")"',
        'x="$(cat <<\'E\'\n"\n```\nE\n)"',
        "echo $'it\\'s\n```' ${#x} '\n```' # ```",
        'echo "${x#"\'"}" <<<\'\n```\'',
        "echo `echo a``echo b` $((1 << 2)) '\n```'",
        "x=```echo a```",
        "sed -e's/a/\\\n```/' </dev/null",
    ],
}
CELLS = [
    "%%writefile README.md\n# It's\n```sh\nmake\n```\nand\n```\nmore\n```\nend",
    "%%bash\ncat <<'E'\n```\nE",
]
PROSE = [
    "",
    "Here's the code:",
    'It needs a 5" disk, and users\' """ files.',
    "Call `main()` with a ` or /* in it.",
    "## Step 2: don't stop",
    "- Wrap it in ``` marks, as with <<EOF.",
]
LABELS = {PY: ["python", "py", "{python}", 'Python3 title="x"'], TS: ["ts", "js"], SH: ["sh"]}
PIECES = [
    *["```", "````", "~~~", "\n```\n", "\n```sh\n", "\n```py\n", "\n```text\n", "\n", "\n", " "],
    *["`", "'", '"', "'''", "#", "/*", "*/", "/", "${", "$(", ")", "}", "\\", "<<E", "\nE\n"],
    *["echo a", "f(1)", "Here it is:", "it's ", "- ", "%%writefile a"],
]


def lines_of(code):
    return {number: line for number, line in enumerate(code.split("\n"), 1) if line.strip()}


def named_lines(notes):
    return [note.partition(" w")[0] for note in notes]


@pytest.mark.parametrize(("language", "reply", "lines", "left_out"), REPLIES)
def test_a_reply_gives_its_code(language, reply, lines, left_out):
    source = unwrap(reply, language)

    assert (lines_of(source.code), named_lines(source.notes)) == (lines, left_out)
    assert unwrap(source.code, language) == Source(source.code)
    assert unwrap("\ufeff" + reply.replace("\n", "\r\n"), language) == source
    padded = unwrap(reply.replace("```\n", "``` \t\n") + "\n\n", language)
    assert padded.code.split() == source.code.split()


@pytest.mark.parametrize(
    ("language", "program"),
    [(language, program) for language in PROGRAMS for program in PROGRAMS[language]]
    + [(PY, cell) for cell in CELLS],
)
def test_a_program_is_never_changed(language, program):
    assert unwrap(program, language) == Source(program)
    for label in ("", language, "text"):
        assert unwrap(f"```{label}\n{program}\n```", language) == Source(f"\n{program}\n")
    in_prose = unwrap(f"Here it is:\n```{language}\n{program}\n```\nIt's done.", language)
    assert in_prose.code.rstrip("\n") == f"\n\n{program}"


@pytest.mark.parametrize("program", PROGRAMS[SH])
def test_the_shell_programs_are_valid(program):
    checked = subprocess.run(["bash", "-n"], input=program, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_the_fixtures_programs_are_never_changed():
    cases = json.loads((Path(__file__).parent.parent / "fixtures/programs.json").read_text("utf-8"))
    for case in cases:
        if "```" not in (program := case.get("program", "```")) and "\r" not in program:
            program = program.removeprefix("\ufeff")
            reply = f"Here it is:\n```\n{program}\n```\nIt's done."
            code = unwrap(reply, LANGUAGES[case["language"]]).code
            assert code.rstrip("\n") == f"\n\n{program}".rstrip("\n"), case["id"]


def test_adjacent_templates_at_the_start_of_a_line_are_no_fence():
    assert unwrap("tag\n```\na`;", TS) == Source("tag\n```\na`;")


def test_notes_quote_what_was_left_out_and_are_few():
    notes = unwrap("import os\x1b\n" + "x" * 99 + "\n```py\nf()\n```\nThen:" * 9, PY).notes

    assert notes[0] == (
        "Lines 1 to 2 were left out and not run, being outside the code's fences:"
        f" 'import os\\x1b\\n{'x' * 49}...'."
    )
    assert notes[5:] == ("More was left out in the same way, from line 22 on.",)


@given(st.data(), st.sampled_from([PY, TS, SH]))
def test_any_reply_gives_each_line_of_its_code_in_place(data, language):
    def one_of(choices):
        return data.draw(st.sampled_from(choices))

    reply, expected = [], []
    for _ in range(one_of([1, 2, 3])):
        marker, margin = one_of(["```", "`````", "~~~"]), one_of(["", "   "])
        code = one_of(PROGRAMS[language]).split("\n")
        before = [one_of(PROSE[1:]), one_of(PROSE), *one_of([[], ["```text", "it's", "```"]])]
        block = [marker + one_of(LABELS[language]), *code, marker]
        reply += before + [margin + line for line in block]
        expected += [""] * (len(before) + 1) + code + [""]
    source = unwrap("\n".join([*reply, one_of(PROSE)]), language)

    assert lines_of(source.code) == lines_of("\n".join(expected))
    assert source.notes
    assert unwrap(source.code, language) == Source(source.code)


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.sampled_from([PY, TS, SH]))
def test_any_text_keeps_its_line_numbers_and_loses_nothing_in_silence(text, language):
    source, original = unwrap(text, language), text.split("\n")

    for number, line in lines_of(source.code).items():
        assert all(part in original[number - 1] for part in line.split("; "))
    assert source.notes or source.code.count("f(1)") == text.count("f(1)")


@given(st.lists(st.sampled_from([p for p in PIECES if not set(p) & set("'\"#<\\")]), max_size=14))
def test_no_fence_reaches_a_shell_that_has_nothing_to_hold_it(pieces):
    code = unwrap("".join(pieces), SH).code
    assert not any(line.lstrip().startswith("```") for line in code.split("\n"))


@pytest.mark.parametrize("language", [PY, TS, SH])
@pytest.mark.parametrize("piece", ["```\n", '"$(', "`${", "/[", "'\\", "f'{\"", "<<E\n", "/*", " "])
def test_a_hostile_source_is_got_through(language, piece):
    """Reading any of these in quadratic time would take hours."""
    text = piece * (2**20 // len(piece))
    source = unwrap(f"```\n{text}\n```\nBye", language)
    assert "Bye" not in source.code or language != SH


async def test_a_shell_runs_neither_fences_nor_prose(local):
    reply = "Run this; touch a\n```bash\necho touch b\n```\ntouch c"
    result = await local.run(reply, language=SH)
    assert (result.ok, result.stdout, result.files) == (True, "touch b\n", {})
    assert named_lines(result.notes) == ["Line 1", "Line 5"]

    tangled = await local.run("```\necho a\n```\n" * 9999, language=SH)
    assert (tangled.ok, tangled.stdout) == (False, "")
    assert tangled.notes[0].startswith("Nothing was run")
