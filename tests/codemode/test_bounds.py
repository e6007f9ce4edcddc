"""The host's work for one program is bounded, is charged to it, and leaves the loop to others."""

import ast
import asyncio
import hashlib
import json
import threading
import time

import pytest

from remote_runtime import Limits
from remote_runtime.codemode import Policy, Tool, discovery, ranking, workload
from remote_runtime.codemode.catalogue import Entry
from remote_runtime.codemode.stubs import signature
from remote_runtime.codemode.workload import Workload, checkpoint
from tests.codemode.conftest import Scripted, caught, value

pytestmark = pytest.mark.shares_runtimes


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


@pytest.mark.parametrize("seconds_without_a_core", [0, 0.03])
async def test_the_loop_turns_between_the_jobs_of_many_runs(seconds_without_a_core):
    turns, seen = 0, []

    def job():
        seen.append(turns)
        time.sleep(seconds_without_a_core)
        burn(0.02)

    runs = [Workload() for _ in range(6)]
    jobs = asyncio.gather(*(run.do(job) for run in runs))
    while not jobs.done():
        turns += 1
        await asyncio.sleep(0)
    assert len(set(seen)) > len(runs) / 2


async def test_a_slow_job_moves_to_a_thread_and_ends_when_it_is_cancelled():
    loop, moved, ended = asyncio.get_running_loop(), asyncio.Event(), asyncio.Future()

    def job():
        is_on_loop = threading.current_thread() is threading.main_thread()
        if not is_on_loop:
            loop.call_soon_threadsafe(moved.set)
        steps = 0
        try:
            for steps in range(10_000):  # noqa: B007
                burn(0.001)
                checkpoint()
        finally:
            if not is_on_loop:
                loop.call_soon_threadsafe(ended.set_result, steps)

    task = asyncio.create_task(Workload().do(job))
    await asyncio.wait_for(moved.wait(), 60)
    task.cancel()
    assert await ended < 9999


@pytest.mark.parametrize(
    ("call", "code"), [("f.reed_file()", "unknown-tool"), ("f.new(from_=-1)", "invalid-arguments")]
)
async def test_a_refused_call_is_charged_before_its_work(make, files, monkeypatch, call, code):
    work = []
    monkeypatch.setattr(discovery, "nearest", lambda *_: work.append(1) or [])
    monkeypatch.setattr(files, "check", lambda *_: work.append(1) or ["wrong"])
    program = f"[e['code'] for e in (await parallel([{call} for _ in range(9)]))['errors']]"
    async with make({"f": files}) as mode:
        assert await value(mode, program, limits=Limits(calls=2)) == [code] * 2 + ["budget"] * 7
    assert len(work) == 2


@pytest.mark.parametrize(
    "action", ["check('f.new')", "find('reed')", "describe('f.new')", "list()"]
)
async def test_actions_are_charged_once_their_free_time_is_spent(make, files, monkeypatch, action):
    monkeypatch.setattr(workload, "_FREE_SECONDS", 0)
    program = (
        f"[e['code'] for e in (await parallel([actions.{action} for _ in range(9)]))['errors']]"
    )
    async with make({"f": files}) as mode:
        assert await value(mode, program, limits=Limits(calls=2)) == ["budget"] * 6


async def test_a_large_catalogue_is_indexed_once_and_off_the_loop(make, monkeypatch):
    threads, build = [], ranking.Index.__init__

    def recording(index, documents):
        threads.append(threading.current_thread())
        build(index, documents)

    async with make({"big": Scripted(*(f"get_order_{n}" for n in range(10_000)))}) as mode:
        monkeypatch.setattr(ranking.Index, "__init__", recording)
        found = await value(mode, "await parallel([actions.find('ordre 77', 1) for _ in range(5)])")
        assert {tools[0]["name"] for tools in found["results"]} == {"big.get_order_77"}
        assert (await caught(mode, "big.get_ordr_9876()"))["nearest"][0] == "big.get_order_9876"
        assert (await caught(mode, "big['z' * 10**6]()"))["code"] == "unknown-tool"
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


async def test_large_values_are_handled_off_the_loop_with_the_same_results(make):
    threads, records = [], []

    class Recording(Scripted):
        def check(self, tool, arguments):
            threads.append(threading.current_thread())
            return super().check(tool, arguments)

    rows = [{"b": n, "a": ["é", 1.5, None]} for n in range(5000)]
    program = "await stash.put('k', rows); await f.go(file_name='a' * 50_000); await stash.get('k')"
    policy = Policy(approve=lambda call: len(call.arguments["file-name"]) == 50_000)
    async with make({"f": Recording("go")}, audit=records.append, policy=policy) as mode:
        assert await value(mode, program, inputs={"rows": rows}) == rows
    assert threading.current_thread() not in threads
    text = json.dumps({"file_name": "a" * 50_000}, separators=(",", ":"))
    assert records[0].events[1].sha256 == hashlib.sha256(text.encode()).hexdigest()


SHARED = {"$ref": "#/$defs/shared"}


@pytest.mark.parametrize("language", ["python", "typescript"])
@pytest.mark.parametrize(
    "shared",
    [
        {"enum": [f"zone/{n}" for n in range(600)]},
        {"const": "é" * 5000},
        {"anyOf": [{"const": f"{n}" * 100} for n in range(50)]},
        {"properties": {f"field_{n}": {} for n in range(500)}},
        {"properties": {"k" * 5000: SHARED}},
        {"type": ["array", "array"], "items": {"enum": list(range(2000))}},
        {"type": "string", "default": "d" * 5000, "description": "d" * 5000},
    ],
    ids=["enum", "const", "anyOf", "fields", "name", "items", "default"],
)
def test_a_signature_is_about_as_large_as_its_schema_at_most(shared, language):
    schema = {"properties": {f"p{n}": SHARED for n in range(100)}, "$defs": {"shared": shared}}
    text = signature(Entry("s", "t", Tool("t", input_schema=schema)), language, name="t")
    assert len(text) < 1.5 * len(json.dumps(schema, ensure_ascii=False))
    assert "p99" in text
    if language == "python":
        ast.parse(f"def {text}: ...")


def test_a_shared_enum_is_spelled_out_while_there_is_room():
    zones = {"enum": [f"zone/{n}" for n in range(600)]}
    schema = {"properties": {"a": SHARED, "b": SHARED}, "$defs": {"shared": zones}}
    text = signature(Entry("s", "t", Tool("t", input_schema=schema)), "python")
    assert text.endswith("'zone/599'] = ..., b: str = ...) -> Any")
