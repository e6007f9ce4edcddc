import asyncio

from remote_runtime import Runtime
from tests import test_programs as programs


async def test_the_ordinary_programs_share_one_pod(cluster):
    async with Runtime("kubernetes") as runtime:
        failures = await programs.failures_among(programs.CASES, runtime)
        assert len(cluster.pods()) == 1
    assert failures == {}


async def test_200_runs_at_once_get_their_own_answers_across_pods(cluster):
    tenants = [f"tenant-{number % 4}" for number in range(200)]
    async with Runtime("kubernetes") as runtime:
        results = await asyncio.gather(
            *(
                runtime.run("n * n", inputs={"n": number}, tenant=tenant)
                for number, tenant in enumerate(tenants)
            )
        )
    assert [result.raise_for_error().value for result in results] == [n * n for n in range(200)]
    places = {(r.usage.sandbox_id, tenant) for r, tenant in zip(results, tenants, strict=True)}
    assert len(places) == len({pod for pod, _ in places}) >= 4
