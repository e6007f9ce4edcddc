"""The runner's entry: hear the host's set-up, supervise, and leave nothing behind."""

from __future__ import annotations

import asyncio
import os
import resource
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from remote_runtime.protocol import events
from remote_runtime.protocol.frames import CHUNK_BYTES, PROTOCOL_VERSION, FrameError
from remote_runtime.protocol.wire import Wire, line
from runner_source import folders, fork_server, processes
from runner_source.confinement.walls import IsolationError, Walls, survey
from runner_source.policy import Policy
from runner_source.supervisor import connection
from runner_source.supervisor.supervisor import Supervisor
from runner_source.worker.surroundings import PreloadError

_SETUP_PATIENCE_SECONDS = 300


def main(runner_path: str, *, is_resumable: bool) -> NoReturn:
    folder = os.path.dirname(os.path.realpath(runner_path))
    os.chdir("/")
    os.umask(0o022)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, children's statuses are lost
    wire = Wire(lambda: None, is_resumable=is_resumable)
    setup = _read_setup(wire)
    # After an early cut the host starts another runner. Only one may go on, and own the folder.
    if is_resumable and not (setup and connection.claim(folder)):
        os._exit(connection.TRY_AGAIN_STATUS)
    problem = None
    try:
        problem = _serve(folder, wire, setup) if setup else "the host sent no set-up"
    except (IsolationError, PreloadError) as error:
        os.write(1, line(events.Refused(str(error))))
    except BaseException:
        problem = traceback.format_exc()
    finally:
        with suppress(OSError):
            print(problem or "", end="", file=sys.stderr, flush=True)
        processes.end_children(patience_seconds=3)
        folders.remove(folder)
        os._exit(1 if problem else 0)


def _read_setup(wire: Wire) -> events.Setup | None:
    with suppress(OSError, FrameError):
        while select.select([0], [], [], _SETUP_PATIENCE_SECONDS)[0]:
            if not (data := os.read(0, CHUNK_BYTES)):
                break
            for _, event in list(wire.receive(data)):
                if isinstance(event, events.Setup):
                    return event
                if isinstance(event, events.Resume) and not wire.resume(event):
                    return None  # the host has heard from an earlier runner
            os.write(1, wire.take())
    return None


def _serve(folder: str, wire: Wire, setup: events.Setup) -> str | None:
    if setup.version != PROTOCOL_VERSION:
        return f"the host speaks protocol {setup.version}, and this runner {PROTOCOL_VERSION}"
    walls = survey(Policy(**vars(setup), folder=folder))
    if walls.seccomp:
        walls.filter()  # built once, here, for every worker
    server = fork_server.start(walls)
    try:
        with suppress(ValueError, OSError):  # each run takes five descriptors
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
        # Not `asyncio.run`: once the host has gone there is nothing to wind down gently.
        return asyncio.new_event_loop().run_until_complete(_supervise(wire, walls, server))
    finally:
        # The fork server takes this as its cue to end every run, and hangs up when it has.
        with suppress(OSError):
            server.shutdown(socket.SHUT_WR)
            server.settimeout(5)
            while server.recv(65536):
                pass


async def _supervise(wire: Wire, walls: Walls, server: socket.socket) -> str | None:
    return await Supervisor(wire, walls, server).finished
