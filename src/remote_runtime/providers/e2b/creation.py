"""One sandbox's create, through every answer that E2B may give.

- 400 that names the plan's longest lifetime: the request is sent again with that lifetime.
- 429 with `Retry-After`: the whole queue waits that long, and takes up a pace.
- 429 that names the plan's cap on sandboxes: `CapacityError`.
- Any other 429: the queue backs off a few times, and then `CapacityError`.
- 503: nothing was made, so after one quick look the request is sent again.
- 504: the sandbox is looked for by name, and asked for again if it is not there.
- Any other refusal: `ProviderError`.
- No answer, or any other 5xx: the sandbox is looked for by name, and never asked for again.

Whatever the failure, it is `UncertainCreateError` if some request may yet make a sandbox.
"""

import random
import time
from collections.abc import Sequence
from contextlib import suppress

import e2b

from remote_runtime.providers.e2b import failures
from remote_runtime.providers.e2b.account import Account
from remote_runtime.providers.e2b.create_queue import (
    CreateQueue,
    NoTurnError,
    QueueEntry,
    WithdrawnError,
)
from remote_runtime.providers.e2b.transport import despite_cuts
from remote_runtime.providers.seam import (
    CapacityError,
    ProviderError,
    SandboxSpec,
    UncertainCreateError,
)

RETRY_PAUSES_SECONDS = (0.25, 0.5, 1, 2, 4, 8)
# The rest of the time for set-up is left for the request itself, and for starting the runner.
_QUEUE_SHARE_OF_SETUP = 2 / 3
_ACTION = "create an E2B sandbox"


class _UncertainCapacityError(UncertainCreateError, CapacityError):
    """The runs may wait for room, and an earlier request's sandbox must still be looked for."""


class Creation:
    def __init__(self, account: Account, queue: CreateQueue, spec: SandboxSpec) -> None:
        self.open_requests = 0
        """How many of the requests sent may have made a sandbox whose id is not known."""
        self.asked_at = time.monotonic()
        """When the last request was sent. The sandbox's lifetime began no earlier."""
        self._account = account
        self._queue = queue
        self._spec = spec
        self._pauses = iter(RETRY_PAUSES_SECONDS)
        self._last_failure: ProviderError | None = None

    async def run(self) -> e2b.AsyncSandbox:
        patience_seconds = self._spec.setup_seconds * _QUEUE_SHARE_OF_SETUP
        try:
            with self._queue.join(self._spec.name, patience_seconds) as entry:
                return await self._ask_until_answered(entry)
        except ProviderError as error:
            if self.open_requests and isinstance(error, CapacityError):
                raise _UncertainCapacityError(str(error)) from None
            if self.open_requests:
                raise UncertainCreateError(str(error)) from None
            raise

    async def _ask_until_answered(self, entry: QueueEntry) -> e2b.AsyncSandbox:
        pause_seconds = 0.0
        while True:
            await self._wait_for_turn(entry, pause_seconds)
            self.asked_at, lifetime_seconds = time.monotonic(), self._account.lifetime_seconds
            self.open_requests += 1
            try:
                client = await self._account.create(self._spec)
            except Exception as error:
                failure = error
            else:
                self.open_requests -= 1
                return client
            if failures.is_refusal(failure):
                self.open_requests -= 1
                if failures.status_of(failure) == 503 and (
                    found := await self._look_once_after_503()
                ):
                    return found
            elif found := await self._look_for_sandbox(failure):
                self.open_requests -= 1
                return found
            if self._account.learn_max_lifetime(failure, lifetime_seconds):
                pause_seconds = 0
            else:
                pause_seconds = self._plan_retry(entry, failure)

    async def _wait_for_turn(self, entry: QueueEntry, pause_seconds: float) -> None:
        try:
            await self._queue.wait_for_turn(entry, pause_seconds)
        except WithdrawnError:
            raise CapacityError(f"did not {_ACTION}: it is no longer wanted") from None
        except NoTurnError:
            raise self._last_failure or CapacityError(
                f"could not {_ACTION}: the E2B plan limits the sandboxes started a second, "
                "and this one's turn would not come within setup_seconds"
            ) from None

    def _plan_retry(self, entry: QueueEntry, error: Exception) -> float:
        """Return how long this create is to pause, or raise if it is not to be sent again."""
        status, message = failures.status_of(error), self._describe(error)
        retry_after = failures.retry_after_seconds(error)
        self._last_failure = CapacityError(message) if status == 429 else ProviderError(message)
        if status == 429 and retry_after is not None:
            self._queue.slow_down(entry, retry_after)
            return 0
        if status not in (429, 503, 504) or (status == 429 and failures.names_sandbox_cap(error)):
            raise self._last_failure
        if (pause_seconds := next(self._pauses, None)) is None:
            raise self._last_failure
        pause_seconds *= random.uniform(0.75, 1.25)
        if status == 429:
            self._queue.slow_down(entry, pause_seconds)
            return 0
        return max(pause_seconds, retry_after or 0)

    async def _look_for_sandbox(self, error: Exception) -> e2b.AsyncSandbox | None:
        try:
            if found := await self._account.find(self._spec.name, may_be_starting=True):
                return await self._adopt(found[0])
        except ProviderError as search_error:
            raise ProviderError(f"{self._describe(error)}; then {search_error}") from None
        return None

    async def _look_once_after_503(self) -> e2b.AsyncSandbox | None:
        """E2B's own 503 made nothing, but a gateway in front of it could answer the same."""
        found: Sequence[str] = ()
        with suppress(ProviderError):
            found = await self._account.find(self._spec.name, may_be_starting=False)
        if not found:
            return None
        self.open_requests += 1
        client = await self._adopt(found[0])
        self.open_requests -= 1
        return client

    async def _adopt(self, sandbox_id: str) -> e2b.AsyncSandbox:
        return await despite_cuts(lambda: self._account.connect(sandbox_id))

    def _describe(self, error: Exception) -> str:
        return self._account.transport.describe(error, _ACTION)
