"""Work that a program does not wait for is finished, or is named in a note."""

import asyncio

import pytest

from remote_runtime import Limits
from tests.support.endings import ending
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

PATIENT = Limits(linger_seconds=100, wall_seconds=100)
"""Longer than any work here lasts, so to wait wrongly is to finish it, and to lose its note."""
BRIEF = Limits(linger_seconds=0.05)

IMPORTS = """
import asyncio, multiprocessing, os, queue, subprocess, sys, threading, time, traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
def later(): time.sleep(0.05); print("done")
def forever(): time.sleep(60)
def is_lingering():
    frame = sys._current_frames()[threading.main_thread().ident]
    return any(each.name == "linger" for each in traceback.extract_stack(frame))
def when_lingering(action):
    while not is_lingering(): time.sleep(0.001)
    action()
def broken(): when_lingering(lambda: 1 / 0)
async def soon(): await asyncio.sleep(0.05); print("done")
async def soon_broken(): await asyncio.sleep(0.05); 1 / 0
"""


def cases(python, typescript):
    return pytest.mark.parametrize(
        ("language", "code", "expected"),
        [pytest.param("python", IMPORTS + code, it, id=code[:50]) for code, it in python.items()]
        + [
            pytest.param("typescript", code, it, id=code[:50], marks=needs_node)
            for code, it in typescript.items()
        ],
    )


FINISHING = {
    "python": [
        "threading.Thread(target=later).start()",
        "threading.Timer(0.01, lambda: threading.Timer(0.01, later).start()).start()",
        "pool = ThreadPoolExecutor(1)\njobs = [pool.submit(int), pool.submit(later)]",
        "ThreadPoolExecutor().submit(time.sleep, 0.05).add_done_callback(lambda _: later())",
        "pool = ProcessPoolExecutor(1)\njob = pool.submit(later)",
        "multiprocessing.Process(target=later).start()",
        "task = asyncio.create_task(soon())\nawait asyncio.sleep(0)",
        "timer = asyncio.get_running_loop().call_later(0.05, later)\nawait asyncio.sleep(0)",
        "threading.Thread(target=later).start()\nsys.exit()",
        "pool = multiprocessing.Pool(1)\npool.apply(later)",
        "loop = asyncio.new_event_loop()\nasyncio.set_event_loop(loop)\n"
        "task = asyncio.ensure_future(soon(), loop=loop)",
        "child = multiprocessing.Process(target=forever)\nchild.start()\n"
        "threading.Thread(target=when_lingering, args=[child.kill]).start()\nlater()",
        "job = ThreadPoolExecutor().submit(broken)\ntry: job.result(0)\nexcept Exception: later()",
        "jobs = queue.Queue()\nthreading.Thread(target=jobs.get, daemon=True).start()\nlater()",
        "manager = multiprocessing.Manager()\nlater()",
        "async def wary():\n    try: await asyncio.create_task(soon_broken())\n"
        "    except ZeroDivisionError: print('done')\n"
        "task = asyncio.create_task(wary())\nawait asyncio.sleep(0)",
    ],
    "typescript": [
        "setTimeout(() => setTimeout(() => console.log('done'), 10), 10)",
        "require('child_process').exec('echo done', (_, out) => process.stdout.write(out))",
        "require('crypto').pbkdf2('a', 'b', 1e5, 8, 'sha1', () => console.log('done'))",
        "void pause().then(() => console.log('done'))",
        "setTimeout(() => {}, 6e4).unref(); console.log('done')",
    ],
}


async def pause():
    await asyncio.sleep(0.05)


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", code) for code in FINISHING["python"]]
    + [pytest.param("typescript", code, marks=needs_node) for code in FINISHING["typescript"]],
    ids=lambda text: text[:50],
)
@pytest.mark.parametrize("in_session", [False, True], ids=["alone", "session"])
async def test_a_program_with_no_value_lingers(local, language, code, in_session):
    code = IMPORTS * (language == "python") + code
    options = {"language": language, "limits": PATIENT, "bindings": {"pause": pause}}
    async with local.session(**options) as session:
        result = await (session.run(code) if in_session else local.run(code, **options))
    assert (result.error, result.stdout, result.stderr, result.notes) == (None, "done\n", "", [])


ENDLESS = cases(
    {
        "threading.Thread(target=forever, name='slow').start()": "the thread 'slow'",
        "job = ThreadPoolExecutor().submit(forever)": "the executor job forever()",
        "multiprocessing.Process(target=forever, name='kid').start()": "the process 'kid'",
        "task = asyncio.create_task(asyncio.sleep(60))\nawait asyncio.sleep(0)": "the task sleep()",
        "child = subprocess.Popen(['sleep', '60'])": "`sleep 60`",
    },
    {
        "const timer = setTimeout(() => {}, 6e4);": "1 timer",
        "const child = require('child_process').spawn('sleep', ['60']);": "`sleep 60`",
        "void stall();": "1 host call",
        "const { Worker } = require('worker_threads');\n"
        "const thread = new Worker('setTimeout(() => {}, 6e4)', { eval: true });\n"
        "await require('events').once(thread, 'online');\nconst more = 0;": "1 worker thread",
    },
)


