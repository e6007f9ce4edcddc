"""The runner's entry: hear the host's set-up, supervise, and leave nothing behind."""

from __future__ import annotations

import asyncio
import gc
import os
import resource
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from remote_runtime.protocol import events
from remote_runtime.protocol.frames import CHUNK_BYTES, PROTOCOL_VERSION, FrameError
from remote_runtime.protocol.wire import Wire, line
from runner_source import folders, processes
from runner_source.confinement import cgroup
from runner_source.confinement.walls import IsolationError, Walls, survey
from runner_source.fork_orders import PREPARED
from runner_source.policy import Policy
from runner_source.supervisor import connection

_SETUP_PATIENCE_SECONDS = 300


class _PreloadError(Exception):
    pass


def main(folder: str, hide_bundle: Callable[[], None], *, is_resumable: bool) -> NoReturn:
    os.chdir("/")
    os.umask(0o022)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    wire = Wire(lambda: None, is_resumable=is_resumable)
    setup = _read_setup(wire)
    # After an early cut the host starts another runner. Only one may go on, and own the folder.
    if is_resumable and not (setup and connection.claim(folder)):
        os._exit(connection.TRY_AGAIN_STATUS)
    problem = None
    try:
        problem = _serve(folder, wire, setup, hide_bundle) if setup else "the host sent no set-up"
    except (IsolationError, _PreloadError) as error:
        os.write(1, line(events.Refused(str(error))))
    except BaseException:
        problem = traceback.format_exc()
    finally:
        with suppress(OSError):
            print(problem or "", end="", file=sys.stderr, flush=True)
        processes.end_children(patience_seconds=3)
        cgroup.remove_all(setup.cgroup if setup else None)
        folders.remove(folder)
        os._exit(1 if problem else 0)


def _read_setup(wire: Wire) -> events.Setup | None:
    with suppress(OSError, FrameError):
        while select.select([0], [], [], _SETUP_PATIENCE_SECONDS)[0]:
            if not (data := os.read(0, CHUNK_BYTES)):
                break
            for piece in data.splitlines(keepends=True):  # since resuming drops a partial line
                for _, event in list(wire.receive(piece)):
                    if isinstance(event, events.Setup):
                        return event
                    if isinstance(event, events.Resume) and not wire.resume(event):
                        return None  # the host has heard from an earlier runner
            os.write(1, wire.take())
    return None


def _wait_until_prepared(server: socket.socket, wire: Wire) -> None:
    """Preloading can take long, so the host's pings are answered meanwhile."""
    with suppress(OSError):
        while select.select([0, server.fileno()], [], [])[0] == [0]:
            if not (data := os.read(0, CHUNK_BYTES)):
                break
            list(wire.receive(data))
            os.write(1, wire.take())
    if (answer := server.recv(4096)) != PREPARED:
        raise _PreloadError(answer.decode(errors="replace") or "preloading crashed")


def _serve(
    folder: str, wire: Wire, setup: events.Setup, hide_bundle: Callable[[], None]
) -> str | None:
    if setup.version != PROTOCOL_VERSION:
        return f"the host speaks protocol {setup.version}, and this runner {PROTOCOL_VERSION}"
    walls = survey(Policy(**vars(setup), folder=folder))
    server = _start_fork_server(walls, hide_bundle)
    try:
        # Each of the two processes imports only its own code, so workers are forked from less.
        from runner_source.supervisor.selector import selector
        from runner_source.supervisor.supervisor import Supervisor

        async def supervise() -> str | None:
            return await Supervisor(wire, walls, server).finished

        _wait_until_prepared(server, wire)
        with suppress(ValueError, OSError):  # each run takes several descriptors
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
        sys.setswitchinterval(0.0005)  # threads at work on folders must not keep the loop waiting
        gc.freeze()  # so that no collection has to go over the modules
        gc.enable()
        # Not `asyncio.run`: once the host has gone there is nothing to wind down gently.
        return asyncio.SelectorEventLoop(selector()).run_until_complete(supervise())
    finally:
        # The fork server takes this as its cue to end every run, and hangs up when it has.
        with suppress(OSError):
            server.shutdown(socket.SHUT_WR)
            server.settimeout(5)
            while server.recv(65536):
                pass


def _start_fork_server(walls: Walls, hide_bundle: Callable[[], None]) -> socket.socket:
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        try:
            from runner_source.fork_server import ForkServer

            ours.close()
            hide_bundle()
            ForkServer(walls, theirs).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    theirs.close()
    return ours
