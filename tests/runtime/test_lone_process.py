"""The quick look at a lone process agrees with the full one, though it keeps its files open."""

import os
import subprocess
import sys

import pytest

from runner_source import processes

pytestmark = pytest.mark.skipif(
    not os.path.exists(f"/proc/self/task/{os.getpid()}/children"),
    reason="needs a kernel that lists children",
)

_RUNS_EACH_LINE = "import sys\nfor line in sys.stdin: exec(line); print(flush=True)"


@pytest.fixture
def child():
    command = [sys.executable, "-c", _RUNS_EACH_LINE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        run_in(process, "import os, subprocess, threading")
        yield process


@pytest.fixture
def lone(child):
    lone = processes.LoneProcess(child.pid, adopts=True)
    yield lone
    lone.close()


def run_in(child, line):
    child.stdin.write(f"{line}\n".encode())
    child.stdin.flush()
    assert child.stdout.readline() == b"\n"


def test_each_look_is_up_to_date(child, lone):
    (before,) = lone.look()
    run_in(child, "held = b'x' * 2**25")
    (after,) = lone.look()
    assert after.resident_bytes - before.resident_bytes > 2**24


@pytest.mark.parametrize(
    "line",
    [
        "cat = subprocess.Popen(['cat'], stdin=subprocess.PIPE)",
        "threading.Thread(target=threading.Event().wait, daemon=True).start()",
    ],
)
def test_a_child_or_a_thread_calls_for_the_full_look(child, lone, line):
    assert lone.look() is not None
    run_in(child, line)
    assert lone.look() is None


def test_so_does_a_process_that_has_gone(child, lone):
    child.communicate()
    assert lone.look() is None


def test_closing_it_leaves_no_descriptor(child):
    before = os.listdir("/proc/self/fd")
    lone = processes.LoneProcess(child.pid, adopts=True)
    assert os.listdir("/proc/self/fd") != before
    lone.close()
    assert (os.listdir("/proc/self/fd"), lone.look()) == (before, None)
