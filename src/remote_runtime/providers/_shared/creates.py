"""The client that asks for a container or a pod, which can outlive the host that started it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from remote_runtime.providers._shared.client import Client, NoAnswerError
from remote_runtime.providers.seam import UncertainCreateError
from remote_runtime.system import process_search

NAME_VARIABLE = "REMOTE_RUNTIME_CREATING"
"""In a client's environment, the name of the container that it is creating."""

_PAUSE_SECONDS = 0.05
_DYING_SECONDS = 5


class Creates:
    """Tracks one provider's creates. One that is cut short may take effect at any later time."""

    def __init__(self) -> None:
        self._cut_short: set[str] = set()

    @contextmanager
    def client_for(self, name: str, client: Client) -> Iterator[Client]:
        """Give the client to create with, whose process any host will be able to find."""
        try:
            yield client.with_variables({NAME_VARIABLE: name})
        except asyncio.CancelledError:
            self._cut_short.add(name)
            raise
        except NoAnswerError as error:
            self._cut_short.add(name)
            raise UncertainCreateError(str(error)) from None

    async def wait_out(self, name: str, seconds: float, argument: str | None = None) -> bool:
        """Return whether the create is known to be over."""
        return await wait_for_client(name, seconds, argument) and name not in self._cut_short


async def wait_for_client(name: str, seconds: float, argument: str | None = None) -> bool:
    """Return whether there was no such client, or it ended by itself within `seconds`.

    It is known by its variable and by one of its arguments, which is `--name=…` unless given.
    """
    # The variable alone is inherited by helpers that others share, such as ssh's master.
    argument = argument or f"--name={name}"
    if not process_search.can_find():
        return False
    deadline = time.monotonic() + seconds
    by_itself, empty_looks = True, 0
    # Twice, since a process shows no environment for a moment as it executes another program.
    while empty_looks < 2:
        with ExitStack() as stack:
            clients = process_search.find(argument, NAME_VARIABLE, name, stack)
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
