"""Connections that are reset, go silent or are refused, and sandboxes that are paused."""

import asyncio
import gc
import os
import random
from pathlib import Path

import pytest

from remote_runtime.providers.e2b import E2BProvider, transport
from remote_runtime.providers.e2b.stdin import WINDOW_BYTES
from remote_runtime.providers.seam import ConnectionLostError, SandboxGoneError
from tests.e2b.conftest import read_all, read_line, use_up_launcher

pytestmark = pytest.mark.usefixtures("e2b_proxy")

# It also answers on a named pipe, which shows that it is alive without any stream of its own.
SURVIVOR = """
import os, time
os.mkfifo("answer")
print("ready")
with open("answer", "w") as pipe:
    pipe.write("alive")
time.sleep(60)
"""
ASK = "print(open('answer').read(), end='')"
ECHO = "import os\nwhile data := os.read(0, 65536): os.write(1, data)"


@pytest.fixture
async def survivor(python):
    process = await python(SURVIVOR)
    await read_line(process)
    return process


@pytest.fixture
def pooled(e2b_standin, monkeypatch):
    e2b_standin.keeps_connections = True
    monkeypatch.setattr(transport, "STALL_SECONDS", 0)


async def test_a_reset_loses_the_streams_and_not_the_process(e2b_proxy, sandbox, python, survivor):
    assert sandbox.can_reconnect
    e2b_proxy.reset()
    for operation in (survivor.read, survivor.wait, lambda: survivor.write(b"x")):
        with pytest.raises(ConnectionLostError):
            await operation()
    await survivor.disconnect()
    assert await read_all(await python(ASK)) == b"alive"


async def test_disconnecting_in_a_black_hole_frees_every_waiter(
    e2b_standin, e2b_proxy, python, survivor
):
    await survivor.write(b"x")
    await e2b_standin.until(lambda: e2b_standin.requests.count("stream_input") == 2)
    e2b_proxy.black_hole()
    e2b_standin.requests.clear()
    waiters = [survivor.read(), survivor.wait(), survivor.write(bytes(2 * WINDOW_BYTES))]
    waiting = asyncio.gather(*waiters, return_exceptions=True)
    await asyncio.sleep(0)
    await survivor.disconnect()
    assert [type(error) for error in await waiting] == [ConnectionLostError] * 3
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert e2b_standin.requests == []
    assert await read_all(await python(ASK)) == b"alive"


async def test_a_black_hole_can_be_one_way(e2b_proxy, python):
    process = await python("print(input()); open('answer', 'w').write(input())")
    await read_all(await python("import os; os.mkfifo('answer')"))
    await process.write(b"first\n")
    await read_line(process)
    e2b_proxy.black_hole("to_host")
    await process.write(b"second\n")
    assert await read_all(await python(ASK)) == b"second"
    await process.disconnect()


async def test_silently_broken_input_fails_the_writer_within_a_window(e2b_standin, python):
    process = await python(ECHO)
    await process.write(b"before\n")
    await read_line(process)
    e2b_standin.break_input()
    await process.write(b"lost\n")
    with pytest.raises(ConnectionLostError):
        await process.write(bytes(WINDOW_BYTES + 1))


async def test_a_process_can_be_ended_after_disconnecting(e2b_standin, survivor):
    await survivor.disconnect()
    cut = e2b_standin.fail("signal")
    await survivor.terminate()
    assert cut.hits == 1
    await e2b_standin.until(lambda: e2b_standin.sandboxes[0].commands[-1].ended)


async def test_spawning_works_again_once_connections_are_accepted(e2b_proxy, python, survivor):
    e2b_proxy.refuse()
    with pytest.raises(ConnectionLostError):
        await python(ASK)
    e2b_proxy.restore()
    assert await read_all(await python(ASK)) == b"alive"


async def test_a_spawn_that_was_cut_is_not_repeated(e2b_standin, python):
    e2b_standin.requests.clear()
    e2b_standin.fail("start", after=True)
    with pytest.raises(ConnectionLostError):
        await python("pass")
    assert e2b_standin.requests.count("start") == 1


