"""E2B's REST API. The idempotency key is ignored, since the real server may ignore it too."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from tests.support.e2b_standin.machine import Machine
from tests.support.e2b_standin.wire import Exchange, Refusal

if TYPE_CHECKING:
    from tests.support.e2b_standin.standin import StandIn

_PAGE_ROWS = 2


def create(standin: "StandIn", exchange: Exchange) -> None:
    request = exchange.json()
    with standin.admitting:
        _check_rate(standin)
        if request["templateID"] not in standin.templates:
            raise Refusal(404, f"template '{request['templateID']}' not found")
        _check_lifetime(standin, request.get("timeout", 300))
        _check_room(standin)
        machine = standin.make_machine(request)
    exchange.reply(201, _describe(machine))


def list_sandboxes(standin: "StandIn", exchange: Exchange) -> None:
    pairs = parse_qsl(exchange.query.get("metadata", ""))
    wanted = {(unquote(key), unquote(value)) for key, value in pairs}
    states = exchange.query.get("state", "running,paused").split(",")
    rows = [_describe(each) for each in standin.running if wanted <= each.metadata.items()]
    rows = [row for row in rows if row["state"] in states]
    start = int(exchange.query.get("nextToken", 0))
    end = start + _PAGE_ROWS
    exchange.reply(200, rows[start:end], {"X-Next-Token": end} if end < len(rows) else {})


def info(standin: "StandIn", exchange: Exchange, sandbox_id: str) -> None:
    exchange.reply(200, _describe(_find(standin, sandbox_id)))


def connect(standin: "StandIn", exchange: Exchange, sandbox_id: str) -> None:
    """Resumes a sandbox that is paused or pausing, and never shortens a lifetime."""
    _check_lifetime(standin, seconds := exchange.json().get("timeout", 300))
    machine = _find(standin, sandbox_id)
    with standin.admitting:
        if is_resuming := machine.state != "running":
            _check_room(standin)
            machine.resume(seconds)
        elif time.time() + seconds > machine.ends_at:
            machine.set_lifetime(seconds)
    exchange.reply(201 if is_resuming else 200, _describe(machine))


def renew(standin: "StandIn", exchange: Exchange, sandbox_id: str) -> None:
    """Trims a lifetime to the plan's cap, and does not say that it did."""
    machine = _find(standin, sandbox_id)
    if machine.state == "pausing":
        raise Refusal(409, f"sandbox {sandbox_id} is pausing")
    if machine.state == "paused":
        raise _not_found(sandbox_id)
    machine.set_lifetime(exchange.json()["timeout"])
    exchange.reply(204)


def kill(standin: "StandIn", exchange: Exchange, sandbox_id: str) -> None:
    _find(standin, sandbox_id).stop("killed")
    exchange.reply(204)


def _find(standin: "StandIn", sandbox_id: str) -> Machine:
    for machine in standin.running:
        if machine.id == sandbox_id:
            return machine
    raise _not_found(sandbox_id)


def _not_found(sandbox_id: str) -> Refusal:
    return Refusal(404, f"sandbox {sandbox_id} doesn't exist or you don't have access to it")


def _check_rate(standin: "StandIn") -> None:
    recent = [moment for moment in standin.admitted_at if moment > time.monotonic() - 1]
    if standin.creates_per_second is not None and len(recent) >= standin.creates_per_second:
        raise Refusal(429, "Rate limit exceeded", retry_after=1)
    standin.admitted_at = [*recent, time.monotonic()]


def _check_lifetime(standin: "StandIn", seconds: float) -> None:
    if seconds > standin.max_lifetime_seconds:
        hours = standin.max_lifetime_seconds / 3600
        raise Refusal(400, f"Timeout cannot be greater than {hours:.10g} hours")


def _check_room(standin: "StandIn") -> None:
    if sum(each.state == "running" for each in standin.running) >= (cap := standin.max_sandboxes):
        raise Refusal(
            429, f"you have reached the maximum number of concurrent E2B sandboxes ({cap})"
        )


def _describe(machine: Machine) -> dict:
    return {
        "templateID": machine.request["templateID"],
        "sandboxID": machine.id,
        "clientID": "standin",
        "envdVersion": "0.6.13",
        "envdAccessToken": machine.token,
        "metadata": machine.metadata,
        "state": "running" if machine.state == "running" else "paused",
        "startedAt": datetime.fromtimestamp(machine.started_at, UTC).isoformat(),
        "endAt": datetime.fromtimestamp(machine.ends_at, UTC).isoformat(),
        "expiresAt": None,
        "pausedRetentionSeconds": None,
        "cpuCount": 2,
        "memoryMB": 512,
        "diskSizeMB": 1024,
    }


ROUTES = {
    "create": ("POST /v2/sandboxes", create),
    "list": ("GET /v2/sandboxes", list_sandboxes),
    "info": ("GET /sandboxes/([^/]+)", info),
    "connect": ("POST /v2/sandboxes/([^/]+)/connect", connect),
    "renew": ("POST /sandboxes/([^/]+)/timeout", renew),
    "kill": ("DELETE /sandboxes/([^/]+)", kill),
}
