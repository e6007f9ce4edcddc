"""The runtime survives how hosts really behave."""

import asyncio
import gc
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import anyio
import pytest

from remote_runtime import Runtime, SyncRuntime
from remote_runtime.ownership import ledger, list_sandboxes
from remote_runtime.testing import FakeProvider, returns
from tests.support.endings import ending
from tests.support.leaks import eventually, live_descendants


@pytest.mark.parametrize("in_session", [False, True])
async def test_a_cancel_scope_waits_for_the_cleanup(in_session):
    async def cancel():
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        async with Runtime() as runtime, runtime.session() as session:
            try:
                await (session if in_session else runtime).run("await f()", bindings={"f": cancel})
            finally:
                assert runtime.running == []
    assert (scope.cancelled_caught, live_descendants()) == (True, [])


def on_a_loop_that_is_then_closed(work):
    with closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(work)


@pytest.mark.parametrize("provider", ["local"], indirect=True)
def test_closed_loops_stay_within_the_maximum_and_leave_nothing(provider):
    runtime = Runtime(provider, max_sandboxes=1)
    for _ in range(3):
        assert on_a_loop_that_is_then_closed(runtime.run("1")).ok
        assert (runtime.stats().sandboxes, len(list_sandboxes())) == (1, 1)
    asyncio.run(runtime.aclose())
    assert (runtime.stats().sandboxes, list_sandboxes(), live_descendants()) == (0, [], [])
    gc.collect()


def test_a_closed_loops_remote_and_fake_sandboxes_are_destroyed(e2b_standin):
    fake = FakeProvider(default=returns())
    for provider in ("e2b", fake):
        runtime = Runtime(provider)
        for _ in range(2):
            assert on_a_loop_that_is_then_closed(runtime.run("1")).ok
        asyncio.run(runtime.aclose())
    assert (len(e2b_standin.sandboxes), e2b_standin.running) == (2, [])
    assert [sandbox.destroyed for sandbox in fake.sandboxes] == [True, True]
    gc.collect()


async def test_a_locked_ledger_ends_the_set_up_in_time_and_says_why(tmp_path):
    async with Runtime(state_dir=tmp_path) as runtime:
        await runtime.run("1")
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite3")) as other:
        other.execute("BEGIN IMMEDIATE")
        async with Runtime(state_dir=tmp_path, setup_seconds=1) as runtime:
            results = await asyncio.gather(*(runtime.run("1", tenant=str(n)) for n in range(8)))
    for result in results:
        assert ending(result) == ("worker-exit", "setup")
        assert "ledger" in result.error.message


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_a_ledger_write_leaves_the_child_working(monkeypatch):
    writing, forking = threading.Event(), threading.Event()
    bring_up_to_date = ledger.Ledger._bring_up_to_date

    def hold_a_write_lock(self, database):
        bring_up_to_date(self, database)
        if not writing.is_set():
            database.execute("BEGIN IMMEDIATE")
            writing.set()
            forking.wait(1)  # which can only time out, if the fork waits for this write
            database.execute("COMMIT")

    monkeypatch.setattr(ledger.Ledger, "_bring_up_to_date", hold_a_write_lock)
    with SyncRuntime(setup_seconds=20) as runtime:
        handle = runtime.start("1")
        writing.wait()
        if (child := os.fork()) == 0:
            try:
                is_ok = runtime.run("1").ok
                runtime.close()
            finally:
                os._exit(0 if is_ok else 1)
        forking.set()
        assert (handle.result().ok, os.waitpid(child, 0)[1]) == (True, 0)


SUSPENDED_HOST = """
import asyncio, os, signal
from remote_runtime import Runtime

async def main():
    async with Runtime(heartbeat_seconds=0.1) as runtime:
        session = runtime.session()
        await session.run("x = 1")
        flood = "import time\\ngoing()\\ntime.sleep(0.2)\\nprint('y' * 2_000_000)"
        going = asyncio.Event()
        loop = asyncio.get_running_loop()
        runtime.start(flood, bindings={"going": lambda: loop.call_soon_threadsafe(going.set)})
        await going.wait()
        await asyncio.sleep(0.05)
        os.kill(os.getpid(), signal.SIGSTOP)
        for _ in range(int(os.environ["TURNS"])):
            await asyncio.sleep(0)
        result = await session.run("2")
        print(result.value, result.state_lost)

asyncio.run(main())
"""


@pytest.mark.parametrize("turns", [0, 3, 8])
def test_after_a_suspension_a_step_that_cannot_have_run_is_run(monkeypatch, turns):
    """What the runner wrote before it gave up is still to be read, and is no sign of life."""
    monkeypatch.setenv("TURNS", str(turns))
    with subprocess.Popen([sys.executable, "-c", SUSPENDED_HOST], stdout=subprocess.PIPE) as host:
        try:
            os.waitpid(host.pid, os.WUNTRACED)
            assert eventually(lambda: len(live_descendants()) == 1)
            host.send_signal(signal.SIGCONT)
            assert host.stdout.read() == b"2 True\n"
        finally:
            host.kill()
