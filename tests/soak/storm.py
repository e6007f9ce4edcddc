"""Mixed runs under random faults. The seed fixes the choices, though not how they interleave."""

import asyncio
import gc
import random
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from remote_runtime import AbortSignal, Limits, Runtime, RuntimeClosedError
from remote_runtime.providers.registry import provider_named
from tests.soak.faults import Unreliable

_AT_ONCE = 6
_BATCH = 100
_WALL_SECONDS = 1
# The margin after the wall limit, the wait for cleanup, terminating and destroying; and set-up.
# Destroying is allowed 30 s, which only a pod should need.
_GRACE_SECONDS = 0.5 + 10 + 5 + 15 + 60
_LIMITS = Limits(wall_seconds=_WALL_SECONDS, memory_bytes="192MiB", output_bytes="1MiB", calls=200)
_TOKEN = re.compile(r"<\d+>")
_UNDER_FAULTS = {"abort", "worker-exit", "timeout"}

# Weight, language, source, and how it ends when left alone. Each is harmless with no limits.
_PROGRAMS = [
    (30, "python", "print(token)\nawait echo(token)", "ok"),
    (10, "python", "open('f', 'w').write(token)\nplain(token)", "ok"),
    (5, "python", "(await echo(token * 100_000))[: len(token)]", "ok"),
    (5, "python", "import asyncio\n(await asyncio.gather(*map(echo, [token] * 150)))[-1]", "ok"),
    (4, "python", "import os\nos.system('setsid sleep 20 &')\ntoken", "ok"),
    (4, "python", "raise ValueError(token)", "exception"),
    (3, "python", "import os\nprint(token)\nos.kill(os.getpid(), 9)", "worker-exit"),
    (3, "python", "for _ in range(10_000): print(token * 100)", "output-limit"),
    (2, "python", "for _ in range(1000): await echo(token)", "exception"),
    (1, "python", "len(b'x' * 2**28)", "memory-limit"),
    (1, "python", "await slow()", "timeout"),
    (1, "python", "import time\ntime.sleep(20)", "timeout"),
    (5, "typescript", "console.log(token); await echo(token)", "ok"),
    (5, "shell", 'echo "$token"; sleep 20 &', "ok"),
]


@dataclass
class Report:
    endings: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    violations: list = field(default_factory=list)
    slowest: dict = field(default_factory=dict)
    """By ending: the longest that a caller waited, in seconds, and that run's message."""
    host_mib: list = field(default_factory=list)
    """Resident memory after each batch."""


async def storm(provider_name, runs, seed):
    chance, report = random.Random(seed), Report()
    asyncio.get_running_loop().set_exception_handler(lambda _, why: report.violations.append(why))
    while (done := report.endings.total()) < runs:
        provider = Unreliable(provider_named(provider_name), chance)
        batch = _Batch(provider, chance, report, first=done, count=min(_BATCH, runs - done))
        await batch.play()
        if left := await provider.list():
            report.violations.append(f"sandboxes were left: {left}")
        gc.collect()
        report.host_mib.append(psutil.Process().memory_info().rss >> 20)
    return report


class _Batch:
    """One runtime's life."""

    def __init__(self, provider, chance, report, *, first, count):
        self._provider, self._chance, self._report = provider, chance, report
        self._runtime = Runtime(provider, limits=_LIMITS, heartbeat_seconds=0.5)
        self._numbers = iter(range(first, first + count))
        self._dispose_at = first + chance.randrange(count) if chance.random() < 0.4 else None
        self._owners, self._tokens_by_session = {}, {}

    async def play(self):
        async with self._runtime:
            await asyncio.gather(*(self._lane(f"{lane % 2}") for lane in range(_AT_ONCE)))

    async def _lane(self, tenant):
        with suppress(RuntimeClosedError):
            async with self._runtime.session(tenant=tenant) as session:
                for number in self._numbers:
                    if self._chance.random() < 0.03:
                        self._report.faults[self._provider.strike()] += 1
                    running = self._one(number, tenant, session)
                    if number == self._dispose_at:
                        self._report.faults["disposal"] += 1
                        await asyncio.gather(running, self._runtime.aclose())
                    else:
                        await running

    async def _one(self, number, tenant, session):
        chance, token, signal = self._chance, f"<{number}>", AbortSignal()
        _, language, code, expected = chance.choices(_PROGRAMS, [p[0] for p in _PROGRAMS])[0]
        arguments = {"inputs": {"token": token}, "signal": signal}
        if language != "shell":
            arguments["bindings"] = {"echo": _echo, "plain": str, "slow": asyncio.Event().wait}
        own_tokens = {token}
        if language == "python" and chance.random() < 0.2:
            # The files of a session's aborted run come back with its next.
            own_tokens = self._tokens_by_session.setdefault(session, set())
            own_tokens.add(token)
            task = asyncio.create_task(session.run(code, **arguments))
        else:
            run = self._runtime.run(code, language=language, tenant=tenant, **arguments)
            task = asyncio.create_task(run)
        if chance.random() < 0.1:
            fault, stop = chance.choice([("abort", signal.abort), ("cancellation", task.cancel)])
            self._report.faults[fault] += 1
            asyncio.get_running_loop().call_later(chance.expovariate(100), stop)

        began = time.monotonic()
        await asyncio.wait([task], timeout=_WALL_SECONDS + _GRACE_SECONDS)
        assert task.done(), f"run {number} never ended: {code}"
        error = None if task.cancelled() else task.result().error
        ending = (
            f"{error.kind}/{error.phase}" if error else "cancelled" if task.cancelled() else "ok"
        )
        self._report.endings[ending] += 1
        waited = (round(time.monotonic() - began, 1), error.message[:70] if error else "")
        self._report.slowest[ending] = max(waited, self._report.slowest.get(ending, waited))
        if not task.cancelled():
            self._judge(task.result(), token, own_tokens, tenant, language, expected)

    def _judge(self, result, token, own_tokens, tenant, language, expected):
        error = result.error
        kind = error.kind.value if error else "ok"
        texts = [result.stdout, result.stderr, f"{result.value}", f"{error}"]
        checks = {
            "it had another run's data": {*_TOKEN.findall("".join(texts))} <= {token},
            "it had another's files": {*_TOKEN.findall(f"{result.files}")} <= own_tokens,
            "it ended wrongly": kind == expected or kind in _UNDER_FAULTS,
            "its value is wrong": not result.ok or language == "shell" or result.value == token,
            "it was not cleaned up after": error is None or error.phase != "cleanup",
            "tenants shared a sandbox": result.usage.sandbox_id is None
            or self._owners.setdefault(result.usage.sandbox_id, tenant) == tenant,
        }
        self._report.violations += [
            f"{problem}: {token} {result.to_text(400)}" for problem, ok in checks.items() if not ok
        ]


async def _echo(value):
    return value
