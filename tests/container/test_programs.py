from remote_runtime import Runtime
from tests import test_programs as programs


async def test_the_ordinary_programs_share_one_container(engine):
    async with Runtime(engine.name) as runtime:
        failures = await programs.failures_among(programs.CASES, runtime)
        assert len(engine.containers()) == 1
    assert failures == {}
