from remote_runtime import Runtime
from tests.isolation import holders


async def test_hidden_holdings_count_and_ordinary_ones_fit(engine):
    async with Runtime(engine.name) as runtime:
        assert await holders.outcomes(runtime) == holders.EXPECTED
