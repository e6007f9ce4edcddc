"""The SDK's client for one sandbox, with the means to explain its failures."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import e2b
from pydantic import SecretStr

from remote_runtime.providers.e2b import failures
from remote_runtime.providers.seam import ProviderError, SandboxGoneError

SAFE_RETRIES = 3
"""For REST requests that do no harm twice. The SDK backs off between them."""

_PROBE_SECONDS = 5


class Connection:
    def __init__(self, client: e2b.AsyncSandbox, api_key: SecretStr) -> None:
        self.client = client
        self._api_key = api_key

    @asynccontextmanager
    async def attempt(self, action: str) -> AsyncIterator[None]:
        """Raise any failure as `ProviderError`, or as `SandboxGoneError` if that is behind it."""
        sandbox_id = self.client.sandbox_id
        try:
            with failures.translated(
                f"{action} in E2B sandbox {sandbox_id}", self._api_key, sandbox_id
            ):
                yield
        except ProviderError as error:
            # Expiry can look like any broken stream, so ask.
            if not isinstance(error, SandboxGoneError) and await self._is_gone():
                raise failures.gone(sandbox_id) from None
            raise

    async def _is_gone(self) -> bool:
        try:
            await self.client.get_info(request_timeout=_PROBE_SECONDS, retries=0)
        except Exception as error:
            return failures.is_gone(error)
        return False
