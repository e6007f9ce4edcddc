import asyncio
import json
import math
import os
import random
from pathlib import Path

import pytest

from remote_runtime.providers.e2b.stdin import WINDOW_BYTES
from remote_runtime.providers.seam import STDERR_TAIL_CHARS, ProviderError, SandboxGoneError
from tests.e2b.conftest import read_all, use_up_launcher

ECHO = "import os\nwhile data := os.read(0, 65536): os.write(1, data)"
DEAF = "import time; print(end='ready'); time.sleep(60)"


async def test_arguments_arrive_as_written_and_host_variables_do_not(python, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "1")
    arguments = ["a b", "$(echo no)", "'", "", "é\n", "*"]
    process = await python(
        "import json, os, sys; print(json.dumps([sys.argv[1:], list(os.environ)]))", *arguments
    )
    received, variables = json.loads(await read_all(process))
    assert received == arguments
    assert not {"HOST_SECRET", "E2B_API_KEY"} & set(variables)


@pytest.mark.parametrize(("ending", "status"), [("_exit(3)", 3), ("kill(os.getpid(), 9)", -9)])
async def test_status_and_stderr_tail(python, ending, status):
    process = await python(f"import os; os.write(2, b'x' * 50_000 + b'end'); os.{ending}")
    assert await process.wait() == status
    assert process.stderr_tail == "x" * (STDERR_TAIL_CHARS - 3) + "end"
    assert await process.read() == b""
    with pytest.raises(ProviderError, match="has ended"):
        await process.write(b"late")


async def test_a_file_is_written_exactly(sandbox):
    data = random.Random(1).randbytes(100_000) + b"\r\n"
    await sandbox.write_file("runner", b"old")
    await sandbox.write_file("runner", data)
    assert await asyncio.to_thread(Path(sandbox.folder, "runner").read_bytes) == data


async def test_writes_keep_their_order_from_one_stream_to_the_next(e2b_standin, python):
    process, choices = await python(ECHO), random.Random(2)
    pieces = [choices.randbytes(choices.choice([1, 50, 40_000])).hex().encode() for _ in range(400)]
    sent = b"".join(pieces)

    async def write():
        for piece in pieces:
            await process.write(piece)

    writing, received = asyncio.create_task(write()), bytearray()
    while len(received) < len(sent):
        received += await process.read()
    await writing
    assert received == sent
    assert e2b_standin.requests.count("stream_input") > 2


async def test_a_writer_waits_for_a_process_that_does_not_read(e2b_standin, python):
    process, written = await python(DEAF), 0

    async def flood():
        nonlocal written
        for _ in range(64):
            await process.write(bytes(2**20))
            written += 2**20

    flooding = asyncio.create_task(flood())
    await process.read()
    await process.terminate()
    with pytest.raises(ProviderError):
        await flooding
    assert written == WINDOW_BYTES


async def test_tiny_writes_count_for_what_they_cost_to_hold(e2b_standin, python, monkeypatch):
    monkeypatch.setattr("remote_runtime.providers.e2b.stdin.WINDOW_BYTES", 6400)
    process, written = await python(DEAF), 0
    held = e2b_standin.hold("stream_input")

    async def drip():
        nonlocal written
        for _ in range(6400):
            await process.write(b"x")
            written += 1

    dripping = asyncio.create_task(drip())
    await e2b_standin.until(lambda: held.hits)
    await process.disconnect()
    with pytest.raises(ProviderError):
        await dripping
    assert written == 100


async def test_a_process_waits_for_a_host_that_does_not_read(python, sandbox):
    os.mkfifo(report := f"{sandbox.folder}/report")
    flooder = await python(
        "import os, select, sys\n"
        "sent = 0\n"
        "while sent < 2**27 and select.select([], [1], [], 1)[1]:\n"
        "    sent += os.write(1, b'x' * 4096)\n"
        "open(sys.argv[1], 'w').write(str(sent))",
        report,
    )
    sent = int(await read_all(await python("import sys; print(open(sys.argv[1]).read())", report)))
    assert sent < 2**26
    assert len(await read_all(flooder)) == sent


