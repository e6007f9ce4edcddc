import json
import os
import signal
import subprocess

import psutil
import pytest

from tests.cli.command import WAITS, started

ANNOUNCES = "def announce():\n    print('ready', flush=True)\n"


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)], ids=["INT", "TERM"]
)
def test_a_signal_aborts_and_nothing_outlives_the_command(number, status, tmp_path):
    (tools := tmp_path / "tools.py").write_text(ANNOUNCES)
    detaches = "import subprocess; subprocess.Popen(['sleep', '100'], start_new_session=True)"
    code = f"{detaches}; announce(); {WAITS}"
    with started("-c", code, "--tools", tools, "--json") as process:
        assert process.stderr.readline() == b"ready\n"
        family = psutil.Process(process.pid).children(recursive=True)
        assert "sleep" in [member.name() for member in family]
        process.send_signal(number)
        process.send_signal(number)
        stdout, stderr = process.communicate()
    assert process.returncode == status
    assert [m for m in family if m.is_running() and m.status() != psutil.STATUS_ZOMBIE] == []
    assert os.listdir(os.environ["TMPDIR"]) == []
    error = json.loads(stdout)["error"]
    assert (error["kind"], error["message"]) == ("abort", f"stopped by {number.name}")
    assert stderr.decode() == f"remote-runtime: stopped by {number.name}\n"


def test_a_signal_removes_the_remote_sandbox(e2b_standin):
    with started("-c", WAITS, "--provider", "e2b") as process:
        assert process.stdout.readline() == b"ready\n"
        assert len(e2b_standin.running) == 1
        process.terminate()
        assert process.wait() == 143
    assert e2b_standin.running == []


@pytest.mark.parametrize("indent", ["", "def stall():\n    "], ids=["loading", "called"])
def test_a_tools_file_that_hangs_does_not_hold_off_a_signal(indent, tmp_path):
    (tools := tmp_path / "tools.py").write_text(indent + WAITS.replace("100", "1000"))
    with started("-c", "stall()", "--tools", tools) as process:
        assert process.stderr.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert b"Traceback" not in process.stderr.read()


def test_a_later_signal_gets_past_a_tool_that_blocks_the_event_loop(tmp_path):
    (tools := tmp_path / "tools.py").write_text(
        f"async def stall(): {WAITS.replace('100', '1000')}"
    )
    with started(
        "-c", "await stall()", "--tools", tools, env=os.environ | {"TMPDIR": tmp_path}
    ) as process:
        assert process.stderr.readline() == b"ready\n"
        while process.returncode is None:
            process.terminate()
            try:
                process.wait(0.5)
            except subprocess.TimeoutExpired:
                continue
    assert process.returncode == 143


def test_a_reader_that_has_stalled_does_not_hold_off_a_signal():
    with started("-c", "'x' * 2**21") as process:
        assert process.stdout.read(2) == b'"x'
        process.terminate()
        assert process.wait() == 143
