"""`session.files`, and what a run says of the files that it changed."""

import asyncio
import errno
import os
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remote_runtime import FileEntry, Limits, Runtime, RuntimeClosedError, SyncRuntime
from remote_runtime.protocol.names import is_inner_link, is_wanted
from remote_runtime.testing import FakeProvider, fails, returns

pytestmark = pytest.mark.shares_runtimes

SH = {"language": "shell"}


async def error_of(operation):
    with pytest.raises(OSError, match=r"\[Errno") as caught:
        await operation
    return caught.value.errno


async def check_the_four_operations(runtime):
    async with runtime.session(files={"seed.txt": b"seed"}) as session:
        files = session.files
        assert await files.read("seed.txt") == b"seed"
        await files.write("seed.txt", "żółw")
        await files.write(PurePosixPath("a/b/large"), large := os.urandom(3_000_000))
        await files.write("a/empty", b"")
        assert await files.list() == [FileEntry("a", "folder", 0), FileEntry("seed.txt", "file", 7)]
        assert [await files.read(name) for name in ("./a/b/large", "a/empty")] == [large, b""]
        assert [
            await error_of(files.read("missing")),
            await error_of(files.list("missing")),
            await error_of(files.remove("missing")),
            await error_of(files.read("a")),
            await error_of(files.write("a", b"")),
            await error_of(files.list("seed.txt")),
            await error_of(files.write("seed.txt/x", b"")),
            await error_of(files.remove(".")),
            await error_of(files.write("a/../../x", b"")),
            await error_of(files.read("/etc/hostname")),
        ] == [
            *[errno.ENOENT] * 3,
            *[errno.EISDIR] * 2,
            *[errno.ENOTDIR] * 2,
            errno.EINVAL,
            *[errno.EACCES] * 2,
        ]
        await files.remove("a")
        result = await session.run("None")
        assert (result.files, result.deleted_files, result.state_lost) == ({}, [], False)
        assert await files.read("seed.txt") == "żółw".encode(), "the first files come only once"
        assert len(await files.list()) == 1
    with pytest.raises(RuntimeClosedError):
        await files.list()


async def test_the_four_operations(runtime):
    await check_the_four_operations(runtime)


async def test_a_fake_has_them_too_and_spends_no_script_on_them(fake, faked):
    async def edit(program):
        program.write_file("made", b"x")
        program.delete_file("old")

    fake.script(returns(), edit, fails("worker-exit"))
    await check_the_four_operations(faked)
    async with faked.session(files={"old": b""}) as session:
        assert (await session.run("")).deleted_files == ["old"]
        assert [entry.name for entry in await session.files.list()] == ["made"]
        assert (await session.run("")).files_lost
        assert [entry.name for entry in await session.files.list()] == ["old"]


def test_without_await():
    with SyncRuntime(FakeProvider()) as runtime, runtime.session() as session:
        session.files.write("a", "1")
        assert (session.files.read("a"), len(session.files.list())) == (b"1", 1)
        session.files.remove("a")
        with pytest.raises(FileNotFoundError):
            session.files.read("a")


async def test_they_work_while_the_first_step_is_going(runtime):
    code = "cp seed early; until [ -e go ]; do sleep 0.01; done; cat go"
    async with runtime.session(files={"seed": b"1"}, **SH) as session:
        step = asyncio.create_task(session.run(code))
        await asyncio.sleep(0)
        assert await session.files.read("seed") == b"1"
        await session.files.write("go", "now")
        result = await step
    assert (result.stdout, result.files) == ("now", {"early": b"1"})


