"""Runs this library beside its installed peers. Usage: python -m benchmarks.speed [ROW...]

Prints two Markdown tables: each engine's times, and each target as a ratio.
"""

import asyncio
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.peers import ENGINES, Engine, Ours
from remote_runtime import Runtime

_SECONDS_A_CELL = 2
_CALLS = 200
_LOOP = "total = 0\nfor n in range(300_000): total += n * n\ntotal"
_GATHER = "import asyncio\nsum(await asyncio.gather(*[nap(n) for n in range(1000)]))"
_PANDAS = "import pandas\nint(pandas.Series([1, 1]).sum())"


@dataclass
class Times:
    milliseconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)

    @property
    def p99(self) -> float:
        return sorted(self.milliseconds)[int(0.99 * len(self.milliseconds))]

    def __str__(self) -> str:
        return " / ".join(
            f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}" for ms in (self.median, self.p99)
        )


async def sample(
    job: Callable[[], Awaitable[Any]], answer: object, *, pause: float = 0, per: int = 1
) -> Times:
    """Repeat `job` for a while and at least three times, after one that is not counted."""
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS_A_CELL
    while len(times) < 4 or (time.perf_counter() < deadline and len(times) <= 1000):
        if pause:
            await asyncio.sleep(pause)
        began = time.perf_counter()
        value = await job()
        times.append((time.perf_counter() - began) * 1000 / per)
        assert value == answer, f"a wrong answer: {value!r:.100}"
    return Times(times[1:])


async def in_session(
    engine: Engine, code: str, answer: object, per: int = 1, **inputs: Any
) -> Times:
    async with engine.session() as step:
        return await sample(lambda: step(code, **inputs), answer, per=per)


async def eight_at_once(engine: Engine) -> Times | None:
    async def lane() -> int:
        return sum([await engine.fresh("1+1") for _ in range(4)])

    async def burst() -> int:
        return sum(await asyncio.gather(*(lane() for _ in range(8))))

    return None if engine.name == "ipykernel" else await sample(burst, 64, per=32)


async def host_call(engine: Engine) -> Times | None:
    if engine.calls is None:
        return None
    return await in_session(engine, engine.calls, sum(range(_CALLS)), _CALLS, count=_CALLS)


async def concurrent_calls(engine: Engine) -> Times | None:
    return await in_session(engine, _GATHER, 499_500) if engine.has_concurrent_calls else None


async def payload(engine: Engine) -> Times:
    blob = os.urandom(4_000_000).hex()
    return await in_session(engine, "blob", blob, blob=blob)


SHARED: dict[str, Callable[[Engine], Awaitable[Times | None]]] = {
    "cold start, with import": lambda engine: sample(engine.cold, 2),
    "fresh run, 10 ms apart": lambda engine: sample(lambda: engine.fresh("1+1"), 2, pause=0.01),
    "fresh runs, 8 at once": eight_at_once,
    "session step": lambda engine: in_session(engine, "1+1", 2),
    "one host call": host_call,
    "1,000 calls of 10 ms": concurrent_calls,
    "8 MB in and out": payload,
    "CPU loop": lambda engine: in_session(engine, _LOOP, sum(n * n for n in range(300_000))),
}


async def output_of(*command: str) -> str:
    return await asyncio.to_thread(subprocess.check_output, command, text=True, env={})


async def value_of(runtime: Runtime, code: str, language: str = "python") -> Any:
    return (await runtime.run(code, language=language)).raise_for_error().value


async def pandas_row() -> tuple[Times, Times]:
    async with Runtime("local", preload=["pandas"]) as runtime:
        ours = await sample(lambda: value_of(runtime, _PANDAS), 2, pause=0.02)
    return ours, await sample(lambda: output_of(sys.executable, "-c", _PANDAS), "")


async def typescript_row() -> tuple[Times, Times]:
    async with Runtime("local") as runtime:
        ours = await sample(lambda: value_of(runtime, "1+1", "typescript"), 2, pause=0.15)
    return ours, await sample(lambda: output_of(shutil.which("node") or "node", "-e", "0"), "")


async def plain_loop() -> Times:
    async def loop() -> None:
        exec(_LOOP, {})

    return await sample(loop, None)


async def beside_a_large_run() -> Times:
    blob = os.urandom(64 * 2**20 - 100)
    async with Runtime("local") as runtime:

        async def heavy() -> None:
            while True:
                result = await runtime.run("len(blob)", inputs={"blob": blob})
                assert result.value == len(blob)

        moving = asyncio.create_task(heavy())
        times = [await sample(lambda: value_of(runtime, "1+1"), 2, pause=0.005) for _ in range(3)]
        assert not moving.done()
        moving.cancel()
    return Times([ms for part in times for ms in part.milliseconds])


# The row, the peer, and how many times faster than it we mean to be.
TARGETS = [
    ("fresh run, 10 ms apart", "execnet", 15),
    ("fresh runs, 8 at once", "execnet", 15),
    ("pandas, preloaded", "a new interpreter", 20),
    ("TypeScript, spare ready", "node -e 0", 4),
    ("session step", "pydantic-monty", 1 / 2),
    ("session step", "ipykernel", 10),
    ("one host call", "pydantic-monty", 1),
    ("1,000 calls of 10 ms", "pydantic-monty", 3),
    ("8 MB in and out", "pydantic-monty", 1 / 1.5),
    ("CPU loop", "plain CPython", 1 / 1.1),
    ("cold start, with import", "pydantic-monty", 1 / 3),
]


async def main(wanted: list[str]) -> None:
    def is_wanted(row: str) -> bool:
        return not wanted or any(word in row for word in wanted)

    engines = [engine for engine in ENGINES if importlib.util.find_spec(engine.module)]
    cells: dict[tuple[str, str], Times] = {}
    for engine in engines:
        await engine.open()
        for row in filter(is_wanted, SHARED):
            if (times := await SHARED[row](engine)) is not None:
                cells[row, engine.name] = times
        await engine.close()
    print("| median / p99, ms | " + " | ".join(engine.name for engine in engines) + " |")
    print("|---" * (len(engines) + 1) + "|")
    for row in filter(is_wanted, SHARED):
        print(f"| {row} | {' | '.join(str(cells.get((row, e.name), '-')) for e in engines)} |")

    for (row, peer, _), measure in ((TARGETS[2], pandas_row), (TARGETS[3], typescript_row)):
        if is_wanted(row):
            cells[row, Ours.name], cells[row, peer] = await measure()
    cells["CPU loop", "plain CPython"] = await plain_loop()
    print("\n| work | against | ours, ms | theirs, ms | times as fast | target | met |")
    print("|---" * 7 + "|")
    for row, peer, target in TARGETS:
        if (row, peer) in cells and (row, Ours.name) in cells:
            ours, theirs = cells[row, Ours.name].median, cells[row, peer].median
            met = "yes" if theirs / ours >= target else "no"
            figures = f"{ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} | {target:.2g}"
            print(f"| {row} | {peer} | {figures} | {met} |")
    if is_wanted("beside"):
        print(f"\nA small run beside one that moves 64 MiB: {await beside_a_large_run()} ms.")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
