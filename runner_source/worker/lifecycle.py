"""A worker's life: confine itself, wait as a spare, run one program, wait to be killed."""

from __future__ import annotations

import math
import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from remote_runtime.protocol.messages import MessageKind
from remote_runtime.protocol.values import decode_value
from runner_source import folders
from runner_source.confinement.walls import Walls
from runner_source.meter import task_ceiling
from runner_source.worker import program, streams, stubs
from runner_source.worker.link import Link

try:
    from runner_source.worker import semaphores
except (ImportError, AttributeError):  # a Python without `multiprocessing` locks
    _HAS_SEMAPHORES = False
else:
    _HAS_SEMAPHORES = True

READY, FAILED, STARTED, DONE = b"r", b"f", b"s", b"d"
"""What a worker tells the supervisor. `FAILED` is followed by the reason."""

OWN_FILES_BYTES = 8 * folders.ENTRY_BYTES
"""An allowance for what the worker itself puts in the run's folder, besides the source."""


def live(walls: Walls, folder: str, stdout: int, stderr: int, data: int, control: int) -> None:
    os.setsid()
    for source, target in ((stdout, 1), (stderr, 2)):
        os.dup2(source, target)
        os.close(source)
    supervisor = socket.socket(fileno=control)
    link = Link(socket.socket(fileno=data))
    try:
        folder, listener = walls.enclose(folder)
        _furnish(walls, folder)
    except OSError as error:
        supervisor.send(FAILED + str(error).encode())
        return
    socket.send_fds(supervisor, [READY], [] if listener is None else [listener])
    if listener is not None:
        os.close(listener)

    inputs = {}
    for message in link.incoming:
        if message.kind == MessageKind.INPUTS:
            inputs = decode_value(message.body or b"", envelope=1)
        elif message.kind == MessageKind.PROGRAM:
            request = decode_value(message.body or b"")
            _set_backstops(request, walls)
            names = {**inputs, **stubs.build(request, link)}
            del inputs, message
            supervisor.send(STARTED)
            program.run(request, names, os.path.join(folder, "program.py"), link)
            supervisor.send(DONE)
            # Staying alive keeps the tree in one piece for the supervisor's last look at it.
            supervisor.recv(1)
            return


def _furnish(walls: Walls, folder: str) -> None:
    """Give the process the surroundings of a freshly started interpreter."""
    work = os.path.join(folder, f"work-{os.urandom(4).hex()}")
    os.mkdir(work)
    os.chdir(work)
    # Opened only now: a descriptor from before would lead to a mount that is not read-only.
    empty = os.open(os.devnull, os.O_RDONLY)
    os.dup2(empty, 0)
    os.close(empty)
    streams.install()
    signal.signal(signal.SIGINT, signal.default_int_handler)

    os.environ.update(HOME=folder, TMPDIR=folder, PWD=work, PYTHONUNBUFFERED="1")
    os.environ.update(walls.policy.env)
    time.tzset()
    search_path = list(filter(None, walls.policy.env.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path[:0] = [work, *search_path]
    if _HAS_SEMAPHORES and not (walls.private_mounts or walls.policy.unconfined):
        site = os.path.join(folder, ".site")
        os.mkdir(site)
        loader: Any = semaphores.__loader__
        with open(os.path.join(site, "sitecustomize.py"), "w", encoding="utf-8") as file:
            file.write(loader.get_source(semaphores.__name__))
        os.environ["PYTHONPATH"] = os.pathsep.join([site, *search_path])
        semaphores.install(site)


def _set_backstops(request: dict[str, Any], walls: Walls) -> None:
    """The supervisor enforces the limits. These bound what can happen between two of its looks."""
    limits = request["limits"]
    backstops = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_CPU: math.ceil(limits["cpu_seconds"]) + 1,
        # Generous, because thread stacks and allocators reserve far more than they touch.
        resource.RLIMIT_DATA: limits["memory_bytes"] + 2**31,
        resource.RLIMIT_FSIZE: limits["disk_bytes"]
        + 4 * len(request["code"])
        + 2 * OWN_FILES_BYTES,
    }
    if walls.private_mounts:  # only in its own user namespace is this counted for the run alone
        backstops[resource.RLIMIT_NPROC] = task_ceiling(limits["processes"]) + 1
    for kind, value in backstops.items():
        with suppress(ValueError, OSError):  # a lower one is already in force
            resource.setrlimit(kind, (value, value))