async def test_many_at_once_open_the_folder_once(local):
    async with local.session(files={"seed": b"1"}) as session:
        writes = [session.files.write(f"d/{n}", f"{n}") for n in range(50)]
        await asyncio.gather(session.files.remove("seed"), *writes)
        code = "import os\n[os.listdir(), len(os.listdir('d'))]"
        assert (await session.run(code)).value == [["d"], 50]


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap", "unconfined"], indirect=True)
async def test_links_are_followed_only_inside(runtime, tmp_path):
    (tmp_path / "secret").write_text("the host's")
    plant = """
mkdir d; echo in >d/f; chmod 755 d/f; mkfifo pipe
ln -s d/f near; ln -s "$PWD/d" whole; ln -s loop loop
ln -s "$outside" out; ln -s "$outside/secret" secret; ln -s .. up; ln -s . here
pwd
"""
    async with runtime.session(inputs={"outside": str(tmp_path)}, **SH) as session:
        work, files = (await session.run(plant)).stdout.strip(), session.files
        for name in ("near", "whole/f", f"{work}/d/../near"):
            assert await files.read(name) == b"in\n"
        for name in ("secret", "out/secret", "up/x", "here/../x", f"{work}x/y", f"{work}/../x"):
            assert await error_of(files.read(name)) == errno.EACCES
            assert await error_of(files.write(name, b"x")) == errno.EACCES
        assert await error_of(files.list("out")) == errno.EACCES
        assert await error_of(files.remove("out/secret")) == errno.EACCES
        assert await error_of(files.read("loop")) == errno.ELOOP
        assert await error_of(files.read("pipe")) == errno.EINVAL
        await files.remove("out")
        await files.write("near", "#!/bin/sh\necho still runs")
        assert (await session.run("[ -L near ] && d/f")).stdout == "still runs\n"
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("secret", "the host's")]


@pytest.mark.parametrize("provider", ["no-bubblewrap"], indirect=True)
async def test_a_name_that_is_swapped_meanwhile_leads_nowhere(runtime, tmp_path):
    (tmp_path / "f").write_text("the host's")
    swap = """
import os, threading, time
os.mkdir('folder'); open('folder/f', 'w').write('ours'); os.symlink(outside, 'link')
def swap():
    end = time.time() + 60
    while time.time() < end:
        for name in ('folder', 'link'):
            os.rename(name, 'swapped'); time.sleep(0); os.rename('swapped', name)
threading.Thread(target=swap).start()
"""
    async with runtime.session(inputs={"outside": str(tmp_path)}, background=True) as session:
        await session.run(swap)
        seen, tries = set(), 0
        while tries < 300 or not {b"ours", errno.EACCES} <= seen:
            tries += 1
            try:
                seen.add(await session.files.read("swapped/f"))
            except OSError as error:
                seen.add(error.errno)
    assert b"the host's" not in seen


async def test_they_are_under_the_sessions_limits(local):
    limits = Limits(disk_bytes="1MiB", message_bytes=700_000)
    async with local.session(limits=limits) as session:
        files = session.files
        assert await error_of(files.write("a", bytes(700_001))) == errno.EFBIG
        for _ in range(3):  # Replacing a file frees its room.
            await files.write("a", bytes(700_000))
        assert await error_of(files.write("b", bytes(700_000))) == errno.ENOSPC
        await files.remove("a")
        await files.write("b", bytes(700_000))
        assert (await session.run("open('b', 'ab').write(b'more')")).ok
        assert await error_of(files.read("b")) == errno.EFBIG


async def test_a_sandbox_that_cannot_be_made_is_an_os_error(fake, faked):
    fake.fail("create")
    async with faked.session() as session:
        with pytest.raises(ConnectionError, match="creating the sandbox"):
            await session.files.list()
        assert await session.files.list() == []


async def test_after_a_lost_sandbox_they_start_afresh_and_say_so(fake, faked):
    fake.script(returns())
    async with faked.session() as session:
        await session.files.write("a", b"")
        destroying = fake.hold("destroy")
        fake.sandboxes[0].processes[0].exit()
        await destroying.reached()
        destroying.release()
        with pytest.raises(FileNotFoundError, match="earlier files were lost"):
            await session.files.read("a")
        assert (await session.run("")).files_lost


