"""A small run's time while another run of the same runtime moves 64 MiB, over and over."""

import asyncio
import os
from functools import partial

from benchmarks.timing import Job, Times, compare, print_table
from benchmarks.work import value_of
from remote_runtime import Limits, Runtime

_SIZE = 64 * 2**20 - 100  # with its envelope, the most that one message carries


async def _beside(code: str, answer: object, **inputs: object) -> Times:
    async with Runtime("local", limits=Limits(output_bytes=64 * 2**20)) as runtime:

        async def move() -> None:
            while True:
                if await value_of(runtime, code, inputs=inputs) != answer:
                    raise AssertionError("the large run gave a wrong answer")

        moving = asyncio.create_task(move())
        small = Job(partial(value_of, runtime, "1+1"), 2, pause_seconds=0.005)
        times = (await compare({"small": small}, turns=25))["small"]
        if moving.done():
            moving.result()
        moving.cancel()
        await asyncio.wait([moving])
    return times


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
