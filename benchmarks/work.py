"""The kinds of work that are compared. Each gives a job for every rival that can do it."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from benchmarks.peers import Engine, Ours, Sketch, echo
from benchmarks.timing import Job
from remote_runtime import Runtime, Session

SKETCH_WITH_CHECKS = "the sketch with a step's system calls"

_CALLS = 200
_GATHER = "import asyncio\nsum(await asyncio.gather(*[nap(n) for n in range(1000)]))"
_PANDAS = "import pandas\nint(pandas.Series([1, 1]).sum())"
_CROWD = """
import sqlite3
objects = [[n] for n in range(1_000_000)]
database = sqlite3.connect("data.db")
database.executescript("create table numbers (n); insert into numbers values (1);")
None
"""

Jobs = dict[str, Job]


async def value_of(place: Runtime | Session, code: str, **options: Any) -> Any:
    return (await place.run(code, **options)).raise_for_error().value


async def _output_of(*command: str) -> str:
    return await asyncio.to_thread(subprocess.check_output, command, text=True, env={})


async def _in_sessions(
    engines: list[Engine], held: AsyncExitStack, code: str, answer: object, **inputs: object
) -> Jobs:
    steps = {engine.name: await held.enter_async_context(engine.session()) for engine in engines}
    return {name: Job(partial(step, code, **inputs), answer) for name, step in steps.items()}


async def cold_start(engines: list[Engine], _: AsyncExitStack) -> Jobs:
    return {engine.name: Job(engine.cold, 2) for engine in engines}


async def fresh_run(engines: list[Engine], _: AsyncExitStack) -> Jobs:
    return {e.name: Job(partial(e.fresh, "1+1"), 2, pause_seconds=0.01) for e in engines}


async def eight_at_once(engines: list[Engine], _: AsyncExitStack) -> Jobs:
    async def lane(engine: Engine) -> int:
        return sum([await engine.fresh("1+1") for _ in range(4)])

    async def burst(engine: Engine) -> int:
        return sum(await asyncio.gather(*(lane(engine) for _ in range(8))))

    return {e.name: Job(partial(burst, e), 64, units=32) for e in engines if e.name != "ipykernel"}


async def pandas_run(_: list[Engine], held: AsyncExitStack) -> Jobs:
    runtime = await held.enter_async_context(Runtime("local", preload=["pandas"]))
    script = "import pandas\nprint(pandas.Series([1, 1]).sum())"
    return {
        Ours.name: Job(partial(value_of, runtime, _PANDAS), 2, pause_seconds=0.02),
        "a new interpreter": Job(partial(_output_of, sys.executable, "-c", script), "2\n"),
    }


async def typescript_run(_: list[Engine], held: AsyncExitStack) -> Jobs:
    runtime = await held.enter_async_context(Runtime("local"))
    ours = partial(value_of, runtime, "1+1", language="typescript")
    bare = partial(_output_of, shutil.which("node") or "node", "-e", "0")
    return {
        Ours.name: Job(ours, 2, pause_seconds=0.15),
        "node -e 0": Job(bare, "", pause_seconds=0.15),
    }


async def session_step(engines: list[Engine], held: AsyncExitStack) -> Jobs:
    jobs = await _in_sessions(engines, held, "1+1", 2)
    if Sketch.name in jobs:
        from benchmarks.sketch import Host

        folder = held.enter_context(tempfile.TemporaryDirectory())
        os.mkdir(f"{folder}/work")
        held.callback((host := Host(folder)).close)
        jobs[SKETCH_WITH_CHECKS] = Job(partial(host.run, "1+1"), 2)
    return jobs


async def crowded_step(_: list[Engine], held: AsyncExitStack) -> Jobs:
    runtime = await held.enter_async_context(Runtime("local"))
    bindings = {f"tool_{number}": echo for number in range(1000)}
    crowded = await held.enter_async_context(runtime.session(bindings=bindings))
    empty = await held.enter_async_context(runtime.session())
    await value_of(crowded, _CROWD)
    return {
        Ours.name: Job(partial(value_of, crowded, "1+1"), 2),
        "an empty session": Job(partial(value_of, empty, "1+1"), 2),
    }


async def host_call(engines: list[Engine], held: AsyncExitStack) -> Jobs:
    jobs = {}
    for engine in engines:
        if engine.calls is not None:
            step = await held.enter_async_context(engine.session())
            work = partial(step, engine.calls, count=_CALLS)
            jobs[engine.name] = Job(work, sum(range(_CALLS)), units=_CALLS)
    return jobs


async def concurrent_calls(engines: list[Engine], held: AsyncExitStack) -> Jobs:
    able = [engine for engine in engines if engine.has_concurrent_calls]
    return await _in_sessions(able, held, _GATHER, sum(range(1000)))


async def payload(engines: list[Engine], held: AsyncExitStack) -> Jobs:
    blob = os.urandom(4_000_000).hex()
    able = [engine for engine in engines if engine.name != Sketch.name]
    return await _in_sessions(able, held, "blob", blob, blob=blob)


async def _cpu_loop(engines: list[Engine], held: AsyncExitStack, rounds: int) -> Jobs:
    code = f"total = 0\nfor n in range({rounds}): total += n * n\ntotal"

    async def plain() -> object:
        names: dict[str, object] = {}
        exec(code, names)
        return names["total"]

    # A virtual machine's cores can differ twofold, so whatever starts from here on shares one.
    cores = os.sched_getaffinity(0)
    held.callback(os.sched_setaffinity, 0, cores)
    os.sched_setaffinity(0, [min(cores)])
    answer = sum(n * n for n in range(rounds))
    return await _in_sessions(engines, held, code, answer) | {"plain CPython": Job(plain, answer)}


async def short_cpu_loop(engines: list[Engine], held: AsyncExitStack) -> Jobs:
    return await _cpu_loop(engines, held, 300_000)


async def long_cpu_loop(engines: list[Engine], held: AsyncExitStack) -> Jobs:
    return await _cpu_loop([e for e in engines if e.name != "smolagents"], held, 3_000_000)


WORK: dict[str, Callable[[list[Engine], AsyncExitStack], Awaitable[Jobs]]] = {
    "cold start, with import": cold_start,
    "fresh run, 10 ms apart": fresh_run,
    "fresh runs, 8 at once": eight_at_once,
    "pandas, preloaded": pandas_run,
    "TypeScript, spare ready": typescript_run,
    "session step": session_step,
    "step in a crowded session": crowded_step,
    "one host call": host_call,
    "1,000 calls of 10 ms": concurrent_calls,
    "8 MB in and out": payload,
    "CPU loop, short": short_cpu_loop,
    "CPU loop, ten times as long": long_cpu_loop,
}
