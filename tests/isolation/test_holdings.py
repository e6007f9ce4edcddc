"""Limits count what a program really holds, under each set of walls and in sessions."""

import asyncio
import os
import tempfile
from pathlib import Path

import psutil
import pytest

from remote_runtime import Limits
from runner_source import machine as memory
from runner_source import processes
from runner_source.supervisor import scan
from tests.isolation import holders, installation, machine
from tests.isolation.driver import OUTSIDE_TMP
from tests.isolation.holders import LIMITS, MIB, PRELUDE, outcome

pytestmark = pytest.mark.shares_runtimes

NOBODY = 65534


@pytest.fixture(scope="module", params=["own user", "ordinary user"])
def installed(request):
    if request.param == "ordinary user" and os.geteuid() != 0:
        pytest.skip("the suite is not running as root")
    uid = NOBODY if request.param == "ordinary user" else None
    with tempfile.TemporaryDirectory(dir=OUTSIDE_TMP) as folder:
        installation.install(Path(folder), uid)
        yield Path(folder), uid


@pytest.mark.parametrize(
    "walls",
    [("bubblewrap", "mount-namespace"), ("mount-namespace", "landlock"), ("landlock",)],
    ids="+".join,
)
def test_hidden_holdings_count_and_ordinary_ones_fit(installed, walls):
    folder, uid = installed
    machine.require(walls, uid=uid)
    kernel = {"user_namespaces": "mount-namespace" in walls}
    found = installation.drive(
        folder, uid, "holders", bubblewrap="bubblewrap" in walls, kernel=kernel
    )
    assert found == holders.EXPECTED


@pytest.mark.parametrize("name", holders.PIECES)
async def test_a_session_is_charged_for_what_earlier_steps_hold(local, name):
    async with local.session() as session:
        (await session.run(PRELUDE, limits=LIMITS)).raise_for_error()
        outcomes = []
        while len(outcomes) < 24 and set(outcomes) <= {"ok"}:
            outcomes.append(outcome(await session.run(holders.PIECES[name], limits=LIMITS)))
    assert outcomes[:3] == ["ok"] * 3
    assert outcomes[-1] == holders.EXPECTED[name]


async def test_a_session_gets_back_what_it_lets_go_of(local):
    def memory_files():
        paths = (
            Path(f"/proc/{process.pid}/fd").iterdir()
            for process in psutil.Process().children(recursive=True)
        )
        return sum("memfd:piece" in os.path.realpath(path) for each in paths for path in each)

    async with local.session() as session:
        for code in (PRELUDE, "kept = [memory_file() for _ in range(6)]"):
            (await session.run(code, limits=LIMITS)).raise_for_error()
        assert memory_files() >= 6
        result = await session.run("for d in kept: os.close(d)\nx = b'x' * 48 * MIB", limits=LIMITS)
        assert (outcome(result), memory_files()) == ("ok", 0)


async def test_a_large_map_that_is_not_touched_is_not_charged_in_full(local):
    limits = Limits(memory_bytes=memory.most_shared_memory_bytes() + 1024 * MIB)
    code = f"import mmap\nm = mmap.mmap(-1, {2 * limits.memory_bytes})\nm[0] = 1"
    assert outcome(await local.run(code, limits=limits)) == "ok"


async def test_a_neighbours_shared_memory_is_not_charged(local):
    async with local.session() as small, local.session() as large:
        code = "touched(mapped(PIECE, SHARED | ANONYMOUS)); send_and_close(memory_file())"
        (await small.run(PRELUDE + code, limits=LIMITS)).raise_for_error()
        (await large.run(PRELUDE + "for _ in range(24): memory_file()")).raise_for_error()
        assert outcome(await small.run("1", limits=LIMITS)) == "ok"


@pytest.mark.parametrize("pieces", [1, 24])
async def test_more_maps_than_a_scan_reads_hide_nothing(local, pieces):
    code = f"""
for n in range(60_000): libc.mmap(None, PAGE, n % 2, PRIVATE | ANONYMOUS, -1, 0)
for _ in range(4):
    if os.fork() == 0: time.sleep(60); os._exit(0)
for _ in range({pieces}): libc.munmap(touched(mapped(PIECE, SHARED | ANONYMOUS)), PIECE - PAGE)
"""
    expected = "ok" if pieces == 1 else "memory_bytes"
    assert outcome(await local.run(PRELUDE + code, limits=LIMITS)) == expected


async def test_the_ways_that_cannot_be_counted_are_refused(local):
    code = """
import errno
def refusal(result): return errno.errorcode[ctypes.get_errno()] if result == -1 else result
stack = ctypes.create_string_buffer(2**16)
top, pause = ctypes.c_void_p(ctypes.addressof(stack) + 2**16), libc.pause
THREAD_WITH_OWN_DESCRIPTORS = 0x100 | 0x800 | 0x10000
[
    refusal(libc.shmget(0, 0, 0o600)),
    refusal(libc.syscall(447, 0)),
    refusal(libc.syscall(436, 1000, 1000, 2)),
    refusal(libc.clone(pause, top, THREAD_WITH_OWN_DESCRIPTORS, None)),
]
"""
    result = await local.run(PRELUDE + code)
    assert result.raise_for_error().value == ["EPERM", "ENOSYS", "ENOSYS", "EPERM"]


@pytest.mark.parametrize("provider", ["unconfined"], indirect=True)
@pytest.mark.parametrize(
    "piece",
    [
        holders.PIECES["a map out of the page tables"],
        holders.PIECES["one page of a memory file"],
        holders.PIECES["a memory file in flight"],
        # It is marked for removal at once, so it goes when the program does.
        "n = libc.shmget(0, PIECE, 0o600); a = libc.shmat(n, None, 0); libc.shmctl(n, 0, None); "
        "drop_pages(touched(a))",
    ],
    ids=["map", "mapped memory file", "memory file in flight", "System V"],
)
async def test_without_a_broker(runtime, piece):
    code = f"{PRELUDE}libc.shmat.restype = ctypes.c_void_p\nfor _ in range(24): {piece}"
    assert outcome(await runtime.run(code, limits=LIMITS)) == "memory_bytes"


async def test_a_scan_gives_way_to_other_work_and_gives_up(monkeypatch):
    monkeypatch.setattr(scan, "_SLICE_SECONDS", -1)
    (me, *_) = processes.tree(os.getpid(), adopts=True)
    for steps, is_complete in [(10**6, True), (10, False)]:
        monkeypatch.setattr(scan, "_MAX_STEPS", steps)
        count, turns = scan.Scan(("/nowhere/",)), 0
        taking = asyncio.ensure_future(count.take([me]))
        while not taking.done():
            turns += 1
            await asyncio.sleep(0)
        await taking
        assert count.is_complete == is_complete
        assert 5 < turns < steps + 5
