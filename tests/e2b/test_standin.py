"""The stand-in has the habits that the provider must cope with, and notices what is left."""

import asyncio
import socket
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import e2b
import psutil
import pytest

from tests.support.e2b_standin import StandIn, can_limit_memory


@pytest.fixture
async def client(e2b_standin):
    return await e2b.AsyncSandbox.connect(e2b_standin.add_sandbox().id)


async def test_the_default_shell_prints_its_profile(client):
    assert (await client.commands.run("echo hi")).stdout == "Welcome from the login profile\nhi\n"


async def test_output_comes_in_small_chunks(client):
    chunks = []
    await client.commands.run(
        "head -c 200000 /dev/zero", shell=["sh", "-c"], on_stdout=chunks.append
    )
    assert sum(map(len, chunks)) == 200_000
    assert max(map(len, chunks)) <= 32 * 2**10


async def test_a_kill_spares_children_and_the_end_event_waits_for_them(client):
    lines = asyncio.Queue()
    handle = await client.commands.run(
        "exec 3<&0; cat <&3 & echo ready; wait",
        shell=["sh", "-c"],
        background=True,
        stdin=True,
        on_stdout=lines.put,
    )
    await lines.get()
    await handle.kill()
    await handle.send_stdin("alive")
    assert await lines.get() == "alive"
    assert handle.exit_code is None
    await handle.close_stdin()
    with pytest.raises(e2b.CommandExitException):
        await handle.wait()


async def test_a_broken_input_stream_shows_no_error_until_it_is_closed(e2b_standin, client):
    echoes = asyncio.Queue()
    handle = await client.commands.run(
        "exec cat", shell=["sh", "-c"], background=True, stdin=True, on_stdout=echoes.put
    )
    stream = client.commands.stream_input(handle.pid)
    await stream.send("before")
    assert await echoes.get() == "before"
    e2b_standin.break_input()
    await stream.send("lost")
    with pytest.raises(Exception, match=r"(?i)connection|request"):
        await stream.close()
    await handle.send_stdin("after")
    assert await echoes.get() == "after"
    await handle.disconnect()


@pytest.mark.parametrize("kill", [False, True])
async def test_a_restarted_daemon_forgets_its_processes(e2b_standin, client, kill):
    handle = await client.commands.run("exec sleep 60", shell=["sh", "-c"], background=True)
    e2b_standin.restart_daemon(kill=kill)
    assert await client.commands.list() == []
    assert not await handle.kill()
    assert len(e2b_standin.sandboxes[0].processes()) == (0 if kill else 1)
    await handle.disconnect()


async def test_only_a_look_up_tells_a_paused_sandbox_from_a_missing_one(e2b_standin, client):
    e2b_standin.pause()
    with pytest.raises(e2b.SandboxNotRunningException):
        await client.commands.list()
    with pytest.raises(e2b.SandboxNotFoundException):
        await client.set_timeout(60)
    assert (await client.get_info()).state == e2b.SandboxState.PAUSED


@pytest.mark.skipif(not can_limit_memory(), reason="needs to make a memory cgroup")
async def test_commands_can_be_given_a_memory_ceiling(e2b_standin):
    e2b_standin.memory_bytes = 32 * 2**20
    machine = e2b_standin.add_sandbox()
    client = await e2b.AsyncSandbox.connect(machine.id)
    membership = await client.commands.run("cat /proc/self/cgroup", shell=["sh", "-c"])
    assert machine.cgroup.path.name in membership.stdout
    with pytest.raises(e2b.CommandExitException) as ended:
        await client.commands.run("b'x' * 2**27", shell=[sys.executable, "-c"])
    assert ended.value.error == "signal: killed"
    await client.kill()
    assert not machine.cgroup.path.exists()


def test_random_resets_fall_where_the_seed_says(e2b_proxy):
    def bytes_until_reset(seed):
        e2b_proxy.reset_at_random(seed, min_bytes=50, max_bytes=150)
        with socket.create_connection(("127.0.0.1", urlsplit(e2b_proxy.url).port)) as connection:
            connection.sendall(b"GET /v2/sandboxes HTTP/1.1\r\n\r\n")
            received = b""
            with suppress(ConnectionResetError):
                while data := connection.recv(1000):
                    received += data
            return len(received)

    first, other, again = map(bytes_until_reset, [1, 2, 1])
    assert first == again != other
    assert e2b_proxy.resets == 3


async def test_closing_reports_and_removes_a_sandbox_that_was_left(e2b_standin):
    standin = StandIn()
    try:
        client = await e2b.AsyncSandbox.create(
            api_key=standin.api_key, api_url=standin.url, sandbox_url=standin.url
        )
        await client.commands.run("sleep 60 >/dev/null 2>&1 &", shell=["sh", "-c"])
        (machine,) = standin.sandboxes
        (orphan,) = machine.processes()
    finally:
        problems = standin.close()
    assert problems == [f"sandbox {client.sandbox_id} was left running"]
    assert not machine.home.exists()
    with pytest.raises(psutil.NoSuchProcess):  # a zombie counts as gone
        orphan.cwd()
