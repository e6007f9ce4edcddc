"""With `background=True`, a session's work goes on between its steps, under its limits."""

import asyncio

import pytest

from remote_runtime import Limits, Runtime
from remote_runtime.host import bundle
from tests.support.endings import ending
from tests.support.leaks import eventually, running_commands
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

SH = {"language": "shell"}
UNTIL_GO = "until [ -e go ]; do sleep 0.01; done"


async def until_there(session, name):
    """No step is going meanwhile, so only work in the background can make the file."""
    while name not in [entry.name for entry in await session.files.list()]:  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def until_gone(command):
    assert await asyncio.to_thread(eventually, lambda: command not in running_commands())


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("shell", f"({UNTIL_GO}; echo went on; :>done) &"),
        (
            "python",
            "import os, threading, time\ndef work():\n"
            "    while not os.path.exists('go'): time.sleep(0.01)\n"
            "    print('went on'); open('done', 'w')\nthreading.Thread(target=work).start()",
        ),
        (
            "python",
            "import asyncio, os\nasync def work():\n"
            "    while not os.path.exists('go'): await asyncio.sleep(0.01)\n"
            "    print('went on'); open('done', 'w')\n"
            "task = asyncio.create_task(work())\nawait asyncio.sleep(0)",
        ),
        pytest.param(
            "typescript",
            "const fs = require('fs'); const timer = setInterval(() => { if (fs.existsSync('go')) {"
            "console.log('went on'); fs.writeFileSync('done', ''); clearInterval(timer) } }, 10)",
            marks=needs_node,
        ),
    ],
    ids=["job", "thread", "task", "timer"],
)
async def test_work_goes_on_and_its_output_comes_with_the_next_result(runtime, language, code):
    async with runtime.session(language=language, background=True) as session:
        other_loop = "asyncio.run(asyncio.sleep(0))" if "asyncio" in code else ""
        first, second = await session.run(code), await session.run(other_loop)
        await session.files.write("go", b"")
        await until_there(session, "done")
        third = await session.run("print('next')", language="python")
    assert [(it.error, it.notes, it.stdout) for it in (first, second)] == [(None, [], "")] * 2
    assert (third.stdout, list(third.files)) == ("went on\nnext\n", ["done"])


async def test_jobs_end_with_the_session(runtime):
    async with runtime.session(background=True, **SH) as session:
        await session.run("setsid sleep 311 & until grep -q ^sleep /proc/$!/cmdline; do :; done")
        await session.run(
            "import subprocess\nchild = subprocess.Popen(['sleep', '311'])", language="python"
        )
        assert "sleep 311" in running_commands()
    assert "sleep 311" not in running_commands()


async def test_a_job_can_be_ended_and_seen_to_end(local):
    async with local.session(background=True, **SH) as session:
        await session.run("sleep 60 & job=$!")
        assert (await session.run("kill $job; while kill -0 $job; do :; done")).ok


@pytest.mark.parametrize(
    ("language", "start", "hang"),
    [
        ("shell", "sleep 312 &", "sleep 313 & sleep 313"),
        (
            "python",
            "import subprocess as s\njob = s.Popen(['sleep', '312'])",
            "s.Popen(['sleep', '313'], start_new_session=True).wait()",
        ),
    ],
)
async def test_a_timeout_ends_only_what_its_step_started(local, language, start, hang):
    async with local.session(language=language, background=True) as session:
        await session.run(start)
        result = await session.run(hang, limits=Limits(wall_seconds=0.5))
        assert (ending(result), result.state_lost) == (("timeout", "program"), False)
        assert ("sleep 312" in running_commands(), "sleep 313" in running_commands()) == (
            True,
            False,
        )


async def test_a_crash_takes_its_own_languages_jobs_and_says_so(local):
    async with local.session(background=True) as session:
        await session.run("sleep 314 & until grep -q ^sleep /proc/$!/cmdline; do :; done", **SH)
        await session.run("import os, subprocess\njob = subprocess.Popen(['sleep', '315'])")
        crash = await session.run("os._exit(1)")
        assert ("sleep 314" in running_commands(), "sleep 315" in running_commands()) == (
            True,
            False,
        )
    assert "background jobs" in crash.notes[0]


