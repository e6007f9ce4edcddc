"""The three modes, stdin, and the ways in which a program begins."""

import gzip
import subprocess
import sys

import pytest

from remote_runtime import Limits
from tests.support.endings import ending
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

STDIN = "3\n1 2 3\r\nżółw"
PYTHON_SCRIPTS = [
    "n = int(input())\nprint(n, sum(map(int, input().split())), repr(input()))\n6 * 7",
    "print(open(0).read())",
    "print(open('/dev/stdin', 'rb').read())",
    "import io, os\nprint(io.BytesIO(os.read(0, os.fstat(0).st_size)).readline())",
    "import sys\nprint(sys.stdin.buffer.read(), sys.stdin.name, sys.stdin.isatty())",
    "import fileinput\nfor line in fileinput.input(): print(repr(line))",
    "import subprocess\nsubprocess.run(['cat'])",
    "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)\nprint('buffered')",
    "import atexit, threading\natexit.register(print, 'last')\n"
    "def main():\n    threading.main_thread().join()\n    print('after')\n"
    "threading.Thread(target=main).start()",
    "import sys, threading\nsys.setrecursionlimit(10**6)\nthreading.stack_size(2**28)\n"
    "def depth(n): return n and 1 + depth(n - 1)\n"
    "threading.Thread(target=lambda: print(depth(10**5))).start()",
    "def depth(n): return n and 1 + depth(n - 1)\nprint(depth(990))",
    "import threading\nthreading.Timer(0.05, lambda: 1 / 0).start()",
    "import threading\nthreading.Timer(0.05, print, ['late']).start()\n1 / 0",
    "import multiprocessing, time\ndef work(): time.sleep(0.05); print('child')\n"
    "if __name__ == '__main__': multiprocessing.Process(target=work).start()",
    "from concurrent.futures import ThreadPoolExecutor\nThreadPoolExecutor().submit(print, 'job')",
    "class Out:\n    def __del__(self): print(lines)\nlines, out = ['flushed'], Out()",
    "import os\nprint('gone', flush=True)\nos._exit(0)",
    "import os\nos._exit(4)",
    "import sys\nsys.excepthook = lambda *_: print('hooked')\n1 / 0",
    "exit(3)",
    "out = open(1, 'w')\ndef main(): out.write('buffered')\nmain()",
    "import asyncio\nloop = asyncio.new_event_loop()\nasyncio.set_event_loop(loop)\n"
    "loop.call_later(60, print, 'never')",
    "'''A docstring.'''\nprint(__doc__, __name__, __package__)",
    "return 1",
    "import asyncio\nawait asyncio.sleep(0)",
    "!echo no",
]
NODE_SCRIPTS = [
    "console.log(require('fs').readFileSync('/dev/stdin', 'utf8').split('\\n'))\n6 * 7",
    "console.log(require('fs').readFileSync(0))",
    "let all = ''; process.stdin.on('data', (d) => all += d).on('end', () => console.log(all))",
    "require('readline').createInterface({ input: process.stdin })"
    ".on('line', console.log).on('close', () => process.exit(0))",
    "(async () => { for await (const chunk of process.stdin) console.log(chunk.length) })()",
    "require('child_process').spawnSync('cat', { stdio: 'inherit' })",
    "for (i = 0; i < 2; i++) total = i; console.log(total, this === module.exports)",
    "'use strict'; total = 1",
    "console.log(require.main === module, exports === module.exports, !module.parent)",
    "setImmediate(() => console.log(4)); Promise.resolve().then(() => console.log(3));"
    "process.nextTick(() => console.log(2)); console.log(1)",
    "process.on('exit', (status) => { console.log('bye', status); process.exitCode = 5 })",
    "process.on('exit', (status) => console.log('bye', status)); null.x",
    "process.once('beforeExit', () => setTimeout(() => console.log('more'), 1))",
    "process.on('uncaughtException', (e) => console.log(e.message));"
    "setTimeout(() => console.log('on'), 20); throw new Error('caught')",
    "process.on('unhandledRejection', console.log); Promise.reject('seen')",
    "Promise.reject(new Error('lost'))",
    "function main() { console.log('never') }",
    "() => console.log('never')",
    "new Promise(() => {})",
    "console.log('first'); return; console.log('never')",
]


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", code) for code in PYTHON_SCRIPTS]
    + [pytest.param("javascript", code, marks=needs_node) for code in NODE_SCRIPTS],
    ids=lambda text: text[:40],
)
async def test_a_script_does_what_it_does_outside(local, tmp_path, language, code):
    is_python = language == "python"
    script, stdin = tmp_path / ("script.py" if is_python else "script.js"), tmp_path / "stdin"
    script.write_text(code)
    stdin.write_bytes(STDIN.encode())
    with stdin.open() as file:
        command = [sys.executable, "-X", "utf8"] if is_python else ["node"]
        outside = subprocess.run([*command, script], stdin=file, capture_output=True)  # noqa: ASYNC221

    limits = Limits(linger_seconds=0)
    result = await local.run(code, language=language, mode="script", stdin=STDIN, limits=limits)

    assert (result.stdout, result.exit_code) == (outside.stdout.decode(), outside.returncode)
    assert ending(result) == ("ok" if outside.returncode == 0 else ("exception", "program"))
    assert (result.value, result.outputs) == (None, [])


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "python",
            "import threading, time\nthreading.Thread(target=time.sleep, args=[60]).start()",
        ),
        pytest.param("typescript", "setTimeout(() => {}, 6e4)", marks=needs_node),
    ],
)
async def test_a_script_that_never_ends_times_out(local, language, code):
    options = {"language": language, "mode": "script", "limits": Limits(wall_seconds=0.3)}
    async with local.session(**options) as session:
        for result in (await local.run(code, **options), await session.run(code)):
            assert ending(result) == ("timeout", "program")


