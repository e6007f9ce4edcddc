"""An environment is built once, arrives whole, is bounded, and leaves nothing behind."""

import asyncio
import os
import random
import stat
import subprocess
import sys
import tarfile
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remote_runtime.packages import build
from remote_runtime.packages.archive import pack
from remote_runtime.packages.cache import PackageCache
from remote_runtime.packages.failures import PackageError, safe_reason, secrets_among
from remote_runtime.packages.requirements import parse
from tests.packages.support import HERE, entries, failure, get
from tests.support.leaks import eventually, live_descendants

HOST = f"""
import asyncio, sys
from remote_runtime.packages.cache import PackageCache
from remote_runtime.packages.requirements import parse
from remote_runtime.packages.target import Target

print(flush=True)
built = asyncio.run(PackageCache(sys.argv[1], 2**26).get(parse(["a"]), {HERE!r}, 60))
print(built.key)
"""


def start_host(folder):
    host = subprocess.Popen([sys.executable, "-c", HOST, folder], stdout=subprocess.PIPE, text=True)
    host.stdout.readline()
    return host


async def held(server, call):
    """Starts the call, and returns once it is waiting for the server."""
    server.answering.clear()
    task = asyncio.ensure_future(call)
    assert await asyncio.to_thread(server.asked.wait, 60)
    return task


def add_sized(index, name, size_bytes):
    index.add_wheel(name, files={name: random.Random(0).randbytes(size_bytes)})


async def test_it_is_built_once_however_many_tasks_and_processes_ask(cache, folder, python_index):
    python_index.add_wheel("a")
    tasks = await held(python_index, asyncio.gather(*(get(cache, "a") for _ in range(20))))
    with ExitStack() as stack:
        hosts = [stack.enter_context(start_host(folder)) for _ in range(2)]
        assert entries(folder / "environments") == []
        python_index.answering.set()
        keys = {built.key for built in await tasks} | {host.stdout.read().strip() for host in hosts}

    assert python_index.requests.count("/simple/a/") == 1
    python_index.close()
    built = await get(cache, "A")
    assert keys == {built.key}
    assert bytes.fromhex(built.key)
    assert [path.stat().st_size for path in folder.rglob("*.tar")] == [built.size_bytes]
    assert entries(folder / "builds") == []


async def test_those_who_wait_share_a_failure_and_the_next_tries_again(cache, python_index):
    tasks = await held(python_index, asyncio.gather(*(failure(cache, "a") for _ in range(10))))
    python_index.answering.set()

    assert len(set(await tasks)) == len(python_index.requests) == 1
    python_index.add_wheel("a")
    assert (await get(cache, "a")).versions == {"a": "1.0"}


@pytest.mark.parametrize(("server", "text"), [("python_index", "a"), ("npm_registry", "npm:a")])
async def test_cancelling_ends_its_processes(cache, folder, request, server, text):
    task = await held(request.getfixturevalue(server), get(cache, text))
    assert live_descendants()

    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task

    assert live_descendants() == entries(folder / "builds") == []


async def test_one_who_waits_takes_over_from_a_cancelled_build(cache, python_index):
    python_index.add_wheel("a")
    first = await held(python_index, get(cache, "a"))
    second = asyncio.create_task(get(cache, "a"))
    with pytest.raises(PackageError, match=r"within 0\.1 seconds"):
        await cache.get(parse(["a"]), HERE, 0.1)

    first.cancel()
    await asyncio.wait([first])
    python_index.answering.set()

    assert (await second).versions == {"a": "1.0"}


async def test_the_deadline_ends_a_build(cache, folder, python_index):
    python_index.answering.clear()
    with pytest.raises(PackageError, match=r"within 0\.3 seconds"):
        await cache.get(parse(["a"]), HERE, 0.3)
    assert live_descendants() == entries(folder / "builds") == []


async def test_a_host_that_is_killed_leaves_nothing_that_lasts(cache, folder, python_index):
    python_index.add_wheel("a")
    python_index.answering.clear()
    with start_host(folder) as host:
        python_index.asked.wait(60)
        host.kill()

    assert eventually(lambda: not live_descendants(), 10)
    assert len(entries(folder / "builds")) == 1
    python_index.answering.set()
    assert (await get(cache, "a")).versions == {"a": "1.0"}
    assert entries(folder / "builds") == []


