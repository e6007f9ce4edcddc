"""A session's folder and its interpreter have separate lives."""

import asyncio
import os

import pytest

from remote_runtime import Limits
from tests.runtime.test_runner_life import runner_processes
from tests.runtime.test_sessions import BRIEF, parked_worker, session_files, values
from tests.support.leaks import eventually, running_commands
from tests.support.node import needs_node

EDIT = "_ = open('seed.txt', 'a').write(' edited'); _ = open('kept.txt', 'w').write('new'); n = 2"
READ = "[n, open('seed.txt').read(), open('kept.txt').read()]"
FIRST = {"inputs": {"n": 1}, "files": {"seed.txt": b"seed"}}


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap", "unconfined", "e2b"], indirect=True)
async def test_the_folder_outlives_a_crash_a_timeout_and_a_memory_limit(runtime):
    blows = [
        ("import os\nos._exit(1)", None),
        ("for _ in range(9): sum(range(10**10))", BRIEF),
        ("len(b'x' * 2**29)", Limits(memory_bytes="128MiB")),
    ]
    async with runtime.session(**FIRST) as session:
        await values(session, EDIT)
        for code, limits in blows:
            result = await session.run(code, limits=limits)
            assert (result.state_lost, result.files_lost) == (True, False)
            assert "files in the working folder were kept" in result.state_note
            after = await session.run(READ)
            assert after.value == [1, "seed edited", "new"], "only the inputs are sent again"
            assert (after.state_lost, after.files) == (False, {})


@needs_node
async def test_a_new_node_starts_in_the_same_folder(local):
    async with local.session(language="typescript", bindings={"two": lambda: 2}) as session:
        await values(session, "require('fs').writeFileSync('kept.txt', 'new')")
        assert (await session.run("process.exit(1)")).state_lost
        code = "[require('fs').readFileSync('kept.txt', 'utf8'), await two()]"
        assert await values(session, code) == [["new", 2]]


async def test_a_folder_over_its_limit_is_lost_and_the_first_files_come_again(local):
    async with local.session(**FIRST, limits=Limits(disk_bytes="1MiB")) as session:
        await values(session, EDIT)
        result = await session.run("for name in 'abc': open(name, 'wb').write(bytes(2**19))")
        assert (result.state_lost, result.files_lost) == (True, True)
        code = "import os\n[os.listdir(), open('seed.txt').read()]"
        assert await values(session, code) == [[["seed.txt"], "seed"]]


async def test_closing_removes_a_folder_that_has_no_interpreter(local):
    async with local.session(**FIRST) as session:
        await values(session, EDIT)
        await session.run("import os\nos._exit(1)")
        assert session_files()
    assert not session_files()


async def test_a_folder_that_expires_after_its_interpreter_is_reported(local):
    async with local.session(idle_seconds=0.05) as session:
        await session.run("open('kept.txt', 'w')\nimport os\nos._exit(1)")
        assert await asyncio.to_thread(eventually, lambda: not session_files())
        result = await session.run("1")
        assert (result.state_lost, result.files_lost) == (True, True)


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap"], indirect=True)
async def test_a_new_interpreter_follows_no_link_that_the_last_one_left(runtime, tmp_path):
    plant = f"""
import os, shutil
work, home = os.getcwd(), os.environ['HOME']
os.chdir(home)
os.rmdir(work)
os.symlink({str(tmp_path)!r}, work)
shutil.rmtree('.site', ignore_errors=True)
os.symlink({str(tmp_path)!r}, '.site')
os._exit(7)
"""
    async with runtime.session() as session:
        assert (await session.run(plant)).exit_code == 7
        result = await session.run("open('given').read()", files={"given": b"here"})
        assert result.value == "here"
    assert os.listdir(tmp_path) == []


async def test_steps_go_on_while_the_fork_server_is_frozen(local):
    async with local.session() as session:
        await values(session, "import subprocess\nn = 0")
        server = runner_processes()[1]
        server.suspend()
        try:
            steps = ["n += 1", "_ = subprocess.Popen(['sleep', '304'])", "_ = open('a', 'w')", "n"]
            assert (await values(session, *steps))[-1] == 1
            assert "sleep 304" not in running_commands()
        finally:
            server.resume()


async def test_a_thread_is_stopped_soon_after_its_step_and_so_is_what_it_starts(local):
    code = """
import subprocess, threading, time
def work():
    time.sleep(0.003)
    subprocess.run(['sleep', '305'])
threading.Thread(target=work).start()
"""
    async with local.session() as session:
        await values(session, code)
        await parked_worker()
        assert eventually(lambda: "sleep 305" not in running_commands())


async def test_time_used_after_a_result_is_charged_to_the_next_step(local):
    """Each step returns at once, and its thread spins until the worker is stopped."""
    spin = """
import threading, time
def spin():
    while time.process_time() < 30: pass
threading.Thread(target=spin, daemon=True).start()
"""
    async with local.session() as session:
        results = [await session.run(spin)]
        for _ in range(20):
            await parked_worker()
            results.append(await session.run("time.process_time()"))
    charged = sum(result.usage.cpu_seconds for result in results)
    assert charged >= results[-1].value - 0.03, "the kernel reports user and system time in ticks"


async def test_a_step_that_finds_its_interpreter_dead_runs_in_a_new_one(local):
    async with local.session(**FIRST) as session:
        await values(session, EDIT)
        worker = await parked_worker()
        worker.kill()
        worker.wait()
        result = await session.run(READ)
        assert result.value == [1, "seed edited", "new"]
        assert (result.state_lost, result.files_lost) == (True, False)
        assert "died between runs" in result.state_note
        assert not (await session.run("1")).state_lost
