"""The runner's entry: agree terms with the host, supervise, and leave nothing behind."""

from __future__ import annotations

import asyncio
import json
import os
import resource
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from remote_runtime.protocol.frames import (
    CHUNK_BYTES,
    PROTOCOL_VERSION,
    FrameDecoder,
    FrameType,
    encode_frame,
    pack_fields,
)
from runner_source import folders, fork_server, processes
from runner_source.confinement.walls import IsolationError, Walls, survey
from runner_source.policy import Policy
from runner_source.supervisor import Supervisor
from runner_source.worker.surroundings import PreloadError

_SETUP_PATIENCE_SECONDS = 300


def main(runner_path: str) -> NoReturn:
    folder = os.path.dirname(os.path.realpath(runner_path))
    problem = None
    try:
        problem = _serve(folder)
    except (IsolationError, PreloadError) as error:
        os.write(1, encode_frame(FrameType.REFUSED, 0, pack_fields(reason=str(error))))
    except BaseException:
        problem = traceback.format_exc()
    try:
        if problem:
            print(problem, file=sys.stderr, flush=True)
    finally:
        processes.end_children(patience_seconds=3)
        folders.remove(folder)
        os._exit(1 if problem else 0)


def _serve(folder: str) -> str | None:
    os.chdir("/")
    os.umask(0o022)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, children's statuses are lost
    decoder = FrameDecoder()
    terms = _read_setup(decoder)
    if terms is None:
        return "the host sent no set-up"
    if (version := terms.pop("version", None)) != PROTOCOL_VERSION:
        return f"the host speaks protocol {version}, and this runner {PROTOCOL_VERSION}"

    walls = survey(Policy(folder=folder, **terms))
    if walls.seccomp:
        walls.filter()  # built once, here, for every worker
    server = fork_server.start(walls)
    try:
        with suppress(ValueError, OSError):  # each run takes five descriptors
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
        # Not `asyncio.run`: once the host has gone there is nothing to wind down gently.
        return asyncio.new_event_loop().run_until_complete(_supervise(walls, server, decoder))
    finally:
        # The fork server takes this as its cue to end every run, and hangs up when it has.
        with suppress(OSError):
            server.shutdown(socket.SHUT_WR)
            server.settimeout(5)
            while server.recv(65536):
                pass


async def _supervise(walls: Walls, server: socket.socket, decoder: FrameDecoder) -> str | None:
    return await Supervisor(walls, server, decoder).serve()


def _read_setup(decoder: FrameDecoder) -> dict[str, Any] | None:
    while select.select([0], [], [], _SETUP_PATIENCE_SECONDS)[0]:
        data = os.read(0, CHUNK_BYTES)
        if not data:
            break
        for frame in decoder.feed(data):
            if frame.type == FrameType.SETUP:
                terms: dict[str, Any] = json.loads(frame.payload)
                return terms
    return None
