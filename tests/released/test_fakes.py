"""What scripts see on the fakes and what they can do, as release 0.1.0 has it."""

import asyncio

import pytest

from remote_runtime import AbortSignal, Limits, Runtime
from remote_runtime.providers import ProviderError
from remote_runtime.testing import FakeProvider, HostError, fails, hangs, returns
from tests.support.endings import ending

FIRST = {"inputs": {"first": 1}, "files": {"first.txt": b"1"}}
NOTHING = {"inputs": {}, "files": {}}


@pytest.fixture
def fake():
    return FakeProvider(default=returns(1))


def given(fake):
    """The inputs and files that each program so far was given."""
    return [{"inputs": program.inputs, "files": program.files} for program in fake.programs]


def calling(method, *arguments):
    """A script that calls one method of its program."""

    async def script(program):
        getattr(program, method)(*arguments)

    return script


async def test_a_program_holds_what_its_run_was_given(fake, faked):
    await faked.run(
        "echo hi",
        language="shell",
        inputs={"name": "Ann"},
        files={"data/a.bin": b"\0\1", "b.txt": b""},
        limits=Limits(wall_seconds=7, processes=9),
    )
    (program,) = fake.programs
    assert (program.code, program.language) == ("echo hi", "shell")
    assert program.inputs == {"name": "Ann"}
    assert program.files == {"data/a.bin": b"\0\1", "b.txt": b""}
    assert isinstance(program.limits, Limits)
    assert (program.limits.wall_seconds, program.limits.processes) == (7, 9)
    assert program.limits.memory_bytes == Limits().memory_bytes


async def test_sandboxes_and_processes_record_their_lives(fake, faked):
    result = await faked.run("1", tenant="ann")
    (sandbox,) = fake.sandboxes
    (process,) = sandbox.processes
    assert (result.usage.provider, result.usage.isolation) == ("fake", ("fake",))
    assert (result.usage.sandbox_id, sandbox.id, sandbox.spec.tenant) == ("fake-1", "fake-1", "ann")
    assert (sandbox.folder, list(sandbox.files)) == (f"/{sandbox.spec.name}", ["runner.py"])
    assert fake.programs[0].process is process
    assert (process.argv[0], process.status, sandbox.destroyed) == ("python", None, False)
    assert await fake.list() == [sandbox.spec.name]
    await faked.aclose()
    assert (process.status, sandbox.destroyed, await fake.list()) == (0, True, [])


async def test_scripts_play_in_order_and_then_the_default():
    fake = FakeProvider(returns("a"), default=returns("rest"))
    fake.script(returns("b"))
    async with Runtime(fake) as runtime:
        values = [(await runtime.run("...")).value for _ in range(4)]
    assert values == ["a", "b", "rest", "rest"]


async def test_a_run_with_no_script_left_says_so():
    async with Runtime(FakeProvider()) as runtime:
        result = await runtime.run("...")
    assert ending(result) == ("exception", "program")
    assert "no script left" in result.error.message


async def test_a_script_gives_output_files_and_images(fake, faked):
    async def script(program):
        program.print("a", 1)
        program.print("b", end="", stderr=True)
        program.write_file("out/c.txt", b"c")
        program.show_image(b"\x89PNG\r\n\x1a\n")
        return {"d": b"\0"}

    fake.script(script)
    result = await faked.run("...")
    assert (result.value, result.stdout, result.stderr) == ({"d": b"\0"}, "a 1\n", "b")
    assert (result.files, result.images) == ({"out/c.txt": b"c"}, [b"\x89PNG\r\n\x1a\n"])
    assert result.exit_code == 0


async def test_what_a_script_raises_is_the_error(fake, faked):
    async def script(program):
        raise KeyError("sku")

    fake.script(script)
    result = await faked.run("...")
    assert (ending(result), result.exit_code) == (("exception", "program"), 1)
    assert result.error.message == "KeyError: 'sku'"
    assert result.error.traceback == "KeyError: 'sku'\n"


async def test_a_scripts_value_must_be_one_that_a_program_could_return(fake, faked):
    fake.script(returns(float("nan")), returns("x" * 2000))
    assert ending(await faked.run("...")) == ("invalid-output", "program")
    too_large = await faked.run("...", limits=Limits(output_bytes=1000))
    assert ending(too_large) == ("output-limit", "program")


async def test_a_failed_call_raises_host_error(fake, faked):
    def price(sku):
        raise LookupError(f"no {sku}")

    async def script(program):
        with pytest.raises(HostError) as caught:
            await program.call("shop.price", sku="A")
        return str(caught.value)

    fake.script(script)
    result = await faked.run("...", bindings={"shop": {"price": price}})
    assert "no A" in result.value
    assert [(call.name, call.outcome) for call in result.calls] == [("shop.price", "error")]


async def test_a_sandbox_asks_to_be_renewed_while_a_run_is_live():
    async def script(program):
        hold = fake.hold("renew")
        await hold.reached()
        hold.release()

    fake = FakeProvider(script, renew_seconds=0.01)
    async with Runtime(fake) as runtime:
        assert (await runtime.run("...")).ok


async def test_each_step_of_a_session_sees_only_what_is_new(fake, faked):
    own = {"inputs": {"own": 2}, "files": {"own.txt": b"2"}}
    fake.script(calling("write_file", "made.txt", b"3"))
    async with faked.session(**FIRST) as session:
        await session.run("1", **own)
        await session.run("2")
        await session.run("3", **own)
    both = {"inputs": {"first": 1, "own": 2}, "files": {"first.txt": b"1", "own.txt": b"2"}}
    assert given(fake) == [both, NOTHING, own]
    assert [program.code for program in fake.programs] == ["1", "2", "3"]


