"""Reads what the SDK raises, and turns it into `ProviderError`.

Its exceptions share no base, and those of its HTTP clients and of `json` escape it, so all are
caught.
"""

import re
import traceback

import e2b
import httpx
from pydantic import SecretStr

from remote_runtime.providers.seam import ConnectionLostError, ProviderError, SandboxGoneError

_DETAIL_CHARS = 500


class NotRunningError(ConnectionLostError):
    """A request was turned away unperformed, because its sandbox is paused or gone.

    E2B answers alike for both, and only a further request tells them apart.
    """


class UnreachableError(ConnectionLostError):
    """No connection to E2B's API could be made, though the SDK tried several times."""


def translate(error: Exception, action: str, api_key: SecretStr) -> ProviderError:
    """Raise the result `from None`: the original may quote the key."""
    message = describe(error, action, api_key)
    if _is_not_running(error):
        return NotRunningError(message)
    if isinstance(error, httpx.ConnectError):
        return UnreachableError(message)
    return ConnectionLostError(message) if _is_cut(error) else ProviderError(message)


def describe(error: Exception, action: str, api_key: SecretStr) -> str:
    detail = f"{type(error).__name__}: {error}".removesuffix(": ")
    detail = detail.replace(api_key.get_secret_value(), "***")[:_DETAIL_CHARS]
    if isinstance(error, e2b.AuthenticationException):
        detail += " (check E2B_API_KEY or api_key=)"
    elif isinstance(error, e2b.RateLimitException):
        detail += " (the E2B plan limits both the sandboxes that run and those started a second)"
    return f"could not {action}: {detail}"


def gone(sandbox_id: str) -> SandboxGoneError:
    return SandboxGoneError(f"E2B sandbox {sandbox_id} has expired, or was killed by someone else")


def status_of(error: Exception) -> int | None:
    """The HTTP status with which E2B's API answered, if it did."""
    if isinstance(error, e2b.SandboxException | e2b.ServiceBusyException):
        return error.status_code
    return None


def is_refusal(error: Exception) -> bool:
    """Whether a create that failed in this way surely made nothing."""
    if isinstance(
        error,
        e2b.AuthenticationException
        | e2b.InvalidArgumentException
        | e2b.ServiceBusyException
        | httpx.ConnectError
        | httpx.ConnectTimeout,
    ):
        return True
    status = status_of(error)
    # A timeout, or a conflict over the idempotency key, may hide a request that is under way.
    return status is not None and 400 <= status < 500 and status not in (408, 409, 499)


def names_sandbox_cap(error: Exception) -> bool:
    """Whether a 429 is about how many sandboxes run, rather than how fast they are made."""
    return re.search(r"(?i)\b(concurrent|maximum)\b.*\bsandbox", str(error)) is not None


def max_lifetime_seconds(error: Exception) -> int | None:
    """The plan's cap on a sandbox's life, if this is the refusal that names it."""
    named = re.search(r"(?i)timeout cannot be greater than (\d{1,6}(?:\.\d+)?) hour", str(error))
    if named is None or status_of(error) != 400:
        return None
    return round(float(named[1]) * 3600) or None


def retry_after_seconds(error: Exception) -> int | None:
    """The `Retry-After` of the reply behind `error`, if it had one.

    The SDK leaves headers out of its exceptions, and heeds this one only in a retry loop that
    would also repeat a create after a 502. The reply is still in the frame that raised.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith("e2b."):
            for value in frame.f_locals.values():
                if getattr(value, "status_code", None) in (429, 503) and hasattr(value, "headers"):
                    text = httpx.Headers(value.headers).get("Retry-After", "").strip()
                    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
    return None


def _is_not_running(error: Exception) -> bool:
    # With a cause, the request was cut in flight, and it was the SDK's probe that was turned away.
    if isinstance(error, e2b.SandboxNotRunningException):
        return error.__cause__ is None
    # 409 is the answer while a pause is under way.
    return isinstance(error, e2b.SandboxNotFoundException) or status_of(error) == 409


def _is_cut(error: Exception) -> bool:
    """Whether no whole answer came. Cuts take many forms, so it is the answers that are listed."""
    return isinstance(error, e2b.TimeoutException) or not isinstance(
        error,
        e2b.SandboxException
        | e2b.AuthenticationException
        | e2b.ServiceBusyException
        | ValueError
        | KeyError,
    )
