"""A session reaps what its steps leave, and its program still learns how each child ended."""

import signal

import psutil
import pytest

from remote_runtime import Limits
from tests.support.leaks import about
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

everywhere = pytest.mark.parametrize(
    "provider", ["local", "no-bubblewrap", "unconfined"], indirect=True
)
SPAWN = "(await import('node:child_process'))"
ORPHANS = "sleep 60 >/dev/null 2>&1 & true & (sleep 60 >/dev/null 2>&1 &)"


def zombies_in_sandboxes():
    """The suite adopts orphans, so its own children may be zombies that a real init would reap."""
    found = []
    for top in psutil.Process().children():
        found += [
            p for p in top.children(recursive=True) if about(p, "status") == psutil.STATUS_ZOMBIE
        ]
    return found


@everywhere
@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", f"import os\nos.system({ORPHANS!r})"),
        ("python", "import os\nfor _ in range(5): os.fork() or os._exit(0)"),
        ("python", "import subprocess\nkept = [subprocess.Popen(['sleep', '60']) for _ in 'abc']"),
        ("shell", ORPHANS),
        pytest.param("typescript", f"{SPAWN}.execSync({ORPHANS!r}); 1", marks=needs_node),
        pytest.param("typescript", f"{SPAWN}.spawn('sleep', ['60']); 1", marks=needs_node),
    ],
    ids=["orphans", "forks", "Popen", "shell", "Node's orphans", "Node's children"],
)
async def test_no_step_leaves_a_zombie(runtime, language, code):
    async with runtime.session(language=language) as session:
        for _ in range(3):
            (await session.run(code)).raise_for_error()
            assert zombies_in_sandboxes() == []


@pytest.mark.parametrize(
    ("start", "status"),
    [
        ("p = subprocess.Popen(['sleep', '60'])", "p.poll()"),
        ("p = subprocess.Popen(['sleep', '60'])", "p.wait()"),
        ("p = subprocess.Popen(['sleep', '60'])", "p.terminate() or p.wait(10)"),
        ("p = os.posix_spawnp('sleep', ['sleep', '60'], {})", "-os.waitpid(p, 0)[1]"),
        ("p = os.posix_spawnp('sleep', ['sleep', '60'], {})", "-os.wait()[1]"),
        ("p = await asyncio.create_subprocess_exec('sleep', '60')", "await p.wait()"),
        (
            "p = multiprocessing.get_context('fork').Process(target=time.sleep, args=[60])\n"
            "p.start()",
            "p.join() or p.exitcode",
        ),
    ],
    ids=["poll", "wait", "terminate", "waitpid", "os.wait", "asyncio", "multiprocessing"],
)
async def test_a_later_step_learns_that_its_child_was_killed(local, start, status):
    async with local.session() as session:
        for code in ("import asyncio, multiprocessing, os, subprocess, time", start, "1"):
            (await session.run(code)).raise_for_error()
        assert (await session.run(status)).raise_for_error().value == -signal.SIGKILL


async def test_the_status_of_a_child_that_exited_is_given_once(local):
    async with local.session() as session:
        code = "import os\np = os.fork() or os._exit(7)\n"
        code += "_ = os.waitid(os.P_PID, p, os.WEXITED | os.WNOWAIT)"
        (await session.run(code)).raise_for_error()
        assert (await session.run("os.waitpid(p, 0)[1] >> 8")).value == 7
        assert "ChildProcessError" in (await session.run("os.waitpid(p, 0)")).error.message


@needs_node
async def test_node_learns_that_its_child_was_killed(local):
    async with local.session(language="typescript") as session:
        (await session.run(f"const p = {SPAWN}.spawn('sleep', ['60'])")).raise_for_error()
        assert (await session.run("p.signalCode")).value == "SIGKILL"


@needs_node
async def test_nodes_reaper_is_neither_counted_nor_in_reach_and_passes_its_death_on(local):
    async with local.session(language="typescript") as session:
        assert (await session.run("1", limits=Limits(processes=1))).ok
        assert "EPERM" in (await session.run("process.kill(process.ppid, 0)")).error.message
        assert "SIGABRT" in (await session.run("process.abort()")).error.message
