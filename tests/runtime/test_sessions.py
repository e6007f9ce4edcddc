import asyncio
import os
import threading
from contextlib import suppress

import psutil
import pytest

from remote_runtime import AbortSignal, Limits, Namespace, RuntimeClosedError, SyncRuntime
from remote_runtime.testing import fails, hangs, returns
from tests.support.endings import ending
from tests.support.leaks import about, eventually, live_descendants, running_commands
from tests.support.node import TYPESCRIPT, needs_node

TIMEOUT = ("timeout", "program")
BRIEF = Limits(wall_seconds=0.3)
both = pytest.mark.parametrize("language", ["python", TYPESCRIPT])


def session_files():
    return [folder for folder, _, names in os.walk(os.environ["TMPDIR"]) if "kept.txt" in names]


async def parked_worker():
    """A worker with no children is stopped a moment after its result."""

    stopped = []

    def look():
        # What was seen is kept, since a worker is woken once more if it has children to reap.
        stopped[:] = [p for p in live_descendants() if about(p, "status") == psutil.STATUS_STOPPED]
        return stopped

    assert await asyncio.to_thread(eventually, look)
    (worker,) = stopped
    return worker


async def values(session, *programs):
    return [(await session.run(code)).raise_for_error().value for code in programs]


async def test_a_function_taken_out_of_a_mapping_is_gone_from_the_next_run(local):
    tools = {"one": lambda: 1}
    async with local.session(bindings={"tools": tools}) as session:
        assert await values(session, "kept = tools.one\nkept()") == [1]
        del tools["one"]
        assert "no function" in (await session.run("kept()")).error.message


async def test_a_run_cannot_lock_later_ones_out_of_the_folder(local):
    async with local.session() as session:
        locking = "import os\nx = 1\nos.chmod(os.environ['HOME'], 0o555)"
        assert await values(session, locking, "x") == [None, 1]


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap", "unconfined", "e2b"], indirect=True)
async def test_python_keeps_variables_imports_and_files(runtime):
    async with runtime.session(inputs={"start": 1}, files={"seed.txt": b"seed"}) as session:
        assert await values(
            session,
            "import asyncio, math\nn = start\nqueue = asyncio.Queue()\ndef f(): return 1 / n",
            "_ = open('kept.txt', 'w').write(open('seed.txt').read())\n"
            "await queue.put(5)\nreturn 0",
            "start = n = 0\nraise SystemExit",
            "[math.floor(2.5), await queue.get(), open('kept.txt').read(), start]",
        ) == [None, 0, None, [2, 5, "seed", 0]]
        failed = await session.run("f()")
        assert "def f(): return 1 / n" in failed.error.traceback
        assert (failed.state_lost, failed.state_note) == (False, None)
        assert "NameError" in (await runtime.run("n")).error.message


@needs_node
async def test_typescript_keeps_declarations_and_may_declare_them_again(runtime):
    async with runtime.session(language="typescript") as session:
        assert await values(
            session,
            "import { posix } from 'node:path';\nconst a: number = 1;\nlet n = 0;\n"
            "enum E { X = 7 }",
            "class C { v = a }\nfunction bump() { return ++n }\nbump()",
            "n += 10; [posix.sep, new C().v, E.X, bump()]",
            "const a = 2; a",
        ) == [None, 1, ["/", 1, 7, 12], 2]
        assert not (await session.run("const b = 1; null.x; const a = 3")).ok
        assert await values(session, "[a, b]", "const a = 4, b = 5; a + b") == [[2, 1], 9]


async def test_shell_keeps_its_files_and_folder(runtime):
    async with runtime.session(language="shell", inputs={"word": "hi"}) as session:
        await session.run("mkdir sub && cd sub && echo $word >note; exit 3")
        stopped = await session.run("trap '' INT; sleep 302", limits=BRIEF)
        assert (ending(stopped), stopped.state_lost) == (TIMEOUT, False)
        assert "sleep 302" not in running_commands()
        assert (await session.run('cat note; echo "$word ${PWD##*/}"')).stdout == "hi\nhi sub\n"


