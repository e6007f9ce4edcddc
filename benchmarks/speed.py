"""Runs this library beside its installed peers, checks every answer, and prints Markdown tables."""

import argparse
import asyncio
import importlib
import importlib.util
import subprocess
import sys
from contextlib import AsyncExitStack

from benchmarks.peers import ENGINES, Ours
from benchmarks.timing import Times, compare, figure, print_table
from benchmarks.work import WORK

# The work, the rival, and how many times as fast as it we mean to be.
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
    ("CPU loop, short", "plain CPython", 1 / 1.1),
    ("CPU loop, ten times as long", "plain CPython", 1 / 1.1),
    ("cold start, with import", "pydantic-monty", 1 / 3),
]
# These have no rival here, so each gets a process whose garbage collector has no peers to go over.
REPORTS = ("neighbours", "growth", "round_trips")

Results = dict[str, dict[str, Times]]


async def measure(rows: list[str], peers: list[str]) -> Results:
    engines = [engine for engine in ENGINES if engine.name in (Ours.name, *peers)]
    results = {}
    for row in rows:
        async with AsyncExitStack() as held:
            for engine in engines:
                await engine.open()
                held.push_async_callback(engine.close)
            results[row] = await compare(await WORK[row](engines, held))
    return results


def print_results(results: Results, peers: list[str]) -> None:
    names = [Ours.name, *peers]
    print_table(
        ["median / p99, ms", *names],
        *([row, *(str(times.get(name, "-")) for name in names)] for row, times in results.items()),
    )
    verdicts = []
    for row, rival, target in TARGETS:
        if rival in results.get(row, ()):
            ours, theirs = results[row][Ours.name].median, results[row][rival].median
            figures = [*map(figure, (ours, theirs, theirs / ours)), f"{target:.2g}"]
            verdicts.append([row, rival, *figures, "yes" if theirs / ours >= target else "no"])
    print_table(
        ["work", "against", "ours, ms", "theirs, ms", "times as fast", "target", "met"], *verdicts
    )


async def main() -> None:
    installed = [peer.name for peer in ENGINES[1:] if importlib.util.find_spec(peer.module)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the work whose name has one of these in it")
    parser.add_argument("--peer", action="append", choices=installed, help="only these peers")
    parser.add_argument("--chart", metavar="FILE", help="draw a chart too; needs matplotlib")
    arguments = parser.parse_args()
    everything = [*WORK, *REPORTS]
    wanted = [row for row in everything if any(word in row for word in arguments.words or [""])]
    if not wanted:
        parser.error(f"no work has that in its name; there are: {'; '.join(everything)}")

    if rows := [row for row in wanted if row in WORK]:
        peers = arguments.peer or installed
        results = await measure(rows, peers)
        print_results(results, peers)
        if arguments.chart:
            importlib.import_module("benchmarks.chart").draw(results, arguments.chart)
    for name in REPORTS:
        if name in wanted:
            command = [sys.executable, "-m", f"benchmarks.{name}"]
            await asyncio.to_thread(subprocess.check_call, command)


if __name__ == "__main__":
    asyncio.run(main())
