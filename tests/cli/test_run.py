import json
import os
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from remote_runtime import Limits, RunResult
from remote_runtime.cli.settings import limits_from, read_only_from
from tests.cli.command import COMMAND, WAITS, command, complaint, run, started


def test_a_program_comes_from_a_file_an_argument_or_stdin(tmp_path):
    code = "import sys; print('out', end=''); print('err', file=sys.stderr); {'é': b'hi'}"
    (file := tmp_path / "a program.py").write_bytes(code.encode())
    for finished in run(file), run("-c", code), run("-", input=code.encode()):
        assert finished.returncode == 0
        assert finished.stdout.decode() == 'out\n{"é": "aGk="}\n'
        assert finished.stderr == b"err\n"


def test_output_arrives_while_the_program_runs():
    with started("-c", WAITS) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert process.wait() == 143


def test_piped_output_is_left_exactly_as_it_was():
    text = "[bold]a[/nothing] :smile:\t\x1b[31m\r\n" + "wide " * 100
    assert run("-c", f"print({text!r}, end='')").stdout == text.encode()


def test_piped_output_is_utf_8_in_any_locale():
    finished = run("-c", r"print('\u20ac')", env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert finished.stdout.decode() == "€\n"


def test_an_exception_exits_1_with_the_programs_traceback():
    finished = run("-c", "print('before')\n1 / 0")
    assert (finished.returncode, finished.stdout) == (1, b"before\n")
    assert finished.stderr.endswith(b"ZeroDivisionError: division by zero\n")
    assert b"remote_runtime" not in finished.stderr


def test_the_programs_own_status_is_not_taken_for_the_commands():
    finished = run("-c", "raise SystemExit(3)", "--json")
    assert (finished.returncode, json.loads(finished.stdout)["exit_code"]) == (1, 3)


def test_a_limit_exits_1_and_its_flag_beats_its_variable(monkeypatch):
    monkeypatch.setenv("REMOTE_RUNTIME_WALL_SECONDS", "90")
    finished = run("-c", WAITS, "--wall-seconds", "200ms")
    assert finished.returncode == 1
    assert finished.stderr.startswith(b"remote-runtime: timeout (program): ")
    assert b"0.2" in finished.stderr


def test_every_limit_has_a_flag():
    manual = command("run", "--help").stdout.decode()
    assert [
        name for name in Limits.model_fields if f"--{name.replace('_', '-')} " not in manual
    ] == []


def test_only_the_limits_given_are_set():
    limits = limits_from({"memory_bytes": "512MiB", "calls": "0", "cpu_seconds": None})
    assert limits.model_dump(exclude_unset=True) == {"memory_bytes": 512 * 2**20, "calls": 0}


def test_too_much_source_exits_2_with_a_result():
    finished = run("-", "--code-bytes", "10", "--json", input="é".encode() * 1000)
    assert (finished.returncode, json.loads(finished.stdout)["error"]["kind"]) == (2, "input-limit")


def test_a_sandbox_that_cannot_be_made_exits_3(e2b_standin):
    e2b_standin.fail("create", 401)
    finished = run("-c", "1", "--provider", "e2b")
    assert (finished.returncode, finished.stdout) == (3, b"")
    assert finished.stderr.startswith(b"remote-runtime: worker-exit (setup): ")


def test_json_is_the_whole_result_and_nothing_else(e2b_standin):
    finished = run("-c", "print('hello'); 6 * 7", "--json", "--provider", "e2b")
    result = RunResult.model_validate_json(finished.stdout)
    assert (finished.returncode, finished.stderr) == (0, b"")
    assert (result.value, result.stdout, result.usage.provider) == (42, "hello\n", "e2b")
    assert e2b_standin.running == []


def test_strict_refuses_what_would_be_converted():
    assert run("-c", "{2, 1}").stdout == b"[1, 2]\n"
    assert b"invalid-output" in run("-c", "{2, 1}", "--strict").stderr


def test_only_the_variables_granted_are_seen(monkeypatch):
    monkeypatch.setenv("PASSED", "on")
    monkeypatch.setenv("KEPT", "back")
    code = "import os; [os.getenv(name) for name in ('PASSED', 'SET', 'EMPTY', 'KEPT')]"
    finished = run("-c", code, "--env", "PASSED", "--env", "SET=a=b", "--env", "EMPTY=")
    assert json.loads(finished.stdout) == ["on", "a=b", "", None]


def test_a_folder_is_read_only_when_granted(tmp_path):
    (tmp_path / "note").write_text("hello")
    code = f"open({str(tmp_path / 'note')!r}).read()"
    assert run("-c", code).returncode == 1
    assert run("-c", code, "--read-only", ".", cwd=tmp_path).stdout == b'"hello"\n'


def test_a_remote_sandboxs_paths_are_not_looked_for_on_the_host(monkeypatch):
    assert read_only_from(["/only/there"], "e2b") == ["/only/there"]
    monkeypatch.setenv("REMOTE_RUNTIME_PROVIDER", "e2b")
    assert read_only_from(["/only/there"], None) == ["/only/there"]


def test_the_network_is_reached_only_when_granted(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; socket.create_connection({listener.getsockname()}).close()"
        assert run("-c", code).returncode == 1
        assert run("-c", code, "--network").returncode == 0
        monkeypatch.setenv("REMOTE_RUNTIME_NETWORK", "true")
        assert run("-c", code, "--no-network").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "give one program"),
        (["a.py", "-c", "1"], "give one program"),
        (["missing.py"], "cannot read missing.py: No such file or directory"),
        (["."], "cannot read .: Is a directory"),
        (["-c", "1", "--memory-bytes", "1,5GiB"], "--memory-bytes: expected a size"),
        (["-c", "1", "--provider", "cloud"], "provider: there is no provider 'cloud'"),
        (["-c", "1", "--env", "NEVER_SET_ANYWHERE"], "--env: NEVER_SET_ANYWHERE is not set"),
        (["-c", "1", "--read-only", "missing"], "--read-only: there is nothing at 'missing'"),
        (["-c", "1", "--json", "--tools", "missing.py"], "cannot read missing.py"),
    ],
)
def test_misuse_exits_2_with_one_line(arguments, expected, tmp_path):
    assert complaint(run(*arguments, cwd=tmp_path)).startswith(expected)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("REMOTE_RUNTIME_CPU_SECONDS", "soon")
    assert complaint(run("-c", "1")).startswith("REMOTE_RUNTIME_CPU_SECONDS: ")