@both
async def test_an_overwritten_binding_is_back(local, language):
    async def ask():
        return 1

    shop = Namespace({"ask": ask}, error_class="ShopError")
    declare = "const " * (language == "typescript")
    async with local.session(language=language, bindings={"shop": shop}) as session:
        await values(
            session, f"{declare}old = shop.ask; {declare}Old = ShopError", f"{declare}shop = 0"
        )
        assert await values(session, "[await shop.ask(), await old(), Old == ShopError]") == [
            [1, 1, True]
        ]
        assert (await session.run("await extra()", bindings={"extra": ask})).value == 1
        assert not (await session.run("await extra()")).ok


async def test_limits_apply_to_each_run(local):
    burn = (
        "import time\nend = time.process_time() + 0.3\nwhile time.process_time() < end: pass\nf()"
    )
    limits = Limits(cpu_seconds=0.8, calls=1, output_bytes=1000)
    async with local.session(limits=limits, bindings={"f": lambda: "x" * 600}) as session:
        for _ in range(4):
            assert (await session.run(burn)).raise_for_error().usage.cpu_seconds < 0.8
        assert (await session.run("len(b'x' * 2**27)", limits=Limits(memory_bytes="256MiB"))).ok
        assert (await session.run("1", limits=Limits(memory_bytes="64MiB"))).ok


@pytest.mark.parametrize(
    "code",
    [
        "time.sleep(60)",
        "for _ in range(10**10): pass",
        "await asyncio.sleep(60)",
        "asyncio.run(asyncio.sleep(60))",
        "os.system('sleep 60')",
        "try: time.sleep(60)\nexcept BaseException: pass\n'too late'",
        "await forever()",
    ],
)
async def test_a_timeout_interrupts_and_python_state_survives(local, code):
    async with local.session(bindings={"forever": asyncio.Event().wait}) as session:
        await values(session, "import asyncio, os, time\nkept = 1")
        result = await session.run(code, limits=BRIEF)
        assert (ending(result), result.value, result.state_lost) == (TIMEOUT, None, False)
        assert "state was kept" in result.to_text()
        assert await values(session, "await asyncio.sleep(0)\nkept") == [1]


@both
async def test_an_abort_interrupts_and_the_late_reply_reaches_no_later_run(runtime, language):
    signal, answer = AbortSignal(), threading.Event()
    bindings = {
        "slow": lambda: signal.abort() or answer.wait(60),
        "quick": lambda: answer.set() or 2,
    }
    async with runtime.session(language=language, bindings=bindings, inputs={"kept": 1}) as session:
        await values(session, "kept = 5")
        result = await session.run("kept = await slow()", signal=signal)
        assert (ending(result), result.state_lost) == (("abort", "abort"), False)
        assert await values(session, "quick()", "kept") == [2, 5]


@both
async def test_a_message_cut_short_by_an_abort_does_not_spoil_the_session(local, language):
    async with local.session(language=language, inputs={"kept": 1}) as session:
        await values(session, "kept = 5")
        running = asyncio.create_task(session.run("kept = 0", inputs={"blob": bytes(30_000_000)}))
        for _ in range(30):
            await asyncio.sleep(0)
        local.running[0].abort()
        result = await running
        assert (result.error.may_have_run, result.state_lost) == (False, False)
        assert await values(session, "kept") == [5]