async def test_the_files_that_a_script_leaves_open_are_complete(local):
    code = """
import csv, gzip
plain, rows, packed = open('a', 'w'), csv.writer(open('b', 'w')), gzip.open('c', 'wt')
def main(): plain.write('1'), rows.writerow([2]), packed.write('3')
main()
"""
    files = (await local.run(code, mode="script")).files
    assert (files["a"], files["b"], gzip.decompress(files["c"])) == (b"1", b"2\r\n", b"3")


ECHOES = [
    ("python", "import sys\nprint(sys.stdin.buffer.read().hex(), end='')"),
    ("python", "print(open(0, 'rb').read().hex(), end='')"),
    ("shell", "od -An -v -tx1 | tr -d ' \\n'"),
    pytest.param(
        "typescript",
        "for await (const chunk of process.stdin) process.stdout.write(chunk.toString('hex'));",
        marks=needs_node,
    ),
]


@pytest.mark.parametrize(("language", "code"), ECHOES)
async def test_each_step_has_its_own_stdin(runtime, language, code):
    given = [None, b"\0\xff\r\n", "é", b"", bytearray(b"x" * 200_000)]
    expected = ["", "00ff0d0a", "c3a9", "", "78" * 200_000]
    async with runtime.session(language=language) as session:
        for mode in ("function", "notebook", "script"):
            results = [await session.run(code, stdin=stdin, mode=mode) for stdin in given]
            assert [result.raise_for_error().stdout for result in results] == expected
            assert not any(result.notes or result.files for result in results)


async def test_what_a_step_leaves_unread_is_gone(local):
    async with local.session() as session:
        assert (await session.run("input()", stdin="one\ntwo\n")).value == "one"
        assert "EOFError" in (await session.run("input()")).error.message


async def test_stdin_is_bounded_as_a_message_and_is_not_charged_as_disk(local):
    code, stdin = "import sys, time\ntime.sleep(0.1)\nlen(sys.stdin.read())", "é" * 1_000_000
    fitting = await local.run(code, stdin=stdin, limits=Limits(disk_bytes=100_000))
    refused = await local.run(code, stdin=stdin, limits=Limits(message_bytes=1_500_000))
    assert (fitting.value, ending(refused)) == (1_000_000, ("input-limit", "setup"))


