"""Turns whatever the SDK raises into `ProviderError`.

Its exceptions share no base, and those of httpx and `json` escape it, so all are caught.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import e2b
import httpx
from pydantic import SecretStr

from remote_runtime.providers.seam import ProviderError, SandboxGoneError

_DETAIL_CHARS = 500


def is_gone(error: Exception) -> bool:
    return isinstance(error, e2b.SandboxNotFoundException | e2b.SandboxNotRunningException)


def is_refusal(error: Exception) -> bool:
    """Whether a request that failed in this way surely had no effect."""
    if isinstance(
        error,
        e2b.AuthenticationException
        | e2b.InvalidArgumentException
        | httpx.ConnectError
        | httpx.ConnectTimeout,
    ):
        return True
    status = error.status_code if isinstance(error, e2b.SandboxException) else None
    # A timeout, or a conflict over the idempotency key, may hide a request that is under way.
    return status is not None and 400 <= status < 500 and status not in (408, 409, 499)


def gone(sandbox_id: str) -> SandboxGoneError:
    return SandboxGoneError(f"E2B sandbox {sandbox_id} has expired, or was killed by someone else")


def describe(error: Exception, action: str, api_key: SecretStr) -> str:
    detail = f"{type(error).__name__}: {error}".removesuffix(": ")
    detail = detail.replace(api_key.get_secret_value(), "***")[:_DETAIL_CHARS]
    if isinstance(error, e2b.AuthenticationException):
        detail += " (check E2B_API_KEY or api_key=)"
    elif isinstance(error, e2b.RateLimitException):
        detail += " (the E2B plan limits both the sandboxes that run and those started a second)"
    return f"could not {action}: {detail}"


@contextmanager
def translated(action: str, api_key: SecretStr, sandbox_id: str | None = None) -> Iterator[None]:
    """Raise failures as "could not <action>". The cause is left off: it may quote the key."""
    try:
        yield
    except ProviderError:
        raise
    except Exception as error:
        if sandbox_id is not None and is_gone(error):
            raise gone(sandbox_id) from None
        raise ProviderError(describe(error, action, api_key)) from None
