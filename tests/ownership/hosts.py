"""Hosts in processes of their own, to be killed."""

import json
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.cli.command import command
from tests.support.leaks import eventually, live_descendants

_HOST = """
import os, sys, time
from remote_runtime import SyncRuntime
from remote_runtime.providers.registry import provider_named

name, moment, options = sys.argv[1:]
provider = provider_named(name, **eval(options))

def halt(*_):
    print("there", flush=True)
    time.sleep(100)

async def create_then_halt(spec, create=provider.create):
    await create(spec)
    halt()

def fork_then_halt():
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    halt()

if moment in ("prepare", "create"):
    setattr(provider, moment, halt)
elif moment == "created":
    provider.create = create_then_halt
bindings = {"halt": fork_then_halt if moment == "forked" else halt}
print(SyncRuntime(provider).run("halt()", bindings=bindings).to_text(), flush=True)
"""


@contextmanager
def host(provider, moment="running", **options):
    """A host that halts at `moment`. With "creating", it is for the engine to hold it."""
    arguments = [sys.executable, "-W", "ignore", "-c", _HOST, provider, moment, repr(options)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            if moment != "creating":
                assert process.stdout.readline() == b"there\n"
            yield process
        finally:
            process.kill()


def guardians():
    found = []
    for process in live_descendants():
        try:
            if any(part.endswith("guardian.py") for part in process.cmdline()[:3]):
                found.append(process)
        except psutil.NoSuchProcess:
            continue
    return found


def kill_with_its_guardian(process):
    theirs = [guardian for guardian in guardians() if guardian.ppid() == process.pid]
    for guardian in theirs:
        guardian.kill()
    assert eventually(lambda: not set(theirs) & set(guardians()))
    process.kill()
    process.wait()


def reported(*arguments, status=0):
    finished = command(*arguments, "--json")
    assert finished.returncode == status, finished.stderr + finished.stdout
    return json.loads(finished.stdout)
