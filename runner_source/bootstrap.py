"""The command that the host spawns, given as text to `python -c`.

Its last two arguments are the runner's path and SHA-256. If a runner is already at work in that
folder, this process only hands its own streams to it. Otherwise it becomes the runner.
"""

import os
import sys

TRY_AGAIN_STATUS = 75
GONE = "the runner is no longer running: it was ended, or the sandbox's daemon was restarted"


def become_runner(path: str, checksum: str) -> None:
    import hashlib

    with open(path, "rb") as file:  # read once, so the bytes that are checked are those that run
        bundle = file.read()
    if hashlib.sha256(bundle).hexdigest() != checksum:
        sys.exit("the runner was changed after its upload")
    loader, *parts = bundle.split(b"\0", 2)
    del bundle  # Every process in the sandbox is forked from this one.
    names: dict = {"__name__": "runner"}  # type: ignore[type-arg]
    exec(compile(loader, "<runner>", "exec"), names)
    names["start"](parts)


def join_runner(socket_folder: str) -> None:
    """Send the runner our streams and the host's first line, and live until it lets go of them."""
    import signal
    import socket

    os.chdir(socket_folder)  # a socket's address can hold only a short path
    for name in os.listdir():  # there is none until the runner has started
        signal.alarm(60)  # the host may have given up on us without a word
        first_line = sys.stdin.buffer.readline(1024)
        signal.alarm(0)
        released, held = os.pipe()
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as runner:
            runner.connect(name)
            socket.send_fds(runner, [first_line], [0, 1, 2, held])
        os.close(held)
        os.read(released, 1)
    sys.exit(TRY_AGAIN_STATUS)


def main(path: str, checksum: str) -> None:
    sys.path[:] = filter(None, sys.path)  # nothing may be imported from the current folder
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("the sandbox's Python is older than 3.9")
    socket_folder = os.path.join(os.path.dirname(path), "connection")
    try:
        if os.path.isdir(socket_folder):
            join_runner(socket_folder)
        become_runner(path, checksum)
    except (FileNotFoundError, ConnectionRefusedError):
        sys.exit(GONE)


main(*sys.argv[-2:])
