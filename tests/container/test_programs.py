from remote_runtime import Runtime
from tests import test_programs as programs


async def test_the_ordinary_programs_share_one_container(engine):
    failures = {}
    async with Runtime(engine.name) as runtime:
        for case in programs.CASES:
            try:
                await programs.test_program(runtime, case)
            except AssertionError as error:
                failures[case["id"]] = str(error)
        assert len(engine.containers()) == 1
    assert failures == {}
