"""The two ways to reach a server, and what is secret about each."""

import json
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import unquote, unquote_plus, urlsplit

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client import Transport
from mcp.client.streamable_http import streamable_http_client

from remote_runtime.integrations.mcp import statuses

if TYPE_CHECKING:
    from mcp.client._transport import ReadStream, TransportStreams
    from mcp.shared.message import SessionMessage

Streams: TypeAlias = "TransportStreams"
Reader: TypeAlias = "ReadStream[SessionMessage | Exception]"

_EVENT_BYTES = 128 * 2**20
_RECEIPT_SECONDS = 2


def over_stdio(parameters: StdioServerParameters) -> Transport:
    # In a notebook, `sys.stderr` has no descriptor to give to a child.
    return stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str], seconds: float) -> AsyncIterator[Streams]:
    # Reads have no limit here: each call has its own, and a subscription is silent for long.
    timeout = httpx2.Timeout(seconds, read=None, pool=None)
    http = httpx2.AsyncClient(
        headers=dict(headers),
        timeout=timeout,
        event_hooks={
            "request": [_limit_wait_for_receipt, statuses.note_request],
            "response": [statuses.note_response],
        },
    )
    async with (
        http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=_EVENT_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _limit_wait_for_receipt(request: httpx2.Request) -> None:
    """The SDK sends nothing else while a notification or a reply awaits its receipt."""
    if (
        request.method == "POST"
        and not {"id", "method"} <= json.loads(await request.aread()).keys()
    ):
        request.extensions["timeout"] = {**request.extensions["timeout"], "read": _RECEIPT_SECONDS}


def was_never_sent(error: Exception) -> bool:
    """A GET that fails to connect was resuming the answer to a request that did arrive."""
    cause = error.__cause__
    return (
        isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
        and cause.request.method == "POST"
    )


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def http_secrets(url: str, headers: Mapping[str, str]) -> Iterator[str]:
    parts = urlsplit(url)
    queried = [pair.rpartition("=")[2] for pair in parts.query.split("&")]
    for value in (parts.username or "", parts.password or "", *queried):
        yield from (value, unquote(value), unquote_plus(value))
    for value in headers.values():
        yield from (value, value.rpartition(" ")[2])  # the token without its "Bearer"
