"""What a worker does for each step: its bindings, its open files, and its replies."""

import asyncio
import threading
from dataclasses import dataclass, field

import pytest

from remote_runtime import Limits, Runtime
from remote_runtime.host.attempt import Attempt
from remote_runtime.protocol import events
from tests.support.node import TYPESCRIPT, needs_node

both = pytest.mark.parametrize("language", ["python", TYPESCRIPT])

COUNT_WALKS = """
import gc
walks, get_objects = [], gc.get_objects
def counted(generation=None):
    if generation is None:
        walks.append(1)
    return get_objects(generation)
gc.get_objects = counted
"""
THREADS = "len(__import__('sys')._current_frames())"


async def value_of(session, code, **options):
    return (await session.run(code, **options)).raise_for_error().value


async def echo(value):
    return value


@pytest.mark.parametrize(
    ("language", "damage"),
    [
        ("python", "f = shop = None"),
        ("python", "del f, shop"),
        ("python", "type(shop).echo = None"),
        ("python", "del type(shop).__getattr__"),
        pytest.param("typescript", "const f = 0, shop = 0", marks=needs_node),
        pytest.param("typescript", "delete globalThis.f; shop = null", marks=needs_node),
        pytest.param("typescript", "Reflect.set(shop, 'echo', null)", marks=needs_node),
    ],
)
async def test_unchanged_bindings_are_put_back(local, language, damage):
    bindings = {"f": echo, "shop": {"echo": echo}}
    async with local.session(language=language, bindings=bindings) as session:
        for _ in range(2):
            await value_of(session, damage)
            assert await value_of(session, "[await f(1), await shop.echo(2)]") == [1, 2]


@both
async def test_a_stub_follows_the_settings_of_the_step_that_calls_it(local, language):
    unusual = "(1,)" if language == "python" else "new Set([1])"
    async with local.session(language=language, bindings={"f": echo}) as session:
        assert await value_of(session, f"await f({unusual})") == [1]
        assert "strict" in (await session.run(f"await f({unusual})", strict=True)).error.message
        small = await session.run(f"await f('{'x' * 2000}')", limits=Limits(message_bytes=1000))
        assert "arguments are over the limit of 1000 bytes" in small.error.message
        assert await value_of(session, f"await f([{unusual}, '{'x' * 2000}'])") == [[1], "x" * 2000]


@both
async def test_the_bindings_of_a_step_that_failed_serve_the_next(local, language):
    async with local.session(language=language) as session:
        await value_of(session, "1")
        assert not (await session.run("missing", bindings={"f": echo})).ok
        await value_of(session, "f = 0", bindings={"f": echo})
        assert await value_of(session, "await f(3)", bindings={"f": echo}) == 3


async def test_a_mapping_of_functions_is_read_again_once_it_has_changed(local):
    @dataclass
    class Answer:
        text: str = field(compare=False)

        def __call__(self):
            return self.text

    shop = {"a": Answer("first")}
    async with local.session(bindings={"shop": shop}) as session:
        assert await value_of(session, "shop.a()") == "first"
        shop["a"] = Answer("equal, but another")
        assert await value_of(session, "shop.a()") == "equal, but another"
        shop["b"] = shop.pop("a")
        assert await value_of(session, "list(shop)") == ["b"]


@pytest.mark.parametrize("background", [False, True])
async def test_every_change_shows_in_a_folder_that_had_stayed_the_same(local, background):
    changes = [
        ("open('d/a', 'w').write('2')", {"d/a"}, []),
        ("os.chmod('d/a', 0o700)", {"d/a"}, []),
        ("os.rename('d/a', 'b')", {"b"}, ["d/a"]),
        ("os.remove('b'); open('c', 'w').write('2')", {"c"}, ["b"]),
        ("os.remove('c')", set(), ["c"]),
    ]
    options = {"files": {"d/a": b"1"}, "prelude": "import os", "background": background}
    async with local.session(**options) as session:
        for code, changed, deleted in changes:
            for _ in range(2):
                assert not (await session.run("1")).files
            result = await session.run(code)
            assert ({*result.files}, result.deleted_files) == (changed, deleted)
        await session.files.write("given", "")
        assert (await session.run("os.remove('given')")).deleted_files == ["given"]
        assert "stray" in (await session.run("open('/tmp/stray', 'w').write('1')")).notes[0]


async def test_resource_limits_that_a_step_lifts_are_put_back(local):
    code = """
import resource
before = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (before[1], before[1]))
before[0] != before[1]
"""
    async with local.session() as session:
        assert [await value_of(session, code) for _ in range(2)] == [True, True]


