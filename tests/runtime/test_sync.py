"""`SyncRuntime`, and `Runtime` outside a single event loop."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from remote_runtime import Runtime, RuntimeClosedError, SyncRuntime
from remote_runtime.testing import FakeProvider, hangs, returns
from tests.support.endings import ending


def run_script(source):
    command = [sys.executable, "-c", f"from remote_runtime import *\nimport os\n{source}"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert finished.stderr == ""
    return finished.stdout


def test_it_serves_many_threads(provider):
    with SyncRuntime(provider) as runtime, ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda n: runtime.run("n * 2", inputs={"n": n}), range(24)))
    assert [result.value for result in results] == list(range(0, 48, 2))


@pytest.mark.parametrize("method", ["run", "start"])
def test_an_unknown_argument_is_raised_by_its_name(fake, method):
    with SyncRuntime(fake) as runtime, pytest.raises(TypeError, match="argument 'timeout'"):
        getattr(runtime, method)("1", timeout=5)


async def test_it_works_under_a_running_event_loop():
    async def double(n):
        return n * 2

    heard = []
    with SyncRuntime() as runtime:
        result = runtime.run(
            "print(end='hi')\nawait double(4)",
            bindings={"double": double},
            on_log=lambda entry: heard.append((entry.text, threading.current_thread())),
        )
    assert (result.value, heard) == (8, [("hi", threading.current_thread())])


def test_a_forked_child_gets_its_own_sandbox_and_leaves_its_parents_alone():
    output = run_script("""
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
with SyncRuntime() as runtime:
    before = runtime.run("1").usage.sandbox_id
    if os.fork() == 0:
        print(runtime.run("1").raise_for_error().usage.sandbox_id != before)
        raise SystemExit
    os.wait()
    print(runtime.run("1").raise_for_error().usage.sandbox_id == before)
""")
    assert output == "True\nTrue\n"


def test_a_runtime_that_is_never_closed_is_closed_at_exit_despite_a_hung_function():
    output = run_script("""
import time
signal = AbortSignal()
bindings = {"f": lambda: signal.abort() or time.sleep(300)}
result = SyncRuntime().run("f()", bindings=bindings, signal=signal)
print(result.error.kind)
""")
    assert output == "abort\n"


def test_ctrl_c_ends_the_run_before_it_is_raised():
    fake = FakeProvider(hangs(stdout="going"), returns(1))
    with SyncRuntime(fake) as runtime:
        with pytest.raises(KeyboardInterrupt):
            runtime.run("1", on_log=lambda _: signal.raise_signal(signal.SIGINT))
        assert "kill" in fake.steps
        assert runtime.run("1").value == 1


def test_closing_from_another_thread_ends_the_run():
    runtime, going = SyncRuntime(FakeProvider(hangs(stdout="going"))), threading.Event()
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(runtime.run, "1", on_log=lambda _: going.set())
        going.wait()
        runtime.close()
    assert ending(running.result()) == ("abort", "disposal")
    runtime.close()
    with pytest.raises(RuntimeClosedError):
        runtime.run("1")


def test_a_callback_that_exits_does_not_take_the_runtime_down():
    async def on_log(_):
        sys.exit(1)

    with SyncRuntime(FakeProvider(returns(1, stdout="x"), returns(2))) as runtime:
        assert [runtime.run("1", on_log=on_log).value for _ in range(2)] == [1, 2]


def test_misuse_is_raised_to_the_caller():
    with SyncRuntime(FakeProvider()) as runtime, pytest.raises(ValueError, match="reserved"):
        runtime.run("1", bindings={"class": print})


def test_nesting_works_from_a_plain_function_and_is_refused_where_it_would_deadlock():
    with SyncRuntime() as runtime:

        def plain():
            return runtime.run("1").value

        async def blocking():
            return plain()

        result = runtime.run(
            "print(plain())\nawait blocking()", bindings=locals_of(plain, blocking)
        )
    assert result.stdout == "1\n"
    assert "cannot wait on the SyncRuntime" in result.error.message


def locals_of(*functions):
    return {function.__name__: function for function in functions}


def test_one_runtime_serves_successive_event_loops():
    runtime = Runtime()
    values = [asyncio.run(runtime.run("f()", bindings={"f": lambda: 1})).value for _ in range(2)]
    asyncio.run(runtime.aclose())
    assert values == [1, 1]


def test_an_event_loop_that_ends_under_a_run_leaves_nothing():
    async def abandon():
        going = asyncio.Event()
        code = "import time\nprint('going')\ntime.sleep(100)"
        task = asyncio.create_task(Runtime().run(code, on_log=lambda _: going.set()))
        await going.wait()
        return task

    assert asyncio.run(abandon()).cancelled()
