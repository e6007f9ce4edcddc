"""The HTTP status behind a failed request, which the SDK's errors leave out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2

# The SDK sends each message in a copy of its sender's context, so parallel calls do not mix.
_current: ContextVar["Status"] = ContextVar("status")
_ADVICE = {
    401: "; check the authorisation in its headers, since there is no signing in with OAuth",
    403: "; check the authorisation in its headers",
}


@dataclass
class Status:
    """The status of the latest POST. `code` is 0 if nothing has answered it, and over stdio."""

    code: int = 0
    had_session: bool = False

    @property
    def is_error(self) -> bool:
        return self.code >= 400

    @property
    def is_transient(self) -> bool:
        return self.code in (408, 429) or self.code >= 500

    @property
    def may_have_run(self) -> bool:
        """Even a 503 can come from a proxy that lost the server in the middle of a call."""
        return self.code >= 500

    @property
    def may_reject_session(self) -> bool:
        """The protocol says 404, but many servers answer 400 to a session they have forgotten."""
        return self.code == 400 and self.had_session

    @property
    def may_mean_other_transport(self) -> bool:
        return self.code in (400, 404, 405)

    def explain(self, message: str) -> str:
        if not self.is_error:
            return message
        name = f"HTTP {self.code} {httpx2.codes.get_reason_phrase(self.code)}".rstrip()
        return f"{name}: {message}{_ADVICE.get(self.code, '')}"


@contextmanager
def watching() -> Iterator[Status]:
    """Follow the requests that this task makes."""
    status = Status()
    token = _current.set(status)
    try:
        yield status
    finally:
        _current.reset(token)


async def note_request(request: httpx2.Request) -> None:
    if request.method == "POST" and (status := _current.get(None)):
        status.code, status.had_session = 0, "mcp-session-id" in request.headers


async def note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (status := _current.get(None)):
        status.code = response.status_code


async def note_opening(response: httpx2.Response) -> None:
    """The SSE transport begins with a GET."""
    if response.request.method == "GET" and (status := _current.get(None)):
        status.code = response.status_code
