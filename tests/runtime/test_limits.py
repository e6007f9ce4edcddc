"""Each limit on a real program. Every program is bounded, in case its limit does not hold."""

import asyncio
import glob
import os

import pytest

from remote_runtime import AbortSignal, Limits
from tests.support.endings import ending
from tests.support.leaks import eventually, running_commands

pytestmark = pytest.mark.shares_runtimes

MIB = 2**20
SPIN = "import time\nend = time.time() + {}\nwhile time.time() < end: pass\n"
everywhere = pytest.mark.parametrize(
    "provider", ["local", "no-bubblewrap", "unconfined"], indirect=True
)


async def test_the_runtime_works_after_each_violent_ending(runtime):
    for code, limits, expected, words in [
        ("time.sleep(60)", Limits(wall_seconds=0.5), "timeout", "wall time limit of 0.5 s"),
        (SPIN.format(60), Limits(cpu_seconds=0.2), "timeout", "CPU time limit of 0.2 s"),
        (
            "x = b'x' * 2**28\ntime.sleep(60)",
            Limits(memory_bytes=2**26),
            "memory-limit",
            "67108864",
        ),
        ("import ctypes\nctypes.string_at(0)", None, "worker-exit", "SIGSEGV"),
        (
            "os.write(2, b'dying')\nos._exit(0)",
            None,
            "worker-exit",
            "status 0 before it gave a result; stderr: dying",
        ),
    ]:
        result = await runtime.run(f"import os, time\nprint('began')\n{code}", limits=limits)
        assert ending(result) == (expected, "program")
        assert words in result.error.message
        assert result.stdout == "began\n"
        after = await runtime.run("1 + 1")
        assert (after.value, after.usage.sandbox_id) == (2, result.usage.sandbox_id)


@everywhere
async def test_cpu_counts_the_whole_tree(runtime):
    code = f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {SPIN.format(30)!r}])"
    result = await runtime.run(code, limits=Limits(cpu_seconds=0.3))
    assert "cpu_seconds" in result.error.message
    assert result.usage.cpu_seconds > 0.3


async def test_cpu_counts_children_that_are_never_waited_for(local):
    code = """
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(100):
    if os.fork() == 0:
        while time.process_time() < 0.15: pass
        os._exit(0)
    try: os.wait()
    except ChildProcessError: pass
"""
    result = await local.run(code, limits=Limits(cpu_seconds=0.5))
    assert "cpu_seconds" in result.error.message


async def test_waiting_on_the_host_costs_no_cpu(local):
    result = await local.run(
        "await nap(1)", bindings={"nap": asyncio.sleep}, limits=Limits(cpu_seconds=0.5)
    )
    assert result.ok


@everywhere
@pytest.mark.parametrize(
    "code",
    [
        "len(b'x' * (300 * 2**20))",
        "import mmap\nm = mmap.mmap(-1, 300 * 2**20)\nfor i in range(300): m.write(b'x' * 2**20)",
        "import os, time\nos.fork(); os.fork()\nx = b'x' * (60 * 2**20)\ntime.sleep(60)",
        "bytearray(2**50)",
    ],
    ids=["brief", "shared", "tree", "refused"],
)
async def test_memory(runtime, code):
    result = await runtime.run(code, limits=Limits(memory_bytes=150 * MIB))
    assert ending(result) == ("memory-limit", "program")


async def test_pages_shared_by_forks_count_once_and_threads_fit(local):
    code = """
import multiprocessing, threading, time
table = b'x' * (60 * 2**20)
with multiprocessing.get_context('fork').Pool(6) as pool:
    pool.map(time.sleep, [0.2] * 6)
threads = [threading.Thread(target=time.sleep, args=[0.2]) for _ in range(150)]
for thread in threads: thread.start()
for thread in threads: thread.join()
"""
    result = await local.run(code, limits=Limits(memory_bytes=200 * MIB))
    assert 60 * MIB < result.raise_for_error().usage.peak_memory_bytes < 200 * MIB


