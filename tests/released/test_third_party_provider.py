"""A provider that was written for release 0.1.0 goes on working, unchanged."""

import pytest

from fixtures.third_party_provider import ThirdPartyProvider
from remote_runtime import Runtime
from remote_runtime.testing import ProviderConformance
from tests.support.endings import ending


@pytest.fixture
def provider(tmp_path):
    yield ThirdPartyProvider(tmp_path)
    assert list(tmp_path.iterdir()) == []


class TestConformance(ProviderConformance):
    pass


async def test_it_runs_programs_behind_the_runners_walls(runtime):
    result = await runtime.run("tr a-z A-Z <in >out", language="shell", files={"in": b"hello"})
    assert result.raise_for_error().files == {"out": b"HELLO"}
    assert result.usage.provider == "third-party"
    assert {"landlock", "seccomp"} <= set(result.usage.isolation)


async def test_a_session_keeps_its_variables_and_files(runtime):
    async with runtime.session(bindings={"double": lambda n: 2 * n}) as session:
        (await session.run("n = double(20)\nopen('kept', 'w').write('2')")).raise_for_error()
        result = await session.run("n + int(open('kept').read())")
    assert (result.value, result.state_lost) == (42, False)


async def test_a_stream_that_ends_is_a_lost_sandbox_and_is_not_reopened(provider):
    sandboxes = []

    async def end_the_runner():
        sandboxes.extend(provider._sandboxes.values())
        sandboxes[0].children[0]._child.kill()

    async with Runtime(provider) as runtime:
        lost = await runtime.run("await stop()", bindings={"stop": end_the_runner})
        after = await runtime.run("1")
    assert (ending(lost), len(sandboxes[0].children)) == (("worker-exit", "stream"), 1)
    assert (after.value, after.usage.sandbox_id != lost.usage.sandbox_id) == (1, True)