async def test_a_steps_own_inputs_and_files_replace_the_first(fake, faked):
    own = {"inputs": {"first": 2}, "files": {"first.txt": b"2"}}
    async with faked.session(**FIRST) as session:
        await session.run("1", **own)
    assert given(fake) == [own]


# Each has a script, the kind that its step ends with, and whether the session's state is lost.
ENDINGS = {
    "returns": (returns(1), None, False),
    "raises": (fails("exception"), "exception", False),
    "invalid-output": (fails("invalid-output"), "invalid-output", False),
    "wall_seconds": (calling("exceed", "wall_seconds"), "timeout", False),
    "cpu_seconds": (calling("exceed", "cpu_seconds"), "timeout", False),
    "output_bytes": (calling("exceed", "output_bytes"), "output-limit", False),
    "memory_bytes": (calling("exceed", "memory_bytes"), "memory-limit", True),
    "processes": (calling("exceed", "processes"), "worker-exit", True),
    "disk_bytes": (calling("exceed", "disk_bytes"), "worker-exit", True),
    "die": (calling("die", 3), "worker-exit", True),
    "lose_state": (calling("lose_state"), None, True),
}


@pytest.mark.parametrize(("script", "kind", "is_lost"), ENDINGS.values(), ids=ENDINGS)
async def test_losing_state_brings_the_first_inputs_and_files_again(
    fake, faked, script, kind, is_lost
):
    fake.script(returns(1), script)
    async with faked.session(**FIRST) as session:
        results = [await session.run("...") for _ in range(4)]
    assert (results[1].error and results[1].error.kind) == kind
    assert results[1].ok or results[1].error.phase == "program"
    assert [result.state_lost for result in results] == [False, is_lost, False, False]
    assert given(fake) == [FIRST, NOTHING, FIRST if is_lost else NOTHING, NOTHING]
    assert len(fake.sandboxes) == 1


async def test_a_session_keeps_its_state_through_a_timeout_and_an_abort(fake, faked):
    fake.script(hangs(), hangs(stdout="going"))
    signal = AbortSignal()
    async with faked.session(**FIRST) as session:
        late = await session.run("...", limits=Limits(wall_seconds=0.01))
        stopped = await session.run("...", signal=signal, on_log=lambda _: signal.abort())
        await session.run("...")
    assert (ending(late), ending(stopped)) == (("timeout", "program"), ("abort", "abort"))
    assert (late.state_lost, stopped.state_lost) == (False, False)
    assert given(fake) == [FIRST, NOTHING, NOTHING]


async def test_a_session_that_expires_starts_afresh_and_says_so(fake, faked):
    async with faked.session(**FIRST, idle_seconds=0.01) as session:
        await session.run("1")
        expiry = fake.hold("kill")
        await expiry.reached()
        expiry.release()
        result = await session.run("2")
    assert (result.ok, result.state_lost, given(fake)) == (True, True, [FIRST, FIRST])


async def test_a_session_whose_runner_exits_starts_afresh_in_a_new_sandbox(fake, faked):
    fake.script(returns(1), fails("worker-exit", "stream"))
    async with faked.session(**FIRST) as session:
        results = [await session.run("...") for _ in range(3)]
    assert [result.state_lost for result in results] == [False, True, False]
    assert [result.usage.sandbox_id for result in results] == ["fake-1", "fake-1", "fake-2"]
    assert given(fake) == [FIRST, NOTHING, FIRST]


@pytest.mark.parametrize("status", [3, -9])
async def test_die_gives_its_status(fake, faked, status):
    fake.script(calling("die", status))
    result = await faked.run("...")
    assert (ending(result), result.exit_code) == (("worker-exit", "program"), status)


async def test_survive_fails_the_cleanup_and_retires_the_sandbox(fake, faked):
    fake.script(calling("survive"))
    assert ending(await faked.run("...")) == ("worker-exit", "cleanup")
    assert (await faked.run("...")).usage.sandbox_id == "fake-2"


# Each has what a script does to its runner, and a part of the message that the run then fails with.
BREAKAGES = {
    "emit-bytes": (lambda process: process.emit(b"not a frame\n"), ""),
    "emit-error": (lambda process: process.emit(ProviderError("the line fell")), "the line fell"),
    "exit": (lambda process: process.exit(7, stderr="last words"), "last words"),
    "freeze": (lambda process: process.freeze(), "silent"),
}


@pytest.mark.parametrize("name", BREAKAGES)
async def test_a_broken_runner_fails_the_run_and_keeps_its_output(fake, name):
    breakage, message = BREAKAGES[name]

    async def script(program):
        program.print("before")
        breakage(program.process)
        await asyncio.Event().wait()

    fake.script(script)
    # Only a frozen runner is noticed by its heartbeats, so only it needs them to be quick.
    async with Runtime(fake, heartbeat_seconds=0.1 if name == "freeze" else 5) as runtime:
        result = await runtime.run("...")
        assert (ending(result), result.error.may_have_run) == (("worker-exit", "stream"), True)
        assert (result.stdout, message in result.error.message) == ("before\n", True)
        assert fake.sandboxes[0].destroyed
        assert fake.programs[0].process.status == (7 if name == "exit" else 0)
        assert (await runtime.run("...")).usage.sandbox_id == "fake-2"
