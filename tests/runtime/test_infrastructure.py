"""Set-up, spawn, stream and cleanup failures, produced by the fake."""

import asyncio
import base64

import pytest

from remote_runtime import Limits, Runtime
from remote_runtime.host import attempt
from remote_runtime.protocol.frames import MAX_LINE_BYTES, FrameType, encode_frame
from remote_runtime.protocol.messages import MessageKind, encode_message
from remote_runtime.providers import ProviderError, SandboxGoneError
from remote_runtime.testing import FakeProvider, fails, hangs, returns
from tests.support.endings import ending

STREAM = ("worker-exit", "stream")
CLEANUP = ("worker-exit", "cleanup")
SETUP_STEPS = [("create", "setup"), ("upload", "setup"), ("spawn", "spawn"), ("handshake", "spawn")]


@pytest.mark.parametrize("error", [ProviderError("no room"), KeyError("no room")])
@pytest.mark.parametrize(("step", "phase"), SETUP_STEPS)
async def test_a_failed_set_up_is_typed_and_is_not_cached(fake, faked, step, phase, error):
    fake.fail(step, error)
    fake.script(returns(1))

    failed = await faked.run("1")

    assert ending(failed) == ("worker-exit", phase)
    assert "no room" in failed.error.message
    assert not failed.error.may_have_run
    assert (await faked.run("1")).value == 1
    await faked.aclose()
    assert await fake.list() == []


@pytest.mark.parametrize(("step", "phase"), SETUP_STEPS)
async def test_set_up_has_its_own_deadline(fake, step, phase):
    fake.hold(step)
    async with Runtime(fake, setup_seconds=0.2) as runtime:
        result = await runtime.run("1")
    assert ending(result) == ("worker-exit", phase)
    assert "setup_seconds" in result.error.message
    assert await fake.list() == []


async def test_runs_share_one_set_up_and_one_upload():
    fake = FakeProvider(default=returns(1))
    async with Runtime(fake) as runtime:
        await asyncio.gather(*(runtime.run("1") for _ in range(5)))
        writes = fake.steps.count("write")
        await runtime.run("1")
        assert fake.steps.count("write") == writes + 1, "a warm run is one round trip"
    assert [fake.steps.count(step) for step in ("create", "upload", "spawn")] == [1, 1, 1]


STREAM_FAULTS = {
    "base64": lambda process: process.emit(b"*** not base64 ***\n"),
    "non-ASCII": lambda process: process.emit("QUJDé\n".encode()),
    "oversized": lambda process: process.emit(b"A" * (MAX_LINE_BYTES + 1)),
    "cut off": lambda process: (process.emit(b"QUJD"), process.exit(0)),
    "status 9; stderr: last words": lambda process: process.exit(9, stderr="last words"),
    "reading from the runner failed: reset": lambda process: process.emit(ProviderError("reset")),
    "expired": lambda process: process.emit(SandboxGoneError("the sandbox expired")),
    "silent": lambda process: process.freeze(),
}


@pytest.mark.parametrize("cause", STREAM_FAULTS)
async def test_a_broken_stream_keeps_logs_and_calls_and_is_never_retried(fake, cause):
    async def script(program):
        await program.call("note")
        program.print("so far")
        STREAM_FAULTS[cause](program.process)
        await asyncio.Event().wait()

    fake.script(script, returns(2))
    async with Runtime(fake, heartbeat_seconds=0.05 if cause == "silent" else 5) as runtime:
        result = await runtime.run("1", bindings={"note": lambda: None})

        assert ending(result) == STREAM
        assert cause in result.error.message
        assert result.error.may_have_run
        assert (result.stdout, [call.outcome for call in result.calls]) == ("so far\n", ["ok"])
        assert len(fake.programs) == 1
        assert fake.sandboxes[0].destroyed
        assert (await runtime.run("2")).usage.sandbox_id != result.usage.sandbox_id


async def test_a_failed_write_may_still_have_landed(fake, faked):
    fake.script(returns(1))
    await faked.run("1")
    fake.fail("write", "broken pipe")
    result = await faked.run("1")
    assert ending(result) == STREAM
    assert "broken pipe" in result.error.message
    assert result.error.may_have_run


async def test_a_runner_that_died_while_idle_is_replaced(fake, faked):
    fake.script(returns(1), returns(2))
    await faked.run("1")
    destroying = fake.hold("destroy")
    fake.sandboxes[0].processes[0].exit(1)
    await destroying.reached()
    assert (await faked.run("2")).value == 2
    destroying.release()


async def test_well_framed_nonsense_is_ignored(fake, faked):
    async def script(program):
        for text in (b"null", b"", b'"text"', b'{"type": "result", "value": 0}'):
            program.process.emit(base64.b64encode(text) + b"\n")
        program.process.emit(encode_frame(200, 1, b"unknown") + encode_frame(FrameType.END, 77))
        program.process.emit(encode_frame(FrameType.HELLO, 0, b"{}"))
        return "real"

    fake.script(script)
    assert (await faked.run("1")).value == "real"


