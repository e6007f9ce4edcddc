"""Finding and ending the `create` client that a dead host left behind."""

import asyncio
import time
from contextlib import ExitStack

from remote_runtime.system import process_search

MARK = "REMOTE_RUNTIME_CREATING"
"""In a client's environment, the name of the container that it is creating."""

_PAUSE_SECONDS = 0.05
_DYING_SECONDS = 5


async def wait_out(name: str, seconds: float, argument: str | None = None) -> bool:
    """Return whether there was no such client, or it ended by itself within `seconds`.

    It is known by the mark and by one of its arguments, which is `--name=…` unless given.
    """
    # The mark alone is inherited by helpers that others share, such as ssh's master.
    argument = argument or f"--name={name}"
    if not process_search.can_find():
        return False
    deadline = time.monotonic() + seconds
    by_itself, empty_looks = True, 0
    # Twice, since a process shows no environment for a moment as it executes another program.
    while empty_looks < 2:
        with ExitStack() as stack:
            clients = process_search.find(argument, MARK, name, stack)
            empty_looks = 0 if clients else empty_looks + 1
            if not await _end_by(deadline, clients):
                by_itself = False
                for client in clients:
                    client.kill()
                if not await _end_by(time.monotonic() + _DYING_SECONDS, clients):
                    break
        if empty_looks == 1:
            await asyncio.sleep(_PAUSE_SECONDS)
    return by_itself


async def _end_by(deadline: float, clients: list[process_search.FoundProcess]) -> bool:
    while not all(client.has_ended() for client in clients):
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(_PAUSE_SECONDS)
    return True
