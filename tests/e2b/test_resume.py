"""Runs and sessions go on after their connection is cut."""

import asyncio
import os

import psutil
import pytest

from remote_runtime import AbortSignal, Limits, Runtime
from remote_runtime.host import attempt
from remote_runtime.providers import ConnectionLostError
from remote_runtime.providers.e2b import E2BProvider
from remote_runtime.providers.e2b.process import E2BProcess
from tests.ownership.hosts import host
from tests.runtime import test_loopback as loopback
from tests.support.cuts import make_a_thousand_calls
from tests.support.endings import ending
from tests.support.leaks import about, eventually, live_descendants, running_commands

pytestmark = pytest.mark.usefixtures("short_pauses")

STREAM = ("worker-exit", "stream")
WAIT = "import time\nprint(end='going')\ntime.sleep(100)"
CUTS = {
    "a reset": lambda standin, proxy: proxy.reset(),
    "the output": lambda standin, proxy: standin.cut("start"),
    "the input": lambda standin, proxy: standin.cut("stream_input"),
    "the input, silently": lambda standin, proxy: standin.break_input(),
    "a black hole": lambda standin, proxy: proxy.black_hole(),
    "a black hole towards the host": lambda standin, proxy: proxy.black_hole("to_host"),
    "a daemon that forgets its processes": lambda standin, proxy: standin.restart_daemon(),
    "a pause": lambda standin, proxy: standin.pause(),
}


async def until(condition):
    assert await asyncio.to_thread(eventually, condition)


def supervisor():
    """It is the oldest of the processes that have the runner's command line."""
    runners = [p for p in live_descendants() if "--resumable" in about(p, "cmdline")]
    return min(runners, key=lambda process: (process.create_time(), process.pid))


@pytest.mark.parametrize("seed", [1, 2])
async def test_nothing_is_lost_or_repeated_behind_random_resets(e2b_proxy, seed):
    e2b_proxy.reset_at_random(seed, 1000, 6_000_000)
    async with Runtime("e2b") as runtime:
        await make_a_thousand_calls(runtime)
        assert runtime.stats().reconnections >= 20
        e2b_proxy.restore()


async def test_files_and_a_forwarded_connection_outlive_random_resets(e2b_proxy):
    data = os.urandom(4_000_000)
    async with Runtime("e2b") as runtime, runtime.session(background=True) as session:
        async with session.forward(await loopback.serve(session)) as address:
            e2b_proxy.reset_at_random(3, 100_000, 4_000_000)
            assert await loopback.echo(address, data) == data + b"bye"
        await session.files.write("large", data)
        assert await session.files.read("large") == data
        assert runtime.stats().reconnections >= 4
        e2b_proxy.restore()


@pytest.mark.parametrize("cut", CUTS)
async def test_a_run_and_an_idle_session_outlive_two_cuts_running(e2b_standin, e2b_proxy, cut):
    calls = []

    def strike(n):
        calls.append(n)
        CUTS[cut](e2b_standin, e2b_proxy)
        return "x" * 300_000

    code = "for n in range(2):\n    print(n)\n    print(len(strike(n)))"
    async with Runtime("e2b", heartbeat_seconds=0.25) as runtime, runtime.session() as idle:
        await idle.run("kept = 5")
        result = (await runtime.run(code, bindings={"strike": strike})).raise_for_error()
        assert (result.stdout.split(), calls) == (["0", "300000", "1", "300000"], [0, 1])
        assert (await idle.run("kept")).value == 5
        assert runtime.stats().reconnections >= 2
        e2b_proxy.reset()
    assert len(e2b_standin.sandboxes) == 1


async def test_a_cut_at_any_point_of_the_start_is_survived(e2b_standin, e2b_proxy):
    """The first bytes on the runner's streams are its set-up and its greeting."""
    for count in range(1, 4):
        e2b_standin.fail("stream_input", times=count)
        e2b_standin.fail("start", skip=1, times=count - 1, after=True)
        async with Runtime("e2b", heartbeat_seconds=0.1) as runtime:
            assert (await runtime.run("1")).raise_for_error().value == 1
    assert len(e2b_standin.sandboxes) == 3


async def test_a_flood_waits_out_a_cut_in_bounded_memory(e2b_proxy):
    lines, going = 60_000, asyncio.Event()
    code = f"for n in range({lines}): print(str(n).rjust(999))"
    async with Runtime("e2b", limits=Limits(output_bytes="100MB")) as runtime:
        await runtime.run("1")
        runner = supervisor()
        before = runner.memory_info().rss
        handle = runtime.start(code, on_log=lambda _: going.set())
        await going.wait()
        e2b_proxy.refuse()

        def is_held_back():
            workers = runner.children(recursive=True)
            return all(about(p, "status") == psutil.STATUS_SLEEPING for p in [runner, *workers])

        await until(is_held_back)
        assert runner.memory_info().rss - before < 30 * 2**20
        assert not handle.done()
        e2b_proxy.restore()
        result = (await handle.result()).raise_for_error()
    assert result.stdout.split() == [str(n) for n in range(lines)]


