"""The stand-in has the habits that the provider must cope with, and notices what is left."""

import asyncio

import e2b
import psutil
import pytest

from tests.support.e2b_standin import StandIn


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
