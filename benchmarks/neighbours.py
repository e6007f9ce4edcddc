"""A small run's time while another run of the same runtime moves 64 MiB, over and over.

Small runs arrive on a fixed schedule, and each is timed from when it was due. So a stall of the
event loop counts against every run that it delays.
"""

import asyncio
import os
import time
from functools import partial

from benchmarks.timing import Job, Times, print_table
from benchmarks.work import value_of
from remote_runtime import Limits, Runtime

_SIZE = 64 * 2**20 - 100  # with its envelope, the most that one message carries
_ARRIVALS, _SECONDS_APART = 400, 0.04


async def _beside(code: str, answer: object, **inputs: object) -> Times:
    async with Runtime("local", limits=Limits(output_bytes=64 * 2**20)) as runtime:
        large = Job(partial(value_of, runtime, code, inputs=inputs), answer)
        small = Job(partial(value_of, runtime, "1+1"), 2)
        await large.milliseconds()

        async def arrive(due: float) -> float:
            await asyncio.sleep(due - time.perf_counter())
            await small.milliseconds()
            return (time.perf_counter() - due) * 1000

        start = time.perf_counter() + _SECONDS_APART
        arrivals = asyncio.gather(*(arrive(start + n * _SECONDS_APART) for n in range(_ARRIVALS)))
        while not arrivals.done():
            await large.milliseconds()
        return Times(await arrivals)


async def report() -> None:
    blob = os.urandom(_SIZE)
    cases = {
        "in": await _beside("len(blob)", _SIZE, blob=blob),
        "in and out": await _beside("blob", blob, blob=blob),
    }
    print_table(
        ["a small run beside 64 MiB", "median / p99, ms", "target", "met"],
        *([way, str(t), "p99 of 50", "yes" if t.p99 <= 50 else "no"] for way, t in cases.items()),
    )


if __name__ == "__main__":
    asyncio.run(report())