@pytest.mark.parametrize("misuse", [{"mode": "repl"}, {"stdin": 5}, {"on_output": "print"}])
async def test_misuse_names_the_argument(faked, misuse):
    with pytest.raises((TypeError, ValueError), match=next(iter(misuse))):
        await faked.run("1", **misuse)


@pytest.mark.parametrize(
    ("language", "code", "text"),
    [
        ("python", "6 * 7", "42"),
        ("python", "ring = [float('nan'), (1,), {2: {3}}]\nring.append(ring)\nring", None),
        ("python", "'ab' * 2", "'abab'"),
        pytest.param("typescript", "[NaN, new Map()];", "[ NaN, Map(0) {} ]", marks=needs_node),
        pytest.param("typescript", "{ a: 1 }", "{ a: 1 }", marks=needs_node),
    ],
)
async def test_a_notebooks_last_expression_is_only_displayed(local, language, code, text):
    text = text or "[nan, (1,), {2: {3}}, [...]]"
    result = await local.run(code, language=language, mode="notebook", strict=True)
    assert (result.ok, result.value, result.stdout, result.to_text()) == (True, None, "", text)
    assert [(it.data, it.is_result) for it in result.outputs] == [({"text/plain": text}, True)]


@pytest.mark.parametrize(
    "code",
    [
        "7 ** 6000",
        "class Odd:\n    def __repr__(self): 1 / 0\nOdd()",
        "'é' * 100_000",
        "print('x' * 9000)\n'y' * 4000",
        "vast = [0]\nfor _ in range(60): vast = [vast, vast]\nvast",
        "async def main(): pass\nmain()",
    ],
)
async def test_a_notebooks_last_expression_cannot_fail_the_run(local, code):
    result = await local.run(code, mode="notebook", limits=Limits(output_bytes=10_000))
    shown = "".join(output.data["text/plain"] for output in result.outputs)
    assert (result.error, bool(result.notes)) == (None, True)
    assert len((result.stdout + shown).encode()) <= 10_000


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import numpy\nreturn {'a': [float('inf'), numpy.float32('nan'), 1.5]}"),
        pytest.param("typescript", "return { a: [Infinity, NaN, 1.5] }", marks=needs_node),
    ],
)
async def test_only_a_notebook_returns_none_for_what_is_not_finite(local, language, code):
    result = await local.run(code, language=language, mode="notebook")
    assert (result.value, "NaN" in result.notes[0]) == ({"a": [None, None, 1.5]}, True)
    for options in ({}, {"mode": "notebook", "strict": True}):
        refused = await local.run(code, language=language, **options)
        assert ending(refused) == ("invalid-output", "program")


@pytest.mark.parametrize(
    ("language", "code", "names"),
    [
        (
            "python",
            "import os\ndef half(n): return n\ndef main(): return half(main)\n#main()",
            "main",
        ),
        ("python", "def main(): pass\nmain()", None),
        ("python", "def main(): pass\nprint('did something')", None),
        ("python", "def main(): pass\nopen('made', 'w').close()", None),
        ("python", "import atexit\n@atexit.register\ndef main(): pass", None),
        ("shell", "main() { echo hi; }\n# main", "main"),
        ("shell", "function main { :; }\nmain", None),
        pytest.param("typescript", "const n = 1;\nconst go = () => go()", "go", marks=needs_node),
        pytest.param("typescript", "function main() {}", None, marks=needs_node),
        pytest.param(
            "typescript", "let n;\nexport default function f() {}", None, marks=needs_node
        ),
    ],
)
async def test_a_function_that_is_only_declared_is_named(local, language, code, names):
    result = (await local.run(code, language=language)).raise_for_error()
    assert [note.split("`")[1::2] for note in result.notes] == ([[names]] if names else [])
    async with local.session(language=language) as session:  # where it is there for later steps
        assert (await session.run(code)).notes == []