async def test_limits_hold_during_a_cut_and_a_result_in_time_is_not_called_late(e2b_proxy):
    going, limits = asyncio.Semaphore(0), Limits(wall_seconds=3)
    start = "import os, time\nprint(os.getpid())\n"
    async with Runtime("e2b", runs_per_sandbox=2, limits=Limits(memory_bytes="200MiB")) as runtime:
        quick, endless = (
            runtime.start(start + rest, limits=limits, on_log=lambda _: going.release())
            for rest in ("time.sleep(1)\n'done'", "os.system('sleep 306')")
        )
        await going.acquire()
        await going.acquire()
        await until(lambda: "sleep 306" in running_commands())
        e2b_proxy.refuse()
        await until(lambda: "sleep 306" not in running_commands())
        e2b_proxy.restore()
        assert (await quick.result()).value == "done"
        assert ending(await endless.result()) == ("timeout", "program")


async def test_an_abort_during_a_short_cut_keeps_the_session(e2b_proxy):
    signal = AbortSignal()
    async with Runtime("e2b") as runtime, runtime.session(inputs={"kept": 1}) as session:
        await session.run("kept = 5")
        result = await session.run(
            WAIT, signal=signal, on_log=lambda _: (e2b_proxy.reset(), signal.abort())
        )
        assert (ending(result), result.state_lost) == (("abort", "abort"), False)
        assert (await session.run("kept")).value == 5


async def test_an_abort_does_not_wait_for_a_long_cut(e2b_standin, monkeypatch):
    monkeypatch.setattr(attempt, "CLEANUP_SECONDS", 0.2)
    signal = AbortSignal()

    def cut_and_abort(_):
        e2b_standin.fail("start", 502, times=10**6)
        e2b_standin.cut("start")
        e2b_standin.cut("stream_input")
        signal.abort()

    async with Runtime("e2b", reconnect_seconds=1000) as runtime:
        result = await runtime.run(WAIT, signal=signal, on_log=cut_and_abort)
        assert ending(result) == ("abort", "abort")
        assert not e2b_standin.running, "only destroying the sandbox could stop the program"


async def test_an_abort_during_a_long_cut_spares_the_neighbours(e2b_proxy, monkeypatch, caplog):
    caplog.set_level("INFO", "remote_runtime")
    monkeypatch.setattr(attempt, "CLEANUP_SECONDS", 0.2)
    limits, signal = Limits(memory_bytes="100MiB"), AbortSignal()
    code = "import os\nprint(1)\nos.system('sleep 307')"
    async with Runtime("e2b", limits=limits) as runtime, runtime.session() as neighbour:
        await neighbour.run("kept = 5")
        handle = runtime.start(code, signal=signal)
        await until(lambda: "sleep 307" in running_commands())
        e2b_proxy.refuse()
        await until(lambda: "broke" in caplog.text)
        signal.abort("no longer wanted")
        result = await handle.result()
        assert ending(result) == ("worker-exit", "cleanup")
        assert "the connection is cut" in result.error.message
        assert "no longer wanted" in result.error.message
        e2b_proxy.restore()
        assert (await neighbour.run("kept")).value == 5
        await until(lambda: "sleep 307" not in running_commands())


async def test_connections_that_never_last_for_a_whole_frame_are_given_up(e2b_standin, monkeypatch):
    read = E2BProcess.read

    async def read_only_a_little(process):
        if vars(process).get("is_spent"):
            raise ConnectionLostError("reset")
        data = await read(process)
        process.is_spent = len(data) > 5000
        return data[:5000]

    async with Runtime("e2b", reconnect_seconds=1) as runtime:
        await runtime.run("1")
        with monkeypatch.context() as patch:
            patch.setattr(E2BProcess, "read", read_only_a_little)
            result = await runtime.run("'x' * 500_000")
    assert ending(result) == STREAM
    assert "reconnect_seconds" in result.error.message


async def test_a_slow_link_is_not_a_cut(e2b_standin, monkeypatch):
    """One frame takes many heartbeats to pass, in each direction."""
    read, write = E2BProcess.read, E2BProcess.write

    async def read_slowly(process):
        unread = vars(process).setdefault("slow_bytes", bytearray())
        unread += b"" if unread else await read(process)
        data, unread[:2000] = bytes(unread[:2000]), b""
        await asyncio.sleep(len(data) / 30_000)
        return data

    async def write_slowly(process, data):
        for start in range(0, len(data), 2000):
            await write(process, piece := data[start : start + 2000])
            await asyncio.sleep(len(piece) / 30_000)

    async with Runtime("e2b", heartbeat_seconds=0.5) as runtime:
        await runtime.run("1")
        monkeypatch.setattr(E2BProcess, "read", read_slowly)
        monkeypatch.setattr(E2BProcess, "write", write_slowly)
        result = await runtime.run("text", inputs={"text": "x" * 65_000})
        assert (result.value, runtime.stats().reconnections) == ("x" * 65_000, 0)