async def test_cancelling_a_wait_or_a_read_disturbs_nothing(python):
    process = await python(ECHO)
    for operation in (process.wait, process.read):
        task = asyncio.create_task(operation())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    await process.write(b"still here")
    assert await process.read() == b"still here"


async def test_terminate_first_delivers_what_was_written_and_closes_stdin(
    e2b_standin, python, monkeypatch
):
    monkeypatch.setattr("remote_runtime.providers.e2b.process.GRACE_SECONDS", 60)
    process = await python("import sys; sys.stdout.write(sys.stdin.read()); sys.exit(7)")
    await process.write(b"1234567")
    await process.terminate()
    assert await process.wait() == 7
    assert await read_all(process) == b"1234567"
    assert "signal" not in e2b_standin.requests
    requests = list(e2b_standin.requests)
    await process.terminate()
    assert e2b_standin.requests == requests


async def test_terminate_kills_and_does_not_wait_for_a_child_that_holds_the_pipes(python):
    process = await python("import os, time\nif os.fork(): print(end='ready')\ntime.sleep(300)")
    await process.read()
    reading = asyncio.create_task(process.read())
    await process.terminate()
    assert await process.wait() == -9
    assert await reading == b""


async def test_terminate_is_not_held_up_by_unread_output(python):
    process = await python("import time; print('x' * 2**23); time.sleep(60)")
    await process.read()
    await process.terminate()
    assert await process.wait() == -9


async def test_a_failed_kill_is_reported(e2b_standin, python):
    process = await python(DEAF)
    e2b_standin.fail("signal", 500)
    with pytest.raises(ProviderError, match="could not kill a process"):
        await process.terminate()


async def test_a_cancelled_terminate_still_releases_the_streams(e2b_standin, python):
    process = await python(DEAF)
    assert await process.read() == b"ready"
    held = e2b_standin.hold("stream_input")
    await process.write(b"stuck")
    terminating = asyncio.create_task(process.terminate())
    await e2b_standin.until(lambda: held.hits)
    terminating.cancel()
    with pytest.raises(asyncio.CancelledError):
        await terminating
    assert await process.read() == b""


async def test_a_dropped_stream_is_an_error_and_its_process_can_still_be_ended(e2b_standin, python):
    process = await python(DEAF)
    await process.read()
    e2b_standin.cut("start")
    with pytest.raises(ProviderError, match="could not read") as raised:
        await process.read()
    assert not isinstance(raised.value, SandboxGoneError)
    (machine,) = e2b_standin.sandboxes
    assert machine.processes()
    await process.terminate()
    await e2b_standin.until(lambda: machine.commands[-1].ended)
    assert not machine.processes()


@pytest.mark.parametrize("status", [None, 429, 500])
async def test_nothing_is_sent_after_input_was_lost(e2b_standin, python, status):
    process = await python(ECHO)
    e2b_standin.requests.clear()
    e2b_standin.fail("stream_input", status)
    for _ in range(2):
        with pytest.raises(ProviderError, match="could not write"):
            await process.write(bytes(WINDOW_BYTES + 1))
    assert e2b_standin.requests.count("stream_input") == 1


@pytest.mark.usefixtures("short_pauses")
@pytest.mark.parametrize("status", [None, 401, 429, 500, 502, 507])
async def test_daemon_failures_become_provider_errors(e2b_standin, sandbox, status):
    await use_up_launcher(sandbox)
    e2b_standin.fail("upload", status, times=math.inf)
    e2b_standin.fail("start", status)
    with pytest.raises(ProviderError, match="could not write runner"):
        await sandbox.write_file("runner", b"")
    with pytest.raises(ProviderError, match="could not start a process"):
        await sandbox.spawn(["true"])


async def test_a_missing_program_ends_with_the_reason(sandbox):
    process = await sandbox.spawn(["/no/such/program"])
    assert await process.wait() == 127
    assert "/no/such/program" in process.stderr_tail
    await process.terminate()


async def test_a_slow_link_does_not_make_writes_wait_for_each_other(e2b_standin, python):
    process = await python(ECHO)
    held = e2b_standin.hold("stream_input")
    e2b_standin.delay_seconds = 0.01
    for piece in (b"a", b"b", b"c"):
        await process.write(piece)
    held.release()
    received = b""
    while len(received) < 3:
        received += await process.read()
    assert received == b"abc"