async def test_closing_ends_an_operation_that_waits_for_a_sandbox():
    fake = FakeProvider()
    creating = fake.hold("create")
    async with Runtime(fake) as runtime:
        session = runtime.session()
        listing = asyncio.create_task(session.files.list())
        await creating.reached()
        await session.aclose()
        assert await error_of(listing) == errno.ECONNABORTED
        creating.release()


async def test_return_files_chooses_among_a_steps_own_changes(local):
    write = "mkdir -p out/deep; for f in $1.csv $1.txt out/$1.txt out/deep/$1.csv; do :>$f; done"
    async with local.session(return_files=False, **SH) as session:
        choices = [{}, {"return_files": ["*.csv"]}, {"return_files": "/out/*.txt"}]
        results = [await session.run(write, args=[f"{n}"], **it) for n, it in enumerate(choices)]
        last = await session.run(":>new; rm 0.csv", return_files=True)
    assert [sorted(result.files) for result in (*results, last)] == [
        *([], ["1.csv", "out/deep/1.csv"], ["out/2.txt"], ["new"])
    ]
    assert (last.deleted_files, [it.skipped_files for it in results]) == (["0.csv"], [{}] * 3)


async def test_a_run_names_deletions_modes_and_links(runtime):
    given = dict.fromkeys(("gone", "d/e/gone", "moved", "mode", "same", "line\nbreak"), b"x")
    code = "rm -r gone d line*; mv moved new; chmod 4750 mode; ln -s new near; ln -s ../x far"
    result = await runtime.run(code, files=given, **SH)
    assert result.deleted_files == ["d/e/gone", "gone", "line\nbreak", "moved"]
    assert (result.file_modes, result.links) == ({"new": 0o644, "mode": 0o750}, {"near": "new"})
    assert "Files deleted: d/e/gone" in result.to_text()


async def test_only_a_programs_own_deletions_are_named(local):
    async with local.session(files={"d/old": b"", "d/x": b""}, **SH) as session:
        await session.files.remove("d")
        await session.files.write("d/x", b"")
        assert await error_of(session.files.remove("d/.")) == errno.EINVAL
        assert await error_of(session.files.write("e/", b"")) == errno.EISDIR
        assert (await session.run("rm d/x")).deleted_files == ["d/x"]

        await session.run("seq 500 | xargs touch")
        steps = asyncio.gather(*(session.run(":") for _ in range(10)))
        while not steps.done():
            await session.files.write("brief", b"")
            await session.files.remove("brief")
        assert [(it.files, it.deleted_files) for it in await steps] == [({}, [])] * 10


async def test_deletions_among_many_files_are_all_named(local):
    async with local.session(return_files=False, **SH) as session:
        await session.run("mkdir d; cd d; seq -f 'a-rather-long-name-%g' 5000 | xargs touch; cd ..")
        assert len((await session.run("rm -r d")).deleted_files) == 5000
        assert (await session.run(":")).deleted_files == []


@pytest.mark.parametrize(
    ("pattern", "wanted", "unwanted"),
    [
        ("*.csv", ["a.csv", "d/e/a.csv"], ["a.csv.gz", "A.CSV"]),
        ("out", ["out", "out/a", "d/out/a"], ["output"]),
        ("./out/*.png", ["out/a.png"], ["out/d/a.png", "d/out/a.png"]),
        ("* !*.txt keep.txt", ["a", "d/keep.txt"], ["b.txt"]),
        ("**/t?/**/x", ["t1/x", "a/t1/b/c/x"], ["t12/x", "x"]),
    ],
)
def test_patterns(pattern, wanted, unwanted):
    assert [name for name in wanted + unwanted if is_wanted(name, pattern.split())] == wanted


def paths(parts):
    return st.lists(st.sampled_from(parts), min_size=1, max_size=4).map("/".join)


@given(paths(["a", "b"]), paths(["a", "b", ".", "..", ""]))
def test_an_inner_link_never_climbs_out(name, target):
    if is_inner_link(name, target):
        assert os.path.normpath(f"/top/{os.path.dirname(name)}/{target}/x").startswith("/top/")