async def test_a_large_set_up_and_a_slow_preload_are_not_cuts(e2b_standin, tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(4)")
    env = {"PYTHONPATH": str(tmp_path), "LARGE": "x" * 100_000}
    async with Runtime(
        "e2b", env=env, preload=["slow", "absent"], heartbeat_seconds=0.25
    ) as runtime:
        assert "preloading absent failed" in (await runtime.run("1")).error.message
        assert runtime.stats().reconnections == 0


async def test_a_cut_that_lasts_past_reconnect_seconds_says_so(e2b_standin):
    def cut(_):
        e2b_standin.fail("start", times=10**6)
        e2b_standin.cut("start")

    async with Runtime("e2b", reconnect_seconds=0.5) as runtime, runtime.session() as session:
        result = await session.run(WAIT, on_log=cut)
        assert (ending(result), result.stdout) == (STREAM, "going")
        assert "not restored within 0.5 s (reconnect_seconds)" in result.error.message
        assert (result.error.may_have_run, result.state_lost, result.files_lost) == (True,) * 3
        assert not e2b_standin.running


@pytest.mark.parametrize("blow", ["the daemon restarts", "the supervisor is killed"])
async def test_a_runner_that_is_gone_is_not_waited_for(e2b_standin, blow):
    def strike(_):
        e2b_standin.restart_daemon(kill=True) if "daemon" in blow else supervisor().kill()

    async with Runtime("e2b", reconnect_seconds=1000) as runtime:
        result = await runtime.run(WAIT, on_log=strike)
        assert ending(result) == STREAM
        assert "daemon was restarted" in result.error.message
        assert "reconnect_seconds" not in result.error.message
        assert (await runtime.run("1")).ok


@pytest.mark.parametrize("route", ["start", "stream_input"])
async def test_with_reconnecting_off_a_cut_ends_the_run(e2b_standin, monkeypatch, route):
    monkeypatch.setenv("REMOTE_RUNTIME_RECONNECT_SECONDS", "0")
    async with Runtime("e2b", heartbeat_seconds=0.5) as runtime:
        result = await runtime.run(WAIT, on_log=lambda _: e2b_standin.cut(route))
        assert (ending(result), result.stdout) == (STREAM, "going")
        after = await runtime.run("1")
        assert after.raise_for_error().usage.sandbox_id != result.usage.sandbox_id
        assert runtime.stats().reconnections == 0


async def test_a_borrowed_sandbox_is_left_clean_after_a_cut(e2b_standin):
    own = e2b_standin.add_sandbox()
    async with Runtime(E2BProvider(sandbox_id=own.id)) as runtime:
        bindings = {"cut": e2b_standin.restart_daemon}
        assert (await runtime.run("cut()\n1", bindings=bindings)).value == 1
    assert (e2b_standin.running, live_descendants()) == ([own], [])


async def test_no_program_can_find_the_secret_or_the_socket(e2b_standin):
    search = """
import os
def memory():
    with open('/proc/self/maps') as maps, open('/proc/self/mem', 'rb', 0) as file:
        for span, rights, *_ in map(str.split, maps.read().splitlines()):
            if rights.startswith('rw'):
                start, end = (int(edge, 16) for edge in span.split('-'))
                file.seek(start)
                yield file.read(end - start)
try:
    listed = os.listdir(socket_folder)
except OSError:
    listed = []
[listed, b''.join(memory()), repr(os.environ), open('/proc/self/cmdline').read()]
"""
    async with Runtime("e2b", limits=Limits(output_bytes="500MB")) as runtime:
        await runtime.run("1")
        (sandbox,) = runtime._engine().pool._members
        socket_folder = os.path.join(os.path.dirname(supervisor().cmdline()[-2]), "connection")
        hidden = [sandbox.hello.secret, *os.listdir(socket_folder)]
        result = await runtime.run(search, inputs={"socket_folder": socket_folder})
    listed, memory, *texts = result.raise_for_error().value
    assert (listed, [len(text) for text in hidden]) == ([], [32, 32])
    assert socket_folder.encode() in memory, "the search can find what is there"
    for text in hidden:
        assert text.encode() not in memory
        assert bytes.fromhex(text) not in memory
        assert text not in "".join(texts)


def test_a_killed_host_leaves_nothing_in_a_sandbox_that_no_guardian_watches(
    e2b_standin, monkeypatch
):
    monkeypatch.setenv("REMOTE_RUNTIME_HEARTBEAT_SECONDS", "0.2")
    monkeypatch.setenv("REMOTE_RUNTIME_RECONNECT_SECONDS", "0.5")
    own = e2b_standin.add_sandbox()
    with host("e2b", sandbox_id=own.id):
        folder = os.path.dirname(supervisor().cmdline()[-2])
    assert eventually(lambda: not live_descendants())
    assert (e2b_standin.running, os.path.exists(folder)) == ([own], False)