async def test_a_spawn_that_is_given_up_on_leaves_the_dead_pool_behind(
    e2b_standin, e2b_proxy, pooled, sandbox, python, caplog
):
    # Several idle connections stand in for one of HTTP/2, which would swallow every attempt.
    uploads = e2b_standin.hold("upload", times=8)
    uploading = asyncio.gather(*(sandbox.write_file(str(n), b"") for n in range(8)))
    await e2b_standin.until(lambda: uploads.hits == 8)
    uploads.release()
    await uploading
    e2b_proxy.black_hole()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(python("print(1)"), 0.2)
    assert await read_all(await python("print(2)")) == b"2\n"
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_a_kill_gets_past_a_black_hole(e2b_standin, e2b_proxy, pooled, spec, monkeypatch):
    provider = E2BProvider()
    await provider.create(spec)
    await provider.list()
    monkeypatch.setattr(transport, "REQUEST_SECONDS", 1)
    e2b_proxy.black_hole()
    await provider.destroy(spec.name)
    assert e2b_standin.running == []


async def test_uploads_survive_resets_at_random(e2b_proxy, sandbox):
    e2b_proxy.reset_at_random(seed=1, min_bytes=10_000, max_bytes=150_000)
    for seed in range(10):
        await sandbox.write_file("data", data := random.Random(seed).randbytes(50_000))
        assert await asyncio.to_thread(Path(sandbox.folder, "data").read_bytes) == data
    assert e2b_proxy.resets >= 3
    e2b_proxy.restore()


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("route", ["start", "upload", "list", "kill"])
async def test_set_up_and_removal_survive_a_cut(e2b_standin, spec, route, after):
    cut = e2b_standin.fail(route, times=2, after=after)
    provider = E2BProvider()
    sandbox = await provider.create(spec)
    await sandbox.write_file("data", b"written")
    process = await sandbox.spawn(["cat", "data"])
    assert await read_all(process) == b"written"
    await process.terminate()
    assert await provider.list() == [spec.name]
    await provider.destroy(spec.name)
    assert (cut.hits, e2b_standin.running) == (2, [])


async def test_a_restarted_daemon_can_start_a_process_beside_the_old(e2b_standin, python, survivor):
    e2b_standin.restart_daemon()
    with pytest.raises(ConnectionLostError):
        await survivor.read()
    assert await read_all(await python(ASK)) == b"alive"


@pytest.mark.parametrize("finished", [False, True])
async def test_a_pause_is_a_cut_and_the_next_spawn_resumes(e2b_standin, python, survivor, finished):
    e2b_standin.pause(finished=finished)
    with pytest.raises(ConnectionLostError, match="paused"):
        await survivor.read()
    assert e2b_standin.sandboxes[0].state != "running"
    assert await read_all(await python(ASK)) == b"alive"


async def test_a_pause_during_set_up_is_resumed(e2b_standin, sandbox):
    e2b_standin.pause()
    await sandbox.write_file("data", b"written")
    process = await sandbox.spawn(["cat", "data"])
    assert await read_all(process) == b"written"
    await process.terminate()


async def test_a_sandbox_is_not_called_gone_until_e2b_says_so(e2b_standin, sandbox):
    await use_up_launcher(sandbox)
    e2b_standin.expire()
    e2b_standin.fail("info", 500)
    with pytest.raises(ConnectionLostError):
        await sandbox.spawn(["true"])
    with pytest.raises(SandboxGoneError):
        await sandbox.spawn(["true"])


async def test_a_paused_sandbox_is_listed_and_destroyed_by_name(e2b_standin, sandbox, spec):
    e2b_standin.pause()
    other = E2BProvider()
    assert await other.list() == [spec.name]
    await other.destroy(spec.name)
    assert e2b_standin.sandboxes[0].ending == "killed"


async def test_a_paused_sandbox_that_is_borrowed_is_resumed_and_left_running(e2b_standin, spec):
    machine = e2b_standin.add_sandbox()
    e2b_standin.pause()
    provider = E2BProvider(sandbox_id=machine.id)
    await provider.create(spec)
    e2b_standin.pause()
    await provider.destroy(spec.name)
    assert (machine.ending, machine.state) == (None, "running")
    assert spec.name not in os.listdir("/tmp")