async def test_the_least_recently_used_go_and_stay_readable(folder, python_index):
    cache = PackageCache(str(folder), 250_000)
    for name in "abc":
        add_sized(python_index, name, 100_000)
    a, b = await get(cache, "a"), await cache.get(parse(["b"]), HERE, 60)
    with b.archive:
        await get(cache, "a")
        c = await get(cache, "c")

        assert {path.stem for path in folder.rglob("*.tar")} == {a.key, c.key}
        assert build.size_of(folder) <= 250_000
        assert len(b.archive.read()) == b.size_bytes
    assert (await get(cache, "b")).key != b.key


async def test_one_that_is_too_large_is_refused_and_evicts_nothing(folder, python_index):
    cache = PackageCache(str(folder), 100_000)
    add_sized(python_index, "small", 1)
    add_sized(python_index, "large", 100_000)
    small = await get(cache, "small")

    assert "more than the 100000 bytes" in await failure(cache, "large")
    assert [path.stem for path in folder.rglob("*.tar")] == [small.key]


def test_a_download_that_outgrows_the_cache_is_stopped(tmp_path):
    job = build.Build(tmp_path, build.Deadline(30), max_bytes=1000)
    sparse = "import time; open('big', 'w').truncate(2**30); time.sleep(60)"
    with pytest.raises(PackageError, match="more than the 1000 bytes"):
        job.run([sys.executable, "-c", sparse], {})


@pytest.mark.parametrize("damaged", ["*.tar", "about.json"])
async def test_what_a_crash_cut_short_is_built_again(cache, folder, python_index, damaged):
    python_index.add_wheel("a")
    first = await get(cache, "a")
    os.truncate(*folder.rglob(damaged), 10)

    second = await get(cache, "a")

    assert second.key != first.key
    assert (await get(cache, "a")).key == second.key


async def test_the_folder_is_private(cache, folder):
    folder.mkdir(0o755)
    await get(cache)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    folder.chmod(0o2770)  # as on a volume with `fsGroup`
    await get(cache)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    folder.chmod(0o1777)
    assert "another user" in await failure(cache)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o1777


async def test_a_folder_that_cannot_be_made_is_not_named(cache, folder):
    folder.touch()
    message = await failure(cache)
    assert "File exists" in message
    assert folder.name not in message


@pytest.mark.parametrize("leads_to", ["/", "../package.json", "here/../python", None])
def test_an_archive_has_no_way_out(tmp_path, leads_to):
    job = build.Build(tmp_path.resolve(), build.Deadline(60), 2**20)
    top = job.root / "node_modules"
    (top / "here").symlink_to("../node_modules")
    (top / "file").touch()
    (top / "file").chmod(0o4777)
    (top / "same").hardlink_to(top / "file")
    pack(job, tmp_path / "good.tar")
    with tarfile.open(tmp_path / "good.tar") as archive:
        members = [(m.type, m.mode, m.linkname, m.uname) for m in archive.getmembers()[2:]]
    plain = (tarfile.REGTYPE, 0o755, "", "")
    assert members == [plain, (tarfile.SYMTYPE, 0o755, ".", ""), plain]

    (top / "bad").symlink_to(leads_to) if leads_to else os.mkfifo(top / "bad")
    with pytest.raises(PackageError, match="node_modules/bad"):
        pack(job, tmp_path / "bad.tar")


@given(
    st.text("ABCDEF0123456789_-", min_size=8, max_size=20),
    st.sampled_from(["me:{}@h", "{}@h", "h/{}/simple", "h/simple?token={}", "h:1/a@b/{}"]),
    st.sampled_from(["{url}", "(`{url}`).", "no {secret} here", "/the/cache/builds/{secret}/a"]),
    st.integers(0, 3000),
)
def test_a_reason_is_short_and_holds_no_secret(secret, place, template, padding):
    url = "https://" + place.format(secret)
    output = f"{'x' * padding} {template.format(url=url, secret=secret)}\x1b\n{'y' * padding}"

    reason = safe_reason(output, secrets_among([("UV_INDEX", url)]), "/the/cache")

    assert not any(text in reason for text in (secret, "/the/cache", "\x1b"))
    assert len(reason) < 2100
    if "{url}" in template:  # such as one that the index redirected to
        assert secret not in safe_reason(output, [], "/the/cache")
