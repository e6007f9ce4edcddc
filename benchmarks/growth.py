"""Time and the host's memory at a usual size of work, and at ten times that size."""

import asyncio
import os
import tracemalloc
from collections.abc import Callable
from functools import partial

from benchmarks.peers import echo
from benchmarks.timing import Job, compare, figure, print_table
from benchmarks.work import value_of
from remote_runtime import Limits, Runtime
from remote_runtime.testing import FakeProvider, returns

_MB = 10**6


def _text(runtime: Runtime, size: int) -> Job:
    blob = os.urandom(size // 2).hex()
    return Job(partial(value_of, runtime, "blob", inputs={"blob": blob}), blob)


def _records(runtime: Runtime, count: int) -> Job:
    rows = [{"id": n, "name": f"row {n}", "total": n / 2} for n in range(count)]
    return Job(partial(value_of, runtime, "rows", inputs={"rows": rows}), rows)


def _log_lines(runtime: Runtime, count: int) -> Job:
    async def work() -> int:
        result = await runtime.run(f"for n in range({count}): print('line', n)")
        return result.raise_for_error().stdout.count("\n")

    return Job(work, count)


def _calls(runtime: Runtime, count: int) -> Job:
    code = f"import asyncio\nsum(await asyncio.gather(*map(echo, range({count}))))"
    return Job(partial(value_of, runtime, code, bindings={"echo": echo}), sum(range(count)))


def _runs(runtime: Runtime, count: int) -> Job:
    async def work() -> int:
        return sum(await asyncio.gather(*(value_of(runtime, "1") for _ in range(count))))

    return Job(work, count)


def _small_items(runtime: Runtime, count: int) -> Job:
    async def work() -> int:
        return len(await value_of(runtime, f"[[0]] * {count}"))

    return Job(work, count)


def _files(runtime: Runtime, count: int) -> Job:
    async def work() -> int:
        result = await runtime.run(f"import os\nfor n in range({count}): os.mknod(str(n))")
        return len(result.raise_for_error().files)

    return Job(work, count)


def _tenants(_: Runtime, count: int) -> Job:
    """On the fake provider, so that only the host's own work is timed."""

    async def work() -> int:
        async with Runtime(FakeProvider(default=returns(1))) as runtime:
            runs = (value_of(runtime, "1", tenant=str(n)) for n in range(count))
            return sum(await asyncio.gather(*runs))

    return Job(work, count)


_WORK: list[tuple[str, int, Callable[[Runtime, int], Job]]] = [
    ("bytes of text, in and out", 6 * _MB, _text),
    ("records, in and out", 10_000, _records),
    ("small lists, back", 100_000, _small_items),
    ("files, back", 1_000, _files),
    ("log lines", 10_000, _log_lines),
    ("calls at once", 1_000, _calls),
    ("runs at once", 20, _runs),
    ("tenants at once", 200, _tenants),
]


async def _peak_mb(job: Job) -> float:
    tracemalloc.start()
    await job.milliseconds()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / _MB


def _growth(usual: float, large: float) -> list[str]:
    return [f"{figure(usual)}, {figure(large)}", f"{large / usual:.1f}"]


async def report() -> None:
    rows = []
    async with Runtime("local", limits=Limits(output_bytes=64 * 2**20)) as runtime:
        for name, size, make in _WORK:
            jobs = {"usual": make(runtime, size), "large": make(runtime, 10 * size)}
            times = [each.median for each in (await compare(jobs, turns=5)).values()]
            peaks = [await _peak_mb(job) for job in jobs.values()]
            rows.append([f"{size:,} {name}", *_growth(*times), *_growth(*peaks)])
        share = await _peak_mb(_text(runtime, 8 * _MB)) / 8
    print_table(["usual, and ten times as much", "ms", "growth", "host's MB", "growth"], *rows)
    print(f"Moving 8 MB in and out takes {share:.1f} times that in the host (the target is 4).\n")


if __name__ == "__main__":
    asyncio.run(report())