@pytest.mark.parametrize(
    ("language", "code", "limits", "kind"),
    [
        ("python", "import ctypes\nfor _ in range(9): sum(range(10**10))", BRIEF, "timeout"),
        ("python", "len(b'x' * 2**29)", Limits(memory_bytes="128MiB"), "memory-limit"),
        (
            "python",
            "open('big', 'wb').write(bytes(2**22))",
            Limits(disk_bytes="1MiB"),
            "worker-exit",
        ),
        ("python", "import os\nos._exit(1)", None, "worker-exit"),
        pytest.param(
            "typescript", "for (let i = 0; i < 1e11; i++);", BRIEF, "timeout", marks=needs_node
        ),
        pytest.param("typescript", "process.exit(1)", None, "exception", marks=needs_node),
    ],
)
async def test_a_kill_says_that_the_state_is_lost(local, language, code, limits, kind):
    async with local.session(language=language, inputs={"n": 1}) as session:
        await values(session, "n = 2")
        result = await session.run(code, limits=limits)
        assert (result.error.kind, result.state_lost) == (kind, True)
        assert "state is lost" in result.to_text(500)
        after = await session.run("n")
        assert (after.value, after.state_lost) == (1, False)


async def test_a_long_session_does_not_fill_its_own_disk(local):
    async with local.session(limits=Limits(disk_bytes=1)) as session:
        assert await values(session, *["1"] * 100) == [1] * 100


async def test_nothing_runs_between_runs(local):
    code = """
import asyncio, subprocess, threading, time
subprocess.Popen('setsid sleep 303 & sleep 303', shell=True)
threading.Thread(target=time.sleep, args=[300]).start()
task = asyncio.create_task(asyncio.sleep(300))
await asyncio.sleep(0)
"""
    async with local.session() as session:
        await values(session, code)
        assert "sleep 303" not in running_commands()
        assert [about(p, "status") for p in live_descendants()].count(psutil.STATUS_STOPPED) == 1
        assert await values(session, "task.cancelled()") == [True]


@needs_node
async def test_timers_end_with_their_run(local):
    async with local.session(language="typescript") as session:
        wait = "await new Promise((r) => setTimeout(r, 30)); ticks"
        assert await values(
            session, "let ticks = 0; setInterval(() => ticks++, 1e1); ticks = 0", "ticks = 0", wait
        ) == [0, 0, 0]


async def test_concurrent_runs_queue_in_order(local):
    async with local.session(inputs={"seen": []}) as session:
        code = "import asyncio\nawait asyncio.sleep(0)\nseen.append(n)\nseen"
        results = await asyncio.gather(*(session.run(code, inputs={"n": n}) for n in range(10)))
    assert results[-1].value == list(range(10))


async def test_an_idle_session_expires_and_says_so(local):
    async with local.session(idle_seconds=0.05) as session:
        await values(session, "x = open('kept.txt', 'w')")
        assert await asyncio.to_thread(eventually, lambda: not session_files())
        result = await session.run("'x' in globals()")
        assert (result.value, result.state_lost) == (False, True)
        assert "expired" in result.to_text()


@pytest.mark.parametrize("wake", [False, True], ids=["killed", "woken"])
async def test_a_worker_that_dies_or_wakes_while_idle_is_reported(local, wake):
    async with local.session() as session:
        await values(session, "x = 1")
        worker = await parked_worker()

        def is_gone():
            # If it is woken before the supervisor has seen it stop, it is simply stopped again.
            with suppress(psutil.NoSuchProcess):
                worker.resume() if wake else worker.kill()
            return not worker.is_running()

        assert await asyncio.to_thread(eventually, is_gone)
        result = await session.run("x")
        assert (result.ok, result.state_lost, result.files_lost) == (False, True, False)
        assert (await session.run("1")).ok


async def test_closing_ends_its_runs_and_removes_its_files(local):
    session, going = local.session(), asyncio.Event()
    await values(session, "_ = open('kept.txt', 'w')")
    code = "import time\nprint(1)\ntime.sleep(60)"
    runs = [asyncio.create_task(session.run(code, on_log=lambda _: going.set())) for _ in range(2)]
    await going.wait()
    assert session_files()
    await session.aclose()
    assert [ending(await run) for run in runs] == [("abort", "disposal")] * 2
    assert not session_files()
    with pytest.raises(RuntimeClosedError):
        await session.run("1")


