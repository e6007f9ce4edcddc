"""Finding and ending the `create` client that a dead host left behind."""

import asyncio
import os
import select
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path

MARK = "REMOTE_RUNTIME_CREATING"
"""In a client's environment, the name of the container that it is creating."""

_PAUSE_SECONDS = 0.05
_DYING_SECONDS = 5


async def wait_out(name: str, seconds: float, argument: str | None = None) -> bool:
    """Return whether there was no such client, or it ended by itself within `seconds`.

    It is known by the mark and by one of its arguments, which is `--name=…` unless given.
    """
    # The mark alone is inherited by helpers that others share, such as ssh's master.
    signs = {"cmdline": argument or f"--name={name}", "environ": f"{MARK}={name}"}
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError):
        return False  # without pidfds, no process can be signalled safely
    deadline = time.monotonic() + seconds
    by_itself, empty_looks = True, 0
    # Twice, since a process shows no environment for a moment as it executes another program.
    while empty_looks < 2:
        with ExitStack() as stack:
            handles = _open_clients(signs, stack)
            empty_looks = 0 if handles else empty_looks + 1
            if not await _end_by(deadline, handles):
                by_itself = False
                for handle in handles:
                    with suppress(OSError):
                        signal.pidfd_send_signal(handle, signal.SIGKILL)
                if not await _end_by(time.monotonic() + _DYING_SECONDS, handles):
                    break
        if empty_looks == 1:
            await asyncio.sleep(_PAUSE_SECONDS)
    return by_itself


def _open_clients(signs: dict[str, str], stack: ExitStack) -> list[int]:
    handles = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(ProcessLookupError):
            if _is_client(pid, signs):
                handle = os.pidfd_open(int(pid))
                stack.callback(os.close, handle)
                # Asked again, since the pid may have changed hands before it was opened.
                if _is_client(pid, signs):
                    handles.append(handle)
    return handles


def _is_client(pid: str, signs: dict[str, str]) -> bool:
    try:
        return all(
            sign.encode() in Path("/proc", pid, file).read_bytes().split(b"\0")
            for file, sign in signs.items()
        )
    except OSError:
        return False


async def _end_by(deadline: float, handles: list[int]) -> bool:
    exits = select.poll()
    for handle in handles:
        exits.register(handle, select.POLLIN)
    while len(exits.poll(0)) < len(handles):
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(_PAUSE_SECONDS)
    return True
