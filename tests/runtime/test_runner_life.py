"""The real runner when its host, or a part of itself, goes away."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from remote_runtime import Limits, Runtime
from remote_runtime.host import bundle
from remote_runtime.providers.local import LocalProvider
from tests.support.endings import ending
from tests.support.leaks import about, eventually, live_descendants, running_commands

HOST = """
import os, sys, time
from remote_runtime import SyncRuntime
runtime = SyncRuntime(heartbeat_seconds=float(sys.argv[1]))
def announce():
    if os.fork() == 0:  # a copy of the host, which must not keep the runner's stdin open
        sys.stdin.read()
        os._exit(0)
    print("running", flush=True)
runtime.run('''
import ctypes, subprocess
subprocess.Popen(["sleep", "100"], start_new_session=True)
announce()
ctypes.PyDLL(None).sleep(100)
''', bindings={"announce": announce})
"""


@pytest.mark.parametrize("bubblewrap", ["", "false"])
@pytest.mark.parametrize(("blow", "heartbeat"), [(signal.SIGKILL, 60), (signal.SIGSTOP, 0.2)])
def test_nothing_outlives_the_host(monkeypatch, bubblewrap, blow, heartbeat):
    monkeypatch.setenv("REMOTE_RUNTIME_LOCAL_BUBBLEWRAP", bubblewrap)
    command = [sys.executable, "-W", "ignore", "-c", HOST, str(heartbeat)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        try:
            assert host.stdout.readline() == b"running\n"
            assert len(live_descendants()) >= 6
            host.send_signal(blow)
            hosts = 1 if blow == signal.SIGKILL else 2
            assert eventually(lambda: len(live_descendants()) == hosts), live_descendants()
            assert os.listdir(os.environ["TMPDIR"]) == []
        finally:
            host.kill()


def runner_processes():
    """The supervisor and the fork server."""
    return [p for p in live_descendants() if about(p, "cmdline")[:1] == [sys.executable]][:2]


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap"], indirect=True)
@pytest.mark.parametrize("part", [0, 1], ids=["supervisor", "fork server"])
async def test_a_killed_runner_takes_its_runs_with_it_and_is_replaced(runtime, part):
    code = """
import subprocess, time
subprocess.Popen(['sleep', '100'], start_new_session=True)
strike()
time.sleep(100)
"""
    result = await runtime.run(code, bindings={"strike": lambda: runner_processes()[part].kill()})
    assert ending(result) == ("worker-exit", "stream")
    assert live_descendants() == []
    assert (await runtime.run("1")).ok


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap"], indirect=True)
async def test_a_frozen_runner_is_noticed(provider):
    async with Runtime(provider, heartbeat_seconds=0.3) as runtime:
        result = await runtime.run(
            "freeze()", bindings={"freeze": lambda: runner_processes()[0].suspend()}
        )
    assert ending(result) == ("worker-exit", "stream")
    assert "silent" in result.error.message


async def test_dead_spares_are_passed_over(local):
    await local.run("1")
    server = runner_processes()[1]
    assert eventually(lambda: len(server.children()) == 2)
    spares = server.children()
    for spare in spares:
        with suppress(psutil.NoSuchProcess):  # one may be the first run's worker, on its way out
            spare.kill()
    psutil.wait_procs(spares)
    assert (await local.run("1")).ok


async def test_a_runner_that_gave_up_on_a_blocked_host_is_replaced():
    async with Runtime(heartbeat_seconds=0.2) as runtime:
        first = await runtime.run("1")
        assert eventually(lambda: not live_descendants())  # blocks the event loop meanwhile
        second = await runtime.run("1")
    assert second.raise_for_error().usage.sandbox_id != first.usage.sandbox_id


class Tampering(LocalProvider):
    def __init__(self, change):
        super().__init__()
        self.change = change

    async def create(self, spec):
        sandbox = await super().create(spec)
        self.change(sandbox)
        return sandbox


def overwrite_the_upload(sandbox):
    sandbox.write_file = lambda name, data: asyncio.to_thread(sandbox.store, name, data + b"#")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (overwrite_the_upload, "the runner was changed after its upload"),
        (lambda sandbox: setattr(sandbox, "python", "/no/such/python"), "/no/such/python"),
        (lambda sandbox: setattr(sandbox, "python", "/bin/true"), "exited with status 0"),
    ],
)
async def test_a_runner_that_does_not_start_is_a_spawn_failure(change, cause):
    async with Runtime(Tampering(change)) as runtime:
        result = await runtime.run("1")
    assert (ending(result), result.error.may_have_run) == (("worker-exit", "spawn"), False)
    assert cause in result.error.message


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"PROTOCOL_VERSION = 1", b"PROTOCOL_VERSION = 99", "protocol"),
        (b"os.chdir(work)", b"os.chdir(work + work)", "No such file"),
    ],
)
async def test_a_spawn_that_fails_later_is_typed(monkeypatch, old, new, cause):
    altered = bundle.runner().replace(old, new)
    monkeypatch.setattr(bundle, "runner", lambda: altered)
    async with Runtime() as runtime:
        result = await runtime.run("1")
    assert (ending(result), result.error.may_have_run) == (("worker-exit", "spawn"), False)
    assert cause in result.error.message


async def test_the_unconfined_mode_needs_nothing_of_linux(monkeypatch):
    portable = bundle.runner().replace(rb"sys.platform == \"linux\"", b"False")
    assert portable != bundle.runner()
    portable = portable.replace(b"/proc/", b"/no-proc/")
    monkeypatch.setattr(bundle, "runner", lambda: portable)
    code = (
        "from subprocess import *\nchild = Popen(['sleep', '60'])\nx = b'x' * 2**27\nchild.wait()"
    )
    async with Runtime("unconfined", limits=Limits(memory_bytes="64MiB")) as runtime:
        result = await runtime.run(code)
        assert "sleep" not in [about(process, "name") for process in live_descendants()]
    assert (ending(result), result.usage.isolation) == (
        ("memory-limit", "program"),
        ("unconfined",),
    )


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap"], indirect=True)
async def test_a_child_that_is_given_to_the_fork_server_is_gone_before_the_result(runtime):
    """The worker then has no children, which is when its result need not wait for its death."""
    code = """
import ctypes, os, platform
clone = {'x86_64': 56, 'aarch64': 220}[platform.machine()]
CLONE_PARENT, SIGCHLD = 0x8000, 17
reader, writer = os.pipe()
if ctypes.PyDLL(None).syscall(clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0) == 0:
    os.execvp('sleep', ['sleep', '308'])
os.close(writer)
os.read(reader, 1)
"""
    for _ in range(5):
        (await runtime.run(code)).raise_for_error()
        assert "sleep 308" not in running_commands()
