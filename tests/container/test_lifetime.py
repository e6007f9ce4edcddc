"""Real engines: a container ends by itself when it is abandoned, and only then."""

import asyncio
import subprocess
import sys

from remote_runtime.providers.registry import provider_named
from tests.container.specs import new_spec
from tests.support.leaks import eventually

# The provider hides its locator, so that nothing but the container itself can clean up.
HOST = """
import sys
from remote_runtime import SyncRuntime
from remote_runtime.providers.registry import provider_named

async def no_locator(spec):
    return None

provider = provider_named(sys.argv[1])
provider.prepare = no_locator
SyncRuntime(provider).run(
    "import time; print('going'); time.sleep(100)", on_log=lambda _: print("going", flush=True)
)
"""


def test_a_container_removes_itself_when_its_host_is_killed(engine):
    command = [sys.executable, "-c", HOST, engine.name]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as host:
        try:
            assert host.stdout.readline() == b"going\n"
            assert len(engine.containers()) == 1
        finally:
            host.kill()
    assert eventually(lambda: not engine.containers())


async def test_only_a_container_with_nothing_spawned_in_it_lapses(engine):
    provider = provider_named(engine.name)
    idle, abandoned = new_spec(setup_seconds=4), new_spec(setup_seconds=4)
    try:
        sandbox = await provider.create(idle)
        process = await sandbox.spawn([sandbox.python, "-c", "print(input())"])
        try:
            await provider.create(abandoned)  # later, so its lapse shows that the first's was due
            while abandoned.name in await provider.list():  # noqa: ASYNC110
                await asyncio.sleep(0.25)
            await process.write(b"alive\n")
            assert (await process.read()).startswith(b"alive")
        finally:
            await process.terminate()
    finally:
        await provider.destroy(idle.name)
        await provider.destroy(abandoned.name)