async def test_the_host_keeps_time_itself(fake, faked, monkeypatch):
    monkeypatch.setattr(attempt, "CLEANUP_SECONDS", 1)

    async def script(program):
        program.process.freeze()

    fake.script(script)
    result = await faked.run("1", limits=Limits(wall_seconds=0.05))
    assert ending(result) == ("timeout", "program")
    assert fake.sandboxes[0].destroyed, "nothing else proved its processes gone"


async def test_a_sandbox_that_ignores_its_credit_is_cut_off(fake, faked):
    async def script(program):
        for call_id in range(1, 400):
            body = b'{"name":"wait","member":null,"args":[],"kwargs":{}}'.ljust(60_000)
            message = encode_message(MessageKind.CALL, body, call_id)
            program.process.emit(encode_frame(FrameType.DATA, 1, message))
        await asyncio.Event().wait()

    fake.script(script)
    result = await faked.run(
        "1",
        bindings={"wait": asyncio.Event().wait},
        limits=Limits(parallel_calls=1, message_bytes=100_000),
    )
    assert ending(result) == STREAM
    assert "credit" in result.error.message


async def test_a_failed_cleanup_keeps_the_value_and_retires_the_sandbox(fake, faked):
    fake.script(returns(7, stdout="done"), returns(8))
    fake.fail("kill")
    result = await faked.run("7")
    assert (ending(result), result.value, result.stdout) == (CLEANUP, 7, "done")
    assert (await faked.run("8")).usage.sandbox_id != result.usage.sandbox_id


async def test_a_failed_cleanup_is_not_hidden_by_an_earlier_ending(fake, faked):
    fake.script(fails("exception", message="the first fault"))
    fake.fail("kill")
    result = await faked.run("1")
    assert ending(result) == CLEANUP
    assert "the first fault" in result.error.message
    assert "could not be confirmed stopped" in result.to_text()


async def test_a_sandbox_that_will_not_be_destroyed_is_reported_and_tried_again(
    fake, faked, caplog
):
    fake.script(fails("worker-exit", "stream"))
    fake.fail("terminate")
    fake.fail("destroy", "unreachable")
    result = await faked.run("1")
    assert ending(result) == CLEANUP
    assert "unreachable" in result.error.message
    assert "may still exist" in caplog.text
    await faked.aclose()
    assert await fake.list() == []


async def test_a_retired_sandbox_lets_its_other_runs_finish(fake, faked):
    arrived, go_on = asyncio.Event(), asyncio.Event()

    async def neighbour(program):
        arrived.set()
        await go_on.wait()
        return "undisturbed"

    fake.script(neighbour, fails("worker-exit", "cleanup"))
    running = asyncio.create_task(faked.run("1"))
    await arrived.wait()
    assert ending(await faked.run("2")) == CLEANUP
    go_on.set()
    assert (await running).value == "undisturbed"


async def test_a_sandbox_found_expired_before_a_run_is_replaced():
    fake = FakeProvider(default=returns(1), renew_seconds=0)
    async with Runtime(fake) as runtime:
        first = await runtime.run("1")
        fake.fail("renew", SandboxGoneError("expired"))
        second = await runtime.run("1")
    assert second.ok
    assert second.usage.sandbox_id != first.usage.sandbox_id


async def test_a_full_queue_is_overloaded_and_the_rest_go_in_order(fake):
    fake.script(returns(1), returns(2))
    async with Runtime(fake, max_concurrent_runs=1, max_queued_runs=1) as runtime:
        results = await asyncio.gather(*(runtime.run(code) for code in "abc"))
    assert [ending(result) for result in results] == ["ok", "ok", ("overloaded", "setup")]
    assert [program.code for program in fake.programs] == ["a", "b"]
    assert not results[2].error.may_have_run


async def test_waiting_too_long_is_overloaded(fake):
    fake.script(hangs())
    async with Runtime(fake, max_concurrent_runs=1, queue_seconds=0.01) as runtime:
        first, second = (asyncio.create_task(runtime.run("1")) for _ in range(2))
        assert "queue_seconds" in (await second).error.message
    assert ending(await first) == ("abort", "disposal")


@pytest.mark.parametrize(
    "arguments",
    [
        {"code": "é" * 6, "limits": Limits(code_bytes=11)},
        {"code": "1", "inputs": {"blob": bytes(100)}, "limits": Limits(message_bytes=100)},
    ],
)
async def test_input_over_its_limit_never_reaches_a_sandbox(fake, faked, arguments):
    result = await faked.run(**arguments)
    assert ending(result) == ("input-limit", "setup")
    assert not result.error.may_have_run
    assert fake.steps == []
