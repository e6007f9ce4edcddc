"""The one test that reaches the hosted service. It needs E2B_API_KEY, and is billed."""

import os

import pytest

import remote_runtime
from remote_runtime.providers.e2b import E2BProvider

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(
        os.environ.get("REMOTE_RUNTIME_TEST_LIVE_E2B") != "1",
        reason="set REMOTE_RUNTIME_TEST_LIVE_E2B=1 to use the hosted service",
    ),
]


async def test_a_program_calls_the_host_from_the_hosted_service():
    async def double(text: str) -> str:
        return text * 2

    provider = E2BProvider(lifetime_seconds=60)
    before = set(await provider.list())
    async with remote_runtime.Runtime(provider) as runtime:
        # Large enough to take more than one input stream.
        result = await runtime.run(
            "len(await double('x' * 3_000_000))", bindings={"double": double}
        )
        ours = set(await provider.list()) - before
    assert result.value == 6_000_000, result.error
    assert ours
    assert not ours & set(await provider.list())
