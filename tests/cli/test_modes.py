"""Modes, stdin, displays and notes."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from remote_runtime import Output, RunResult
from remote_runtime.cli.rich_outputs import named_rich_outputs, text_of
from tests.cli.command import complaint, on_terminal, run, started
from tests.cli.test_terminal import DISARMED, HOSTILE, after_spinner

PNG = b"\x89PNG\r\n\x1a\n"
CHART = f"display({{'text/plain': '<Figure>', 'image/png': {PNG}}}, raw=True)"
THING = "class Thing:\n    def __repr__(self): return 'a thing'\n"
HEX_OF_STDIN = "import sys; print(sys.stdin.buffer.read().hex(), end='')"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_scripts_stdout_is_exactly_its_own():
    Path("in.txt").write_bytes(data := bytes(range(256)) + b"\r\n")
    Path("sol.py").write_text(f"display('aside')\n{HEX_OF_STDIN}\n42")
    finished = run("--mode", "script", "--stdin", "in.txt", "sol.py")
    assert (finished.returncode, finished.stdout) == (0, data.hex().encode())
    assert finished.stderr == b"'aside'\n"


def test_the_commands_stdin_is_passed_on_only_if_asked():
    assert run("-c", HEX_OF_STDIN, "--stdin", "-", input=b"\xff\0").stdout == b"ff00"
    assert run("-c", HEX_OF_STDIN, input=b"\xff\0").stdout == b""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-", "--stdin", "-"], "--stdin: the program and its input cannot both come from stdin"),
        (["/dev/stdin", "--stdin", "-"], "--stdin: the program and its input cannot both"),
        (["-c", "1", "--stdin", "missing"], "--stdin: cannot read 'missing': No such file"),
        (["-c", "1", "--mode", "cell"], "--mode: expected one of function, notebook, script"),
    ],
)
def test_misuse_gets_one_line(arguments, expected):
    assert complaint(run(*arguments)).startswith(expected)


def test_stdin_is_read_no_further_than_its_limit():
    flags = "-c", "len(input())", "--stdin", "-", "--message-bytes", "2000"
    assert run(*flags, input=b"x" * 2000).stdout == b"2000\n"
    with started(*flags) as process:
        process.stdin.write(b"x" * 2001)
        process.stdin.flush()  # and it stays open
        assert process.wait() == 2
        assert b"message_bytes" in process.stderr.read()


def test_displays_come_once_and_in_order_with_the_logs():
    code = f"{THING}print('a', end=''); display([1]); print('b'); {CHART}; Thing()"
    for mode in ("function", "notebook"):
        finished = run("-c", code, "--mode", mode)
        assert finished.stdout == b"a\n[1]\nb\na thing\n"
        assert finished.stderr.decode().splitlines() == [
            "<Figure>",
            "remote-runtime: the program made 1 image; add --out DIR to save its output",
        ]


def test_a_display_arrives_while_the_program_runs():
    with started("-c", "import time; display(7); time.sleep(100)") as process:
        assert process.stdout.readline() == b"7\n"
        process.terminate()
        assert process.wait() == 143


def test_a_frames_labels_go_to_stderr_and_its_value_to_stdout():
    finished = run(
        "-c", "import pandas; pandas.DataFrame({'eur': [40]}).rename_axis(columns='money')"
    )
    assert finished.stdout == b'[{"eur": 40}]\n'
    assert finished.stderr.count(b"money") == 1
    assert b"made 1 rich output; add --out DIR" in finished.stderr


def test_a_refused_value_is_shown_before_the_error():
    finished = run("-c", "{'mean': float('nan')}")
    assert (finished.returncode, finished.stdout) == (1, b"")
    assert finished.stderr.startswith(b"{'mean': nan}\nremote-runtime: invalid-output")


def test_notes_go_to_stderr_and_json_has_everything():
    code = "import threading, time; threading.Thread(target=time.sleep, args=[99]).start()"
    flags = "-c", f"{code}; display(1)", "--linger-seconds", "10ms"
    plain, as_json = run(*flags), run(*flags, "--json")
    result = RunResult.model_validate_json(as_json.stdout)
    [note] = result.notes
    assert [output.data for output in result.outputs] == [{"text/plain": "1"}]
    assert (plain.stdout, plain.stderr.decode()) == (b"1\n", f"remote-runtime: note: {note}\n")


def test_rich_outputs_are_saved_under_free_names():
    forms = [
        {"text/html": "<b>é</b>"},
        {"image/svg+xml": "<svg/>"},
        {"image/jpeg": b"\xff\xd8\xff"},
        {"application/vnd.plotly.v1+json": {"data": [2**70]}},
        {"text/markdown": "# Hi"},
        {"../..": "x", "application/x-sh": "y"},
        {"image/png": PNG, "image/jpeg": b"the same"},
    ]
    code = f"display(*{forms!a}, raw=True); open('Output-1.html', 'w').close()"
    finished = run("-c", code, "--out", "out", stderr=subprocess.STDOUT)
    saved = {name: Path("out", name).read_bytes() for name in os.listdir("out")}
    assert saved == {
        "Output-1.html": b"",
        "output-2.html": "<b>é</b>".encode(),
        "output-3.svg": b"<svg/>",
        "output-4.jpg": b"\xff\xd8\xff",
        "output-5.plotly.json": json.dumps({"data": [2**70]}).replace(" ", "").encode(),
        "output-6.md": b"# Hi",
        "output-7.txt": b"x",
        "output-8.txt": b"y",
        "image-1.png": PNG,
    }
    *_, names, summary = finished.stdout.decode().splitlines()
    assert all(name in names for name in saved if name != "Output-1.html")
    assert summary.endswith("saved 1 file, 1 image and 7 rich outputs in out")


def test_an_empty_display_gives_no_text_and_no_file():
    output = Output(data={"text/plain": ""})
    assert (text_of(output, 100), named_rich_outputs(RunResult(outputs=[output]))) == ("", {})


def test_displays_and_notes_cannot_drive_the_terminal():
    code = f"""
s = {HOSTILE!a}
display({{'text/plain': s}}, {{'text/plain': f'<{{s}}>', 'image/gif': b''}}, raw=True)
display({{s + '+json': object()}}, raw=True, include=[s + '+json'])
class Rich(list):
    __repr__ = _repr_html_ = lambda self: s
Rich([1])
"""
    with on_terminal("-c", code) as terminal:
        assert terminal.finish() == 0
    shown = after_spinner(terminal)
    assert shown.count(DISARMED) >= 3
    assert "note: A displayed \\x1b" in shown
    assert not set(shown) & set("\x1b\x07\x9b\x08\x7f")