async def test_closing_an_idle_session_or_its_runtime_frees_it(local):
    async with local.session() as session:
        await values(session, "_ = open('kept.txt', 'w')")
    assert not session_files()
    forgotten = local.session()
    await values(forgotten, "1")
    await local.aclose()
    assert live_descendants() == []
    with pytest.raises(RuntimeClosedError):
        await forgotten.run("1")


async def test_a_lost_sandbox_is_reported_by_the_next_run(fake, faked):
    fake.script(returns(), returns(), returns(), fails("worker-exit", "stream"))
    async with faked.session() as session:
        await session.run("1")
        destroying = fake.hold("destroy")
        fake.sandboxes[0].processes[0].exit()
        await destroying.reached()
        destroying.release()
        results = [await session.run("1") for _ in range(3)]
    assert [result.state_lost for result in results] == [True, False, True]
    assert "sandbox was lost" in results[0].state_note


async def test_a_loss_that_a_cancelled_caller_never_saw_is_reported_next(fake, faked):
    going = asyncio.Event()

    async def stubborn(program):
        program.lose_state()
        await hangs(stdout="going")(program)

    fake.script(stubborn, returns())
    async with faked.session() as session:
        running = asyncio.create_task(session.run("1", on_log=lambda _: going.set()))
        await going.wait()
        queued = asyncio.create_task(session.run("2"))
        running.cancel()
        assert (await queued).state_lost


def test_the_sync_front_has_sessions():
    with SyncRuntime() as runtime:
        with runtime.session() as session:
            session.run("x = 20")
            assert session.run("x + y", inputs={"y": 1}).value == 21
        outliving = runtime.session()
        outliving.run("1")
    outliving.close()


@needs_node
async def test_typescript_redeclarations_reach_earlier_functions(local):
    async with local.session(language="typescript") as session:
        assert await values(
            session,
            "function g() { throw 1 }",
            "function k() { return g() }; var c = 5",
            "function g() { return 2 }; var c = c || 0; [k(), c]",
        ) == [None, None, [2, 5]]
        assert not (await session.run("const x = ;", inputs={"given": 1}, files={"f": b"2"})).ok
        assert await values(session, "given + require('fs').readFileSync('f')") == ["12"]
        with pytest.raises(ValueError, match="memory_bytes on the session"):
            await session.run("1", limits=Limits(memory_bytes="2GiB"))


@pytest.mark.parametrize(
    ("language", "code", "lost"),
    [
        pytest.param(*case, marks=[needs_node] * (case[0] == "typescript"))
        for case in [
            (
                "typescript",
                "for (;;) { await require('timers/promises').setTimeout(20); pay() }",
                False,
            ),
            (
                "typescript",
                "await new Promise((r) => require('child_process').exec('sleep 9', r)); pay()",
                False,
            ),
            (
                "typescript",
                "require('child_process').exec('sleep 9', (e) => { throw e }); await stall()",
                False,
            ),
            (
                "python",
                "import asyncio, time\nawait asyncio.to_thread(lambda: time.sleep(9) or pay())",
                True,
            ),
        ]
    ],
)
async def test_a_stopped_program_does_not_carry_on_in_the_next_run(local, language, code, lost):
    bindings = {"pay": lambda: None, "stall": asyncio.Event().wait, "nap": asyncio.sleep}
    async with local.session(language=language, bindings=bindings) as session:
        stopped = await session.run(code, limits=BRIEF)
        assert (ending(stopped), stopped.state_lost) == (TIMEOUT, lost)
        after = (await session.run("await nap(0.1)")).raise_for_error()
        assert [call.name for call in after.calls] == ["nap"]


async def test_an_import_is_not_cut_off_by_an_interrupt(local):
    signal = AbortSignal()
    module = b"import time\nprint('importing')\ntime.sleep(0.2)\nwhole = True"
    async with local.session(files={"slow.py": module}) as session:
        await session.run("import slow\nslow.time.sleep(60)", signal=signal, on_log=signal.abort)
        assert await values(session, "slow.whole") == [True]
