import pytest

from remote_runtime import Limits
from tests.support.endings import ending
from tests.support.leaks import running_commands

pytestmark = pytest.mark.shares_runtimes

SH = {"language": "shell"}


async def test_logs_and_the_commands_own_status(runtime):
    good = await runtime.run("```sh\r\nseq 100000 | head -n 2\r\ncat\r\n```", **SH)
    assert (good.ok, good.exit_code, good.stdout, good.stderr) == (True, 0, "1\n2\n", "")
    bad = await runtime.run("echo oops >&2\nexit 42", **SH)
    assert (ending(bad), bad.exit_code, bad.stderr) == (("exception", "program"), 42, "oops\n")
    killed = await runtime.run("kill 0", **SH)
    assert (ending(killed), killed.exit_code) == (("worker-exit", "program"), -15)


async def test_inputs_are_variables_and_stay_text(local):
    text = "$(echo x); `y` 'z' \"q\"\nż"
    result = await local.run(
        'printf "%s|%s" "$text" "$rows"', inputs={"text": text, "rows": [1, None]}, **SH
    )
    assert result.stdout == f"{text}|[1, null]"


@pytest.mark.parametrize("arguments", [{"inputs": {"x": b"1"}}, {"bindings": {"f": print}}])
async def test_what_a_shell_cannot_take_is_misuse(faked, arguments):
    with pytest.raises(ValueError, match="shell"):
        await faked.run("true", **arguments, **SH)


async def test_every_limit_holds(local):
    for code, name, value in [
        ("sleep 60", "wall_seconds", 0.2),
        ("timeout 30 sh -c 'while :; do :; done'", "cpu_seconds", 0.2),
        ("head -c 300000000 /dev/zero | tail -n 1 >/dev/null", "memory_bytes", 2**26),
        ("seq 10000000", "output_bytes", 1000),
        ("for n in 1 2 3 4; do sleep 60 & done; wait", "processes", 4),
        ("head -c 9000000 /dev/zero >big", "disk_bytes", 2**20),
    ]:
        result = await local.run(code, limits=Limits(**{name: value}), **SH)
        assert name in result.error.message
    assert (await local.run("echo", limits=Limits(processes=1), **SH)).ok


async def test_its_whole_tree_is_ended(runtime):
    result = await runtime.run("(setsid sleep 301 &); nohup sleep 301 & echo launched", **SH)
    assert (result.ok, result.stdout) == (True, "launched\n")
    assert "sleep 301" not in running_commands()


async def test_a_variable_too_large_to_pass_is_over_the_limit(faked):
    result = await faked.run("true", inputs={"big": "x" * 200_000}, **SH)
    assert ending(result) == ("input-limit", "setup")