def test_an_unknown_flag_exits_2():
    finished = run("-c", "1", "--wall-second", "1")
    assert (finished.returncode, finished.stdout) == (2, b"")
    assert b"--wall-seconds" in finished.stderr


def test_version():
    assert command("--version").stdout.decode() == f"remote-runtime {version('remote-runtime')}\n"


def test_a_piped_local_run_imports_neither_rich_nor_the_e2b_sdk():
    finished = run("-c", "1", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {
        line.split()[-1].partition(".")[0] for line in finished.stderr.decode().splitlines()
    }
    assert imported & {"typer", "rich", "e2b", "httpx"} == {"typer"}


def test_a_closed_pipe_ends_the_run_quietly():
    code = "import time\nfor _ in range(2000): print('line', flush=True); time.sleep(0.1)"
    with started("-c", code) as process:
        assert process.stdout.readline() == b"line\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_result_that_cannot_be_written_is_not_a_success():
    with open("/dev/full", "wb") as full:
        finished = run("-c", "1", "--json", stdout=full)
    assert finished.returncode == 3
    assert finished.stderr == b"remote-runtime: cannot write to stdout: No space left on device\n"


def test_it_runs_with_stdin_and_stderr_closed():
    closing = ["sh", "-c", 'exec "$@" <&- 2>&-', "sh"]
    finished = subprocess.run([*closing, *COMMAND, "run", "-c", "7"], stdout=subprocess.PIPE)
    assert (finished.returncode, finished.stdout) == (0, b"7\n")
