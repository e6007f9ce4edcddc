"""The floor of this design: a host, a supervisor and a worker in Python, and nothing else.

Base64 lines pass between the first two, results are pydantic models, and the supervisor reads
`/proc` once for each. There are no walls, limits, folders or checks, and nothing may go wrong.

Given a folder, it also makes the system calls that a real step needs, and ignores their answers.
"""

import asyncio
import itertools
import json
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from binascii import a2b_base64, b2a_base64
from contextlib import suppress
from typing import Any

_READ_BYTES = 65536
_POLL_SECONDS = 0.002
_BACKSTOPS = (resource.RLIMIT_CORE, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE)


class Host:
    """It answers every call with its argument."""

    def __init__(self, folder: str = "") -> None:
        from pydantic import create_model

        self._result_type: Any = create_model("Result", value=(Any, None))
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-I", __file__, folder]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno())
        self._loop.add_reader(self._socket, self._read)

    async def run(self, code: str, *, is_fresh: bool = False, **inputs: object) -> Any:
        result = self._waiting[run_id := next(self._ids)] = self._loop.create_future()
        self._send([run_id, code, inputs, is_fresh])
        return (await result).value

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        self._process.wait()

    def _send(self, message: object) -> None:
        self._socket.sendall(b2a_base64(json.dumps(message).encode() + b"\n"))

    def _read(self) -> None:
        for frame in self._socket.recv(_READ_BYTES).splitlines():
            for run_id, value in map(json.loads, a2b_base64(frame).splitlines()):
                if run_id is None:
                    self._send(value)
                else:
                    self._waiting.pop(run_id).set_result(self._result_type(value=value))


def _supervise(worker: socket.socket, worker_pid: int, folder: str) -> None:
    names = [f"{worker_pid}/stat", f"{worker_pid}/task/{worker_pid}/children", "meminfo"]
    measures = [os.open(f"/proc/{name}", os.O_RDONLY) for name in names[: 3 if folder else 1]]

    def pass_in() -> None:
        if not (frames := os.read(0, _READ_BYTES)):
            os._exit(0)
        for limit in _BACKSTOPS if folder else ():
            resource.prlimit(worker_pid, limit)
        worker.sendall(b"".join(map(a2b_base64, frames.splitlines())))

    def pass_out() -> None:
        if not (data := worker.recv(_READ_BYTES)).startswith(b"[null"):
            for file in measures:
                os.pread(file, 4096, 0)
            if folder:
                _look_at(folder)
        os.write(1, b2a_base64(data))

    # Like the real supervisor, it stays awake through a burst.
    heard_at = awake_until = 0.0
    while True:
        is_awake = time.monotonic() < awake_until
        ready = select.select([0, worker.fileno()], [], [], 0 if is_awake else None)[0]
        if 0 in ready:
            before, heard_at = heard_at, time.monotonic()
            awake_until = heard_at + _POLL_SECONDS * (heard_at - before < _POLL_SECONDS)
            pass_in()
        elif ready:
            pass_out()
        else:
            os.sched_yield()


def _look_at(folder: str) -> None:
    os.statvfs(folder)
    for path in (folder, f"{folder}/work"):
        for entry in os.scandir(path):
            entry.stat()


def _replace_program(folder: str, run_id: int, code: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}/{run_id - 1}.py")
    with open(f"{folder}/{run_id}.py", "wb") as file:
        file.write(code.encode())


def _find_open_files() -> None:
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            os.fstat(int(name))


def _work(supervisor: socket.socket, folder: str) -> None:
    def echo(value: object) -> object:
        supervisor.sendall(json.dumps([None, value]).encode() + b"\n")
        return json.loads(next(lines))

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    lines, names = supervisor.makefile("rb"), {"echo": echo}
    for run_id, code, inputs, is_fresh in map(json.loads, lines):
        if not (is_fresh and os.fork()):
            names.update(inputs)
            if folder:
                _replace_program(folder, run_id, code)
            body, _, last = code.rpartition("\n")
            exec(body, names)
            value = eval(last, names)
            if folder:
                _find_open_files()
            supervisor.sendall(json.dumps([run_id, value]).encode() + b"\n")
            if is_fresh:
                os._exit(0)


if __name__ == "__main__":
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        _supervise(ours, pid, sys.argv[1])
    ours.close()
    _work(theirs, sys.argv[1])
    os._exit(0)
