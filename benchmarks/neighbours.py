"""A small run's time while another run of the same runtime does something heavy, over and over.

Small runs arrive on a fixed schedule, and each is timed from when it was due. So a stall of the
event loop counts against every run that it delays.
"""

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial

from benchmarks.peers import echo
from benchmarks.timing import Job, Times, print_table
from benchmarks.work import value_of
from remote_runtime import Limits, RunResult, Runtime

_SIZE = 64 * 2**20 - 100  # with its envelope, the most that one message carries
_ARRIVALS, _SECONDS_APART = 400, 0.04
_RECORDS = "[{'id': n, 'name': f'row {n}', 'total': n / 2} for n in range(200_000)]"
_CHAINS = "x = []\nfor _ in range(100): x = [x]\n[x] * 77_000"
_TWO_STREAMS = "import os\nfor _ in range(50_000): os.write(1, b'a'); os.write(2, b'b')"
_MANY_FILES = """
import os
for d in range(50):
    os.mkdir(str(d)); os.mknod(f'{d}/0')
    for n in range(1, 1000): os.link(f'{d}/0', f'{d}/{n}')
"""
_DEEP_FOLDER = """
import os
for _ in range(512): os.mkdir('d' * 255); os.chdir('d' * 255)
for n in range(6000): os.mknod(str(n))
"""


async def _beside(code: str, check: Callable[[RunResult], bool], **inputs: object) -> Times:
    async with Runtime("local", limits=Limits(output_bytes=64 * 2**20)) as runtime:

        async def heavy() -> bool:
            return check(await runtime.run(code, inputs=inputs, bindings={"echo": echo}))

        large = Job(heavy, True)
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
        "64 MiB in": await _beside("len(blob)", lambda r: r.value == _SIZE, blob=blob),
        "64 MiB in and out": await _beside("blob", lambda r: r.value == blob, blob=blob),
        "200,000 records back": await _beside(_RECORDS, lambda r: len(r.value) == 200_000),
        "200,000 records through a call": await _beside(
            f"len(await echo({_RECORDS}))", lambda r: r.value == 200_000
        ),
        "8 million nested lists, refused": await _beside(
            _CHAINS, lambda r: r.error is not None and "decoded_bytes" in r.error.message
        ),
        "100,000 changes of stream": await _beside(_TWO_STREAMS, lambda r: len(r.stderr) == 50_000),
        "50,000 files": await _beside(_MANY_FILES, lambda r: len(r.files) == 10_000),
        "6,000 files, 512 folders deep": await _beside(
            _DEEP_FOLDER, lambda r: len(r.skipped_files) == 6000
        ),
    }
    print_table(
        ["a small run beside", "median / p99, ms", "target", "met"],
        *([way, str(t), "p99 of 50", "yes" if t.p99 <= 50 else "no"] for way, t in cases.items()),
    )


if __name__ == "__main__":
    asyncio.run(report())
