"""How every request to E2B is sent: under a deadline, and again after a cut if that is safe.

The SDK keeps one pool of connections for the whole process, and has no way to drop one. Under
HTTP/2, a connection that has silently died therefore swallows every request until the kernel
gives up on it. So once a request has gone unanswered, later ones use HTTP/1.1 for a time. That
has a pool of its own, in which giving up on a request also closes its connection.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

import e2b
from pydantic import SecretStr

from remote_runtime.providers.e2b import failures
from remote_runtime.providers.e2b.settings import E2BSettings
from remote_runtime.providers.seam import ConnectionLostError, ProviderError

REQUEST_SECONDS = 10.0
CUT_PAUSES_SECONDS = (0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 3.2, 3.2)
_REPEAT_SECONDS = 15
STALL_SECONDS = 1.0
# About how long Linux goes on resending over a dead connection.
_HTTP1_SECONDS = 15 * 60
# For the answers 429, 502, 503 and 504, after which the SDK backs off and asks again by itself.
_SDK_RETRIES = 3

_Result = TypeVar("_Result")


class Transport:
    def __init__(self, settings: E2BSettings, api_key: SecretStr) -> None:
        self._settings = settings
        self._api_key = api_key
        self._http1_until = float("-inf")

    @property
    def avoids_http2(self) -> bool:
        return time.monotonic() < self._http1_until

    def options(self, retries: int = _SDK_RETRIES) -> e2b.ApiParams:
        return {
            "api_key": self._api_key.get_secret_value(),
            "domain": self._settings.domain,
            "api_url": self._settings.api_url,
            "retries": retries,
            "http_version": "1.1" if self.avoids_http2 else None,
            # E2B_DEBUG would make the SDK skip both create and kill.
            "debug": False,
        }

    def describe(self, error: Exception, action: str) -> str:
        return failures.describe(error, action, self._api_key)

    @asynccontextmanager
    async def request(self, action: str, seconds: float | None = None) -> AsyncIterator[None]:
        """Bound the request in the block, and raise its failure as "could not <action>"."""
        seconds = seconds or REQUEST_SECONDS
        try:
            with self.watching_for_stall():
                async with asyncio.timeout(seconds):
                    yield
        except ProviderError:
            raise
        except TimeoutError:
            raise ConnectionLostError(f"could not {action}: no answer in {seconds:g} s") from None
        except Exception as error:
            raise failures.translate(error, action, self._api_key) from None

    @contextmanager
    def watching_for_stall(self) -> Iterator[None]:
        """Turn to HTTP/1.1 if the request in the block times out, or is cancelled as it stalls."""
        began = time.monotonic()
        try:
            yield
        except (TimeoutError, asyncio.CancelledError):
            if time.monotonic() - began >= STALL_SECONDS:
                self._http1_until = time.monotonic() + _HTTP1_SECONDS
            raise


async def despite_cuts(operation: Callable[[], Awaitable[_Result]]) -> _Result:
    """Retry an idempotent operation when it raises `ConnectionLostError`, up to a limit."""
    give_up_at = time.monotonic() + _REPEAT_SECONDS
    for pause in CUT_PAUSES_SECONDS:
        try:
            return await operation()
        except ConnectionLostError:
            if time.monotonic() + pause >= give_up_at:
                raise
        await asyncio.sleep(pause)
    return await operation()
