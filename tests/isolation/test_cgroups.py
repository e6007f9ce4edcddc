"""Runs in a cgroup that the test makes and names, and which cgroups count as delegated."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from remote_runtime import Limits, Runtime
from remote_runtime.providers.local import LocalProvider, cgroups
from tests.isolation import holders, machine
from tests.isolation.holders import MIB, outcome
from tests.support.e2b_standin.cgroup import MemoryCgroup, can_limit_memory
from tests.support.leaks import about, eventually
from tests.support.node import needs_node


def inside(path):
    return sorted(str(each.relative_to(path)) for each in path.rglob("*") if each.is_dir())


@pytest.fixture
def cgroup():
    if not can_limit_memory():
        pytest.skip("this process may not make a memory cgroup")
    made = MemoryCgroup(f"named-{os.getpid()}", 2**30)
    yield made.path
    left = inside(made.path)
    for name in reversed(left):
        (made.path / name).rmdir()
    made.remove()
    assert left == []


@pytest.fixture(params=[True, False], ids=["bubblewrap", "no-bubblewrap"])
async def confined(request, cgroup):
    machine.require(["bubblewrap" if request.param else "landlock"])
    async with Runtime(LocalProvider(bubblewrap=request.param, cgroup=cgroup)) as runtime:
        yield runtime


async def test_hidden_holdings_count_and_ordinary_ones_fit(confined):
    assert "cgroup" in (await confined.run("1")).usage.isolation
    assert await holders.outcomes(confined) == holders.EXPECTED


async def test_the_kernel_stops_what_sampling_cannot_see(confined):
    """What waits in sockets is in no count but the cgroup's."""
    code = """
import contextlib, socket
pairs = [socket.socketpair() for _ in range(400)]
for end in (end for pair in pairs for end in pair):
    end.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        for _ in range(3): end.send(bytes(2**16))
"""
    assert outcome(await confined.run(code, limits=Limits(memory_bytes=64 * MIB))) == "memory_bytes"


async def test_the_cache_of_files_is_not_charged(confined):
    code = "import os\nwith open(os.path.expanduser('~/f'), 'wb') as f:\n"
    code += "    for _ in range(160): f.write(bytes(2**20)); os.fsync(f)"
    assert outcome(await confined.run(code, limits=Limits(memory_bytes=96 * MIB))) == "ok"


async def test_each_step_has_its_own_limit(confined):
    async with confined.session() as session:
        steps = [("1", 64), ("x = b'x' * 100 * 2**20", 256), ("1", 64), ("1", 64)]
        found = [
            outcome(await session.run(code, limits=Limits(memory_bytes=mib * MIB)))
            for code, mib in steps
        ]
    assert found == ["ok", "ok", "memory_bytes", "ok"]


@needs_node
async def test_a_node_session_is_in_a_cgroup(confined, cgroup):
    async with confined.session(language="typescript") as session:
        code = "require('fs').readFileSync('/proc/self/cgroup', 'utf8')"
        assert f"{cgroup.name}/remote-runtime-" in (await session.run(code)).raise_for_error().value


async def test_a_program_can_neither_leave_nor_change_it(confined, cgroup):
    code = """
import os
name = [line for line in open('/proc/self/cgroup') if 'worker-' in line][0].split('/')[-2:]
sandbox = f'{top}/{name[0]}'
own = f'{sandbox}/{name[1].strip()}'
limit = own + ('/memory.max' if unified else '/memory.limit_in_bytes')
def write(path, text): os.write(os.open(path, os.O_WRONLY), text)
done = []
for number, attempt in enumerate([
    lambda: write(f'{top}/cgroup.procs', b'0'),
    lambda: write(f'{sandbox}/cgroup.procs', b'0'),
    lambda: write(limit, b'1000000000'),
    lambda: os.chmod(limit, 0o400),
    lambda: os.mkdir(f'{own}/inner'),
    lambda: os.rename(own, f'{own}-moved'),
]):
    try: attempt()
    except OSError: continue
    done.append(number)
done
"""
    inputs = {"top": str(cgroup), "unified": (cgroup / "cgroup.controllers").exists()}
    assert (await confined.run(code, inputs=inputs)).raise_for_error().value == []


async def test_a_runs_cgroup_goes_when_it_does(confined, cgroup):
    code = "[line for line in open('/proc/self/cgroup') if 'worker-' in line][0].split('/')[-2:]"
    sandbox, worker = (await confined.run(code)).raise_for_error().value
    assert (cgroup / sandbox).is_dir()
    assert await asyncio.to_thread(
        eventually, lambda: not (cgroup / sandbox / worker.strip()).exists()
    )


async def test_a_killed_runner_leaves_no_cgroup(confined, cgroup):
    sandbox = (await confined.run("1")).usage.sandbox_id
    for process in psutil.Process().children(recursive=True):
        if any(sandbox in word for word in about(process, "cmdline")):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    await confined.aclose()
    assert inside(cgroup) == []


async def test_a_named_cgroup_that_cannot_be_used_fails_set_up(tmp_path, monkeypatch):
    monkeypatch.setenv("REMOTE_RUNTIME_LOCAL_CGROUP", str(tmp_path))
    async with Runtime("local") as runtime:
        assert "is not a memory cgroup" in (await runtime.run("1")).error.message


# Folders stand in for cgroups of version 2 from here on.


@pytest.fixture
def service(tmp_path, monkeypatch):
    path = tmp_path / "top/a.service"
    (path / "sub").mkdir(parents=True)
    for folder in (path, path / "sub"):
        (folder / "cgroup.controllers").write_text("cpu memory\n")
        (folder / "cgroup.procs").write_text(f"{os.getpid()}\n")
        (folder / "cgroup.subtree_control").write_text("")
    (tmp_path / "membership").write_text("0::/a.service\n")
    monkeypatch.setattr(cgroups, "_TOP", path.parent)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    return path


def test_owning_a_cgroup_is_not_enough_without_systemds_mark(service):
    assert cgroups.delegated() is None
    try:
        os.setxattr(service, "user.delegate", b"1")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    assert cgroups.delegated() == service
    cgroups._MEMBERSHIP.write_text("0::/a.service/sub\n")
    assert cgroups.delegated() == service
    (service / "cgroup.controllers").write_text("cpu\n")
    assert cgroups.delegated() is None


def test_the_host_moves_aside_but_moves_no_other_program(service):
    (service / "cgroup.procs").write_text(f"{os.getpid()}\n{os.getppid()}\n")
    with pytest.raises(OSError, match="other programs"):
        cgroups.make(service, "box")
    assert inside(service) == ["sub"]
    (service / "cgroup.procs").write_text(f"{os.getpid()}\n")
    made = Path(cgroups.make(service, "box"))
    assert (service / "remote-runtime-host/cgroup.procs").read_text() == str(os.getpid())
    assert {(path / "cgroup.subtree_control").read_text() for path in (service, made)} == {
        "+memory"
    }
