"""Runs this library beside its installed peers, checks every answer, and prints Markdown tables."""

import argparse
import asyncio
import importlib
import importlib.util
import subprocess
import sys
from contextlib import AsyncExitStack

from benchmarks import release
from benchmarks.peers import ENGINES, Ours
from benchmarks.timing import Timed, Times, compare, figure, print_table
from benchmarks.work import SKETCH_WITH_CHECKS, WORK

# The work, the rival, and the most that our time is meant to be, as a multiple of the rival's.
TARGETS = [
    ("session step", "pydantic-monty", 3),
    ("step in a crowded session", "an empty session", 2),
    ("one host call", "pydantic-monty", 1),
    ("1,000 calls of 10 ms", "pydantic-monty", 0.4),
    ("8 MB in and out", "pydantic-monty", 1.4),
    ("fresh run, 10 ms apart", release.NAME, 0.55),
    ("fresh runs, 8 at once", release.NAME, 0.55),
    ("cold start, with import", release.NAME, 0.65),
    ("pandas, preloaded", "a new interpreter", 0.05),
    ("TypeScript, spare ready", "node -e 0", 0.25),
    ("CPU loop, short", "plain CPython", 1.1),
    ("CPU loop, ten times as long", "plain CPython", 1.1),
]
# These have no rival here, so each gets a process whose garbage collector has no peers to go over.
REPORTS = ("neighbours", "growth", "round_trips")

Results = dict[str, dict[str, Times]]


async def measure(rows: list[str], peers: list[str], release_python: str | None) -> Results:
    engines = [engine for engine in ENGINES if engine.name in (Ours.name, *peers)]
    results = {}
    for row in rows:
        async with AsyncExitStack() as held:
            for engine in engines:
                await engine.open()
                held.push_async_callback(engine.close)
            jobs: dict[str, Timed] = {**await WORK[row](engines, held)}
            if release_python and not row.startswith(("CPU loop", "pandas")):
                rival = release.rival(release_python, row)
                jobs[release.NAME] = await held.enter_async_context(rival)
            results[row] = await compare(jobs)
    return results


def print_results(results: Results, peers: list[str]) -> None:
    names = [Ours.name, release.NAME, *peers]
    print_table(
        ["median / p99, ms", *names],
        *([row, *(str(times.get(name, "-")) for name in names)] for row, times in results.items()),
    )
    verdicts = []
    for row, rival, target in TARGETS:
        if rival in results.get(row, ()):
            ours, theirs = results[row][Ours.name].median, results[row][rival].median
            figures = [*map(figure, (ours, theirs, ours / theirs)), f"{target:g}"]
            verdicts.append([row, rival, *figures, "yes" if ours / theirs <= target else "no"])
    print_table(["work", "against", "ours, ms", "theirs, ms", "ratio", "target", "met"], *verdicts)
    if floor := results.get("session step", {}).get(SKETCH_WITH_CHECKS):
        print(f"A step of {SKETCH_WITH_CHECKS} takes {floor} ms.\n")


async def main() -> None:
    installed = [peer.name for peer in ENGINES[1:] if importlib.util.find_spec(peer.module)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the work whose name has one of these in it")
    parser.add_argument("--peer", action="append", choices=installed, help="only these peers")
    parser.add_argument("--release", metavar="PYTHON", help="an environment with commit 4d86bba")
    parser.add_argument("--chart", metavar="FILE", help="draw a chart too; needs matplotlib")
    arguments = parser.parse_args()
    everything = [*WORK, *REPORTS]
    wanted = [row for row in everything if any(word in row for word in arguments.words or [""])]
    if not wanted:
        parser.error(f"no work has that in its name; there are: {'; '.join(everything)}")

    if rows := [row for row in wanted if row in WORK]:
        peers = arguments.peer or installed
        results = await measure(rows, peers, arguments.release)
        print_results(results, peers)
        if arguments.chart:
            importlib.import_module("benchmarks.chart").draw(results, arguments.chart)
    for name in REPORTS:
        if name in wanted:
            command = [sys.executable, "-m", f"benchmarks.{name}"]
            await asyncio.to_thread(subprocess.check_call, command)


if __name__ == "__main__":
    asyncio.run(main())