async def test_open_files_are_flushed_without_walking_the_heap_again(local):
    opening = """
import sqlite3
database = sqlite3.connect('data.db')
database.execute('create table t (a)')
log = open('log', 'w')
gc.collect()
"""
    async with local.session() as session:
        await value_of(session, COUNT_WALKS + opening)
        assert await value_of(session, "len(walks)") == 1
        for count, more in enumerate(["", "database.commit()", "open('other', 'w').close()"], 1):
            assert (await session.run(f"log.write('x')\n{more}")).files["log"] == b"x" * count
        assert await value_of(session, "len(walks)") == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("", "f = open('a', 'w')"),
        ("", "f = open('a', 'w'); gc.collect()"),
        ("f = open('a', 'w')", "f.close(); old = f; f = open('a', 'w'); gc.collect()"),
        ("f = open('a', 'w')", "del f; f = open('a', 'w'); gc.collect()"),
        ("open('a', 'w').close(); f = open('a')", "f.close(); f = open('a', 'w'); gc.collect()"),
        ("f = open('a', 'wb')", "f = io.TextIOWrapper(f)"),
        ("f = open('a', 'wb')", "f = io.TextIOWrapper(f); gc.collect()"),
        ("f = os.open('a', os.O_WRONLY | os.O_CREAT)", "f = os.fdopen(f, 'w')"),
        ("f = os.open('a', os.O_WRONLY | os.O_CREAT)", "f = os.fdopen(f, 'w'); gc.collect()"),
    ],
)
async def test_a_new_file_object_is_flushed(local, first, second):
    async with local.session() as session:
        await value_of(session, f"import gc, io, os\n{first}\ngc.collect()")
        assert (await session.run(f"{second}\nf.write('1')")).files == {"a": b"1"}
        assert (await session.run("f.write('2'); gc.collect()")).files == {"a": b"12"}


async def test_remembering_a_file_does_not_keep_it_open(local):
    async with local.session() as session:
        await value_of(session, "import weakref\nf = open('a', 'w')\nref = weakref.ref(f)")
        assert await value_of(session, "del f\nref() is None") is True


async def test_replies_need_no_thread_of_their_own(local):
    code = f"import asyncio\n[g(1), await f(2), await asyncio.gather(f(3), f(4)), {THREADS}]"
    async with local.session(bindings={"f": echo, "g": int}) as session:
        for _ in range(2):
            assert await value_of(session, code) == [1, 2, [3, 4], 1]


async def test_threads_and_event_loops_each_get_their_own_replies(local):
    code = """
import asyncio, concurrent.futures, sys
sys.setswitchinterval(1e-5)
async def awaited(n):
    return [sum(await asyncio.gather(f(n), f(0))) + g(0) for _ in range(20)]
def work(n):
    return asyncio.run(awaited(n)) if n % 2 else [g(n) for _ in range(20)]
others = concurrent.futures.ThreadPoolExecutor(8).map(work, range(8))
own = await awaited(8)
[*others, own]
"""
    result = await local.run(code, bindings={"f": echo, "g": int})
    assert result.raise_for_error().value == [[n] * 20 for n in range(9)]


@pytest.mark.parametrize("first", [0, 1])
async def test_either_of_two_waiting_threads_can_be_answered_first(local, first):
    both_arrived, one_returned = threading.Barrier(2, timeout=60), threading.Event()

    def hold(n):
        both_arrived.wait()
        return n == first or one_returned.wait(60)

    code = """
import concurrent.futures
say = lambda n: print(end=f'{n}\\n')
list(concurrent.futures.ThreadPoolExecutor(2).map(lambda n: hold(n) and say(n), [0, 1]))
"""
    result = await local.run(code, bindings={"hold": hold}, on_log=lambda _: one_returned.set())
    assert result.raise_for_error().stdout == f"{first}\n{1 - first}\n"


async def test_a_thread_left_waiting_is_released_by_the_next_step(local):
    stalled = asyncio.Event()

    async def stall():
        stalled.set()
        await asyncio.Event().wait()

    start = """
import concurrent.futures
call = concurrent.futures.ThreadPoolExecutor(1).submit(stall)
await stalled()
"""
    bindings = {"stall": lambda: stall(), "stalled": stalled.wait, "f": echo}
    async with local.session(bindings=bindings) as session:
        await value_of(session, start)
        ended = await value_of(session, "str(call.exception())", inputs={"x": bytes(10**6)})
        assert ended == "the run that made this call has ended"
        assert await value_of(session, "await f(1)") == 1