@everywhere
@pytest.mark.parametrize(("children", "fits"), [(4, True), (5, False)])
async def test_processes(runtime, children, fits):
    code = (
        f"import subprocess\nkept = [subprocess.Popen(['sleep', '60']) for _ in range({children})]"
    )
    result = await runtime.run(code, limits=Limits(processes=5))
    assert result.ok if fits else "limit of 5 processes" in result.error.message


@everywhere
@pytest.mark.parametrize(
    "code",
    [
        "open('one', 'wb').write(bytes(20 * 2**20))",
        "for n in range(20): open(f'f{n}', 'wb').write(bytes(2**20))",
        "for n in range(3000): os.mkdir(f'd{n}')\ntime.sleep(60)",
        "kept = [tempfile.TemporaryFile() for _ in range(20)]\n"
        "for file in kept: file.write(bytes(2**20))\ntime.sleep(60)",
    ],
    ids=["one file", "many files", "many entries", "deleted files"],
)
async def test_disk(runtime, code):
    result = await runtime.run(
        f"import os, tempfile, time\n{code}", limits=Limits(disk_bytes=5 * MIB)
    )
    assert ending(result) == ("worker-exit", "program")
    assert "disk_bytes" in result.error.message


@everywhere
async def test_the_runners_own_files_do_not_count_as_disk(runtime):
    result = await runtime.run("#" * 100_000 + "\n1", limits=Limits(disk_bytes=1))
    assert result.ok


async def test_output_keeps_the_logs_that_fit_and_never_cuts_a_value(runtime):
    limits = Limits(output_bytes=1000)
    flood = await runtime.run("for _ in range(10**6): print('123456789')", limits=limits)
    assert (ending(flood), flood.stdout) == (("output-limit", "program"), "123456789\n" * 100)
    for code in ("'v' * 600", "raise ValueError('e' * 600)", "bytes(2000)"):
        result = await runtime.run(f"print('p' * 499)\n{code}", limits=limits)
        assert (ending(result), result.value) == (("output-limit", "program"), None)
        assert len(result.stdout) == 500
    assert (await runtime.run("print('p' * 999)", limits=limits)).ok


async def test_large_values_make_the_whole_round_trip_under_default_limits(runtime):
    for value in ('é"\n' + "x" * 11_000_000, os.urandom(8_000_000)):
        result = await runtime.run(
            "echo(value)", inputs={"value": value}, bindings={"echo": lambda v: v}
        )
        assert result.ok
        assert (result.value == value) is True


ESCAPES = """
import os, time
ready, tell = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.execvp('sh', ['sh', '-c', 'echo; exec sleep 77']) if os.dup2(tell, 1) else None
    os._exit(0)
os.read(ready, 1)
print('escaped')
"""


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap", "e2b"], indirect=True)
@pytest.mark.parametrize("finish", ["", "os._exit(1)", "time.sleep(60)"])
async def test_a_daemon_is_gone_before_the_result_comes(runtime, finish):
    signal = AbortSignal()
    on_log = (lambda _: signal.abort()) if "sleep" in finish else None
    result = await runtime.run(ESCAPES + finish, signal=signal, on_log=on_log)
    assert result.stdout.startswith("escaped")
    assert not {"sh -c echo; exec sleep 77", "sleep 77"} & set(running_commands())


@everywhere
async def test_an_awkward_folder_is_removed(runtime):
    code = """
import os
os.symlink('/usr', 'link')
for _ in range(1500):
    os.mkdir('deep', 0o700); os.chdir('deep')
os.mkdir('shut', 0)
"""
    result = await runtime.run(code)
    folder = os.path.join(os.environ["TMPDIR"], result.raise_for_error().usage.sandbox_id)
    # On a busy machine the removal can take so long that the result does not wait for it.
    for left in (f"{folder}/run-*/work-*/*", f"{folder}/run-*/program.py"):
        assert await asyncio.to_thread(eventually, lambda left=left: not glob.glob(left))