async def test_output_is_kept_within_a_bound_and_fails_no_step(local):
    flood = f"({UNTIL_GO}; seq 2000000; :>done; timeout 60 yes) &"
    async with local.session(background=True, limits=Limits(output_bytes=100_000), **SH) as session:
        await session.run(flood)
        await session.files.write("go", b"")
        await until_there(session, "done")
        results = [await session.run("sleep 0.1"), await session.run("1", language="python")]
    for result in results:
        assert (result.error, 0 < len(result.stdout) <= 100_000) == (None, True)
    assert "bytes of output were dropped" in results[0].notes[0]


@pytest.mark.parametrize(
    ("limit", "value", "job"),
    [
        ("cpu_seconds", 0.5, "timeout 60 sh -c 'while :; do :; done'"),
        ("memory_bytes", "100MiB", "python -c \"import time; x = b'x' * 2**27; time.sleep(60)\""),
        ("processes", 8, "for n in $(seq 12); do sleep 60 & done"),
        ("disk_bytes", "1MiB", "for n in a b c; do head -c 500000 /dev/zero >$n; done"),
    ],
)
async def test_jobs_that_pass_a_limit_between_steps_are_ended(local, limit, value, job):
    async with local.session(background=True, limits=Limits(**{limit: value}), **SH) as session:
        ready = "until grep -q ^sleep /proc/$!/cmdline; do :; done"
        await session.run(f"kept=1; ({UNTIL_GO}; {job}; sleep 60) & sleep 316 & {ready}")
        await session.files.write("go", b"")
        await until_gone("sleep 316")
        for name in "abc" if limit == "disk_bytes" else ():
            await session.files.write(name, b"")
        result = await session.run("echo $kept")
    assert (result.error, result.stdout, result.state_lost) == (None, "1\n", False)
    assert [limit in note for note in result.notes] == [True]


async def test_an_interpreter_that_passes_a_limit_itself_is_ended(local):
    spin = """
import os, threading, time
def spin():
    while not os.path.exists('go'): time.sleep(0.01)
    while time.process_time() < 60: pass
threading.Thread(target=spin).start()
"""
    async with local.session(background=True, limits=Limits(cpu_seconds=0.5)) as session:
        await session.run(spin)
        await session.files.write("go", b"")
        while not (notes := (await session.run("sleep 1", **SH)).notes):
            pass
        result = await session.run("open('go').read()")
    assert ("python interpreter" in notes[0], "cpu_seconds" in notes[0]) == (True, True)
    assert (result.value, result.state_lost, result.files_lost) == ("", True, False)


@needs_node
async def test_an_error_between_steps_is_printed_and_fails_nothing(local):
    code = """
const fs = require('fs');
const timer = setInterval(() => {
  if (!fs.existsSync('go')) return;
  clearInterval(timer);
  setImmediate(() => fs.writeFileSync('done', ''));
  throw new Error('in the background');
}, 10);
"""
    async with local.session(language="typescript", background=True) as session:
        await session.run(code)
        await session.files.write("go", b"")
        await until_there(session, "done")
        result = await session.run("1")
    assert (result.value, "in the background" in result.stderr) == (1, True)


@pytest.mark.parametrize("limit", ["cpu_seconds", "wall_seconds"])
async def test_work_that_keeps_a_step_from_starting_is_still_under_its_limits(limit, monkeypatch):
    impatient = bundle.runner().replace(b"_START_SECONDS = 10", b"_START_SECONDS = 0")
    monkeypatch.setattr(bundle, "runner", lambda: impatient)
    hog = """
import asyncio, os, time
async def hog():
    while not os.path.exists('go'): await asyncio.sleep(0.01)
    open('done', 'w')
    while time.process_time() < 60: pass
task = asyncio.create_task(hog())
await asyncio.sleep(0)
"""
    async with Runtime() as runtime, runtime.session(background=True) as session:
        await session.run(hog)
        await session.files.write("go", b"")
        await until_there(session, "done")
        result = await session.run("1", limits=Limits(**{limit: 0.2}))
        assert (limit in result.error.message, result.state_lost) == (True, True)
        assert (await session.run("open('go').read()")).value == ""