@ENDLESS
async def test_what_is_cut_off_is_named(local, language, code, expected):
    options = {"language": language, "bindings": {"stall": asyncio.Event().wait}}
    lingered = await local.run(code, limits=BRIEF, **options)
    with_value = await local.run(f"{code}\n42", limits=PATIENT, **options)
    failed = await local.run(f"{code}\nmissing()", limits=PATIENT, **options)
    assert (lingered.error, with_value.value, failed.error.kind) == (None, 42, "exception")
    for result in (lingered, with_value, failed):
        assert expected in " ".join(result.notes)
        assert expected in result.to_text()


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("threading.Thread(target=forever, daemon=True, name='d').start()", "daemon thread 'd'"),
        ("multiprocessing.Process(target=forever, daemon=True).start()", "daemon process"),
        ("pool = multiprocessing.Pool(1)\njob = pool.apply_async(forever)", "jobs of a"),
        ("held = [soon(), soon()]", "coroutine soon()"),
        ("with ThreadPoolExecutor() as pool: jobs = pool.map(int, 'x')", "int(): ValueError"),
        ("task = asyncio.create_task(soon_broken())\nawait asyncio.wait([task])\npass", "ZeroDiv"),
        ("import os\nif os.fork() == 0: forever()", "a child process"),
        ("import warnings\nwarnings.simplefilter('ignore')\nsoon()\npass", "coroutine soon()"),
    ],
)
async def test_what_python_would_not_wait_for_is_only_named(local, code, name):
    result = await local.run(IMPORTS + code, limits=PATIENT)
    assert (result.error, [name in note for note in result.notes]) == (None, [True])


@cases(
    {
        "threading.Thread(target=broken).start()": "ZeroDivisionError",
        "job = ThreadPoolExecutor().submit(broken)": "ZeroDivisionError",
        "task = asyncio.create_task(soon_broken())\nawait asyncio.sleep(0)": "ZeroDivisionError",
        "asyncio.gather(soon_broken())\nawait asyncio.sleep(0)": "ZeroDivisionError",
        "child = multiprocessing.Process(target=forever)\nchild.start()\n"
        "threading.Thread(target=when_lingering, args=[lambda: os.kill(child.pid, 10)])"
        ".start()": "-10",
    },
    {
        "setTimeout(() => null.x, 50)": "TypeError",
        "void (async () => { await pause(); throw new RangeError('late') })()": "late",
        "setTimeout(() => { process.exitCode = 3 }, 50)": "status 3",
    },
)
async def test_an_error_in_pending_work_fails_the_run(local, language, code, expected):
    result = await local.run(code, language=language, limits=PATIENT, bindings={"pause": pause})
    assert ending(result) == ("exception", "program")
    assert expected in result.error.message


SPIN = "def spin():\n    end = time.time() + 60\n    while time.time() < end: pass\n"


@cases(
    {
        "threading.Thread(target=forever).start()": {"wall_seconds": 2},
        SPIN + "threading.Timer(0.01, spin).start()": {"cpu_seconds": 1},
        "async def hog(): await asyncio.sleep(0.05); forever()\n"
        "task = asyncio.create_task(hog())\nawait asyncio.sleep(0)": {"linger_seconds": 0.5},
    },
    {
        "setInterval(() => {}, 10)": {"wall_seconds": 2},
        "setTimeout(() => { for (const end = Date.now() + 6e4; Date.now() < end; ); }, 200)": {
            "wall_seconds": 2
        },
    },
)
async def test_lingering_never_causes_a_timeout(local, language, code, expected):
    save = {
        "python": "kept = open('kept', 'w'); kept.write('x')\n",
        "typescript": "require('fs').writeFileSync('kept', 'x');\n",
    }
    limits = Limits(**{"linger_seconds": 100, **expected})
    result = await local.run(save[language] + code, language=language, limits=limits)
    assert (result.error, result.exit_code, result.files) == (None, 0, {"kept": b"x"})
    assert len(result.notes) == 1


async def test_only_a_steps_own_work_lingers_in_python(local):
    async with local.session(limits=PATIENT) as session:
        first = await session.run(
            IMPORTS + "pool = ThreadPoolExecutor(2)\npool.submit(forever)\n"
            "threading.Thread(target=forever).start()\n1"
        )
        second = await session.run("job = pool.submit(later)")
    assert (len(first.notes), "paused" in first.notes[0]) == (1, True)
    assert (second.stdout, second.notes, second.state_lost) == ("done\n", [], False)


@needs_node
async def test_only_a_steps_own_work_lingers_in_typescript(local):
    async with local.session(language="typescript", limits=PATIENT) as session:
        first = await session.run("const { port1, port2 } = new MessageChannel(); port1.ref(); 1")
        second = await session.run("setTimeout(() => console.log('done'), 10)")
        third = await session.run("port1.hasRef()")
    assert len(first.notes) == 1
    assert (second.stdout, second.notes, third.value) == ("done\n", [], True)


async def test_a_shell_job_is_named_unless_the_program_has_ended_it(runtime):
    started = "sleep 60 &\nuntil grep -q ^sleep /proc/$!/cmdline; do :; done\n"
    left, ended = [
        await runtime.run(code, language="shell", limits=PATIENT)
        for code in (started, started + "kill $!")
    ]
    assert (left.ok, "`sleep 60`" in left.notes[0], ended.notes) == (True, True, [])
