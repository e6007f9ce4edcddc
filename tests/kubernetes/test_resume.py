"""Runs and sessions go on after `kubectl exec` is killed."""

import random

from remote_runtime import Runtime
from tests.support.cuts import make_a_thousand_calls
from tests.support.endings import ending
from tests.support.leaks import about, live_descendants


def exec_clients():
    """The `kubectl exec` processes that this test's runtime has started."""
    return [p for p in live_descendants() if {"exec", "--stdin"} <= set(about(p, "cmdline"))]


async def test_nothing_is_lost_or_repeated_when_kubectl_is_killed(cluster):
    doomed_calls = {50, 51, *random.Random(1).sample(range(1000), 12)}

    def kill_kubectl(call):
        for client in exec_clients() if call in doomed_calls else ():
            client.kill()

    async with Runtime("kubernetes") as runtime:
        await make_a_thousand_calls(runtime, kill_kubectl)
        assert runtime.stats().reconnections >= len(doomed_calls)
    assert cluster.pods() == []


async def test_a_frozen_kubectl_is_noticed_and_replaced(cluster):
    def freeze():
        (client,) = exec_clients()
        client.suspend()
        return "replied"

    async with Runtime("kubernetes") as runtime:
        result = await runtime.run("freeze()", bindings={"freeze": freeze})
        assert (result.value, runtime.stats().reconnections) == ("replied", 1)


async def test_with_reconnecting_off_a_killed_kubectl_ends_the_run(cluster):
    async with Runtime("kubernetes", reconnect_seconds=0) as runtime:
        result = await runtime.run("kill()", bindings={"kill": lambda: exec_clients()[0].kill()})
    assert (ending(result), cluster.pods()) == (("worker-exit", "stream"), [])