async def test_replies_that_nobody_waits_for_are_dropped(local):
    abandon = """
import asyncio
async def abandon():
    calls = [asyncio.ensure_future(large()) for _ in range(4)]
    await asyncio.sleep(0)
    calls[0].cancel()
asyncio.run(abandon())
"""

    async def large():
        return bytes(2_000_000)

    async with local.session(bindings={"large": large, "g": int}) as session:
        for ending_with in ("g(1)", "1", "g(1)"):
            result = await session.run(abandon + ending_with)
            assert (result.value, result.stderr, result.state_lost) == (1, "", False)


@pytest.mark.parametrize("calls", [8, 30], ids=["blocked printing", "blocked calling"])
async def test_large_calls_go_on_while_large_replies_are_unread(local, calls):
    code = """
import asyncio
tasks = [asyncio.ensure_future(large(bytes(200_000))) for _ in range(calls)]
await asyncio.sleep(0)
print('x' * 3_000_000)
sum(map(len, await asyncio.gather(*tasks)))
"""

    async def large(_):
        return bytes(590_000)

    limits = Limits(parallel_calls=1, message_bytes=600_000, output_bytes="8MiB")
    result = await local.run(
        code, inputs={"calls": calls}, bindings={"large": large}, limits=limits
    )
    assert result.raise_for_error().value == calls * 590_000


@pytest.mark.parametrize("call", ["plain()", "await awaited()"])
async def test_an_interrupt_waits_until_a_read_is_over(local, call):
    interrupt_after_a_read = """
import signal, sys
def watch(frame, event, function):
    if event == 'c_return' and function.__name__ == 'recv':
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
        globals()['was_put_off'] = True
sys.setprofile(watch)
"""

    async def awaited():
        return bytes(3_000_000)

    bindings = {"awaited": awaited, "plain": lambda: bytes(3_000_000)}
    async with local.session(bindings=bindings) as session:
        stopped = await session.run(interrupt_after_a_read + call)
        assert (stopped.error.message, stopped.state_lost) == ("KeyboardInterrupt", False)
        assert await value_of(session, f"[was_put_off, len({call})]") == [True, 3_000_000]


async def test_the_programs_own_signal_handler_cannot_cut_a_reply(local):
    code = """
import signal
def alarm(_, frame):
    if frame.f_code.co_name == 'feed':  # The message decoder is at work on this thread.
        raise TimeoutError
signal.signal(signal.SIGALRM, alarm)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
sizes = [len(plain()) + len(await f(bytes(2_000_000))) for _ in range(5)]
signal.setitimer(signal.ITIMER_REAL, 0)
sizes
"""
    result = await local.run(code, bindings={"plain": lambda: bytes(2_000_000), "f": echo})
    assert result.raise_for_error().value == [4_000_000] * 5


@both
async def test_bindings_are_sent_only_when_they_change(local, language, monkeypatch):
    sizes, carry_out = [], Attempt.carry_out

    def measuring(attempt, start, files, messages, seconds):
        sizes.append(sum(map(len, messages)))
        return carry_out(attempt, start, files, messages, seconds)

    monkeypatch.setattr(Attempt, "carry_out", measuring)
    bindings = {f"tool_{n}": echo for n in range(300)}
    async with local.session(language=language, bindings=bindings) as session:
        for extra in ({}, {}, {"more": echo}, {}, {}):
            assert await value_of(session, "await tool_7(7)", bindings=extra) == 7
    assert [size > 3000 for size in sizes] == [True, False, True, True, False]


@pytest.mark.parametrize(
    ("code", "kind"), [("import time\ntime.sleep(20)", "timeout"), ("1 / 0", "exception")]
)
async def test_an_interrupted_step_timed_out_even_if_its_end_is_lost(monkeypatch, code, kind):
    receive = Attempt._receive

    def lose_the_end(attempt, event):
        if isinstance(event, events.End):
            attempt._connection.fail("it was cut")
        else:
            receive(attempt, event)

    monkeypatch.setattr(Attempt, "_receive", lose_the_end)
    limits = Limits(wall_seconds=0.2 if kind == "timeout" else 60)
    async with Runtime("local") as runtime, runtime.session(limits=limits) as session:
        result = await session.run(code)
    assert (result.error.kind, result.state_lost) == (kind, True)
