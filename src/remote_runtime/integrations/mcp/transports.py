"""The ways to reach a server."""

import functools
import json
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias
from urllib.parse import urlsplit

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from remote_runtime.integrations.mcp import statuses

if TYPE_CHECKING:
    from mcp.client._transport import ReadStream, TransportStreams
    from mcp.shared.message import SessionMessage

Streams: TypeAlias = "TransportStreams"
Reader: TypeAlias = "ReadStream[SessionMessage | Exception]"

_EVENT_BYTES = 128 * 2**20
_RECEIPT_SECONDS = 2


@dataclass(frozen=True)
class Connector:
    """One way to connect: a transport, and the handshake to begin with."""

    open: Callable[[], Transport]
    handshake: Literal["auto", "legacy"]
    """`auto` begins with `server/discover`, and `legacy` with `initialize`."""


def connectors_for_process(parameters: StdioServerParameters) -> list[Connector]:
    """Some servers exit at a request that they do not know, as `server/discover` is."""
    start = functools.partial(_over_stdio, parameters)
    return [Connector(start, "auto"), Connector(start, "legacy")]


def connectors_for_url(
    url: str, headers: Mapping[str, str], transport: str | None, seconds: float
) -> list[Connector]:
    connectors = {
        "http": Connector(functools.partial(_over_http, url, headers, seconds), "auto"),
        "sse": Connector(functools.partial(_over_sse, url, headers, seconds), "legacy"),
    }
    return [connector for name, connector in connectors.items() if transport in (None, name)]


def _over_stdio(parameters: StdioServerParameters) -> Transport:
    # In a notebook, `sys.stderr` has no descriptor to give to a child.
    return stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)


@asynccontextmanager
async def _over_http(
    url: str, headers: Mapping[str, str], seconds: float
) -> AsyncIterator[Streams]:
    async with (
        _http_client(headers, seconds) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=_EVENT_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


def _over_sse(url: str, headers: Mapping[str, str], seconds: float) -> Transport:
    http = _http_client(headers, seconds)
    http.event_hooks["response"].append(statuses.note_opening)
    return sse_client(
        url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=_EVENT_BYTES
    )


def _http_client(headers: Mapping[str, str], seconds: float) -> httpx2.AsyncClient:
    # Reads have no limit here: each call has its own, and a subscription is silent for long.
    return httpx2.AsyncClient(
        headers=dict(headers),
        timeout=httpx2.Timeout(seconds, read=None, pool=None),
        event_hooks={
            "request": [_limit_wait_for_receipt, statuses.note_request],
            "response": [statuses.note_response],
        },
    )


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
