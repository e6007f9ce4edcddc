"""E2B's REST API. The idempotency key is ignored, since the real server may ignore it too."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from tests.support.e2b_standin.machine import PLAN_CAP_SECONDS, Machine
from tests.support.e2b_standin.wire import Exchange, Refusal

if TYPE_CHECKING:
    from tests.support.e2b_standin.standin import StandIn

_PAGE_ROWS = 2


def create(standin: "StandIn", exchange: Exchange) -> None:
    request = exchange.json()
    if request["templateID"] not in standin.templates:
        raise Refusal(404, f"template '{request['templateID']}' not found")
    if len(standin.running) >= standin.max_sandboxes:
        raise Refusal(429, "you have reached the maximum number of concurrent E2B sandboxes")
    standin.sandboxes.append(machine := Machine(request))
    exchange.reply(201, _describe(machine))


def list_sandboxes(standin: "StandIn", exchange: Exchange) -> None:
    pairs = parse_qsl(exchange.query.get("metadata", ""))
    wanted = {(unquote(key), unquote(value)) for key, value in pairs}
    rows = [_describe(each) for each in standin.running if wanted <= each.metadata.items()]
    start = int(exchange.query.get("nextToken", 0))
    end = start + _PAGE_ROWS
    exchange.reply(200, rows[start:end], {"X-Next-Token": end} if end < len(rows) else {})


def info(standin: "StandIn", exchange: Exchange, sandbox_id: str) -> None:
    exchange.reply(200, _describe(_find(standin, sandbox_id)))


def connect(standin: "StandIn", exchange: Exchange, sandbox_id: str) -> None:
    machine = _find(standin, sandbox_id)
    seconds = min(exchange.json().get("timeout", 300), PLAN_CAP_SECONDS)
    machine.ends_at = max(machine.ends_at, time.time() + seconds)
    exchange.reply(200, _describe(machine))


def renew(standin: "StandIn", exchange: Exchange, sandbox_id: str) -> None:
    _find(standin, sandbox_id).set_lifetime(exchange.json()["timeout"])
    exchange.reply(204)


def kill(standin: "StandIn", exchange: Exchange, sandbox_id: str) -> None:
    _find(standin, sandbox_id).stop("killed")
    exchange.reply(204)


def _find(standin: "StandIn", sandbox_id: str) -> Machine:
    for machine in standin.running:
        if machine.id == sandbox_id:
            return machine
    raise Refusal(404, f"sandbox {sandbox_id} doesn't exist or you don't have access to it")


def _describe(machine: Machine) -> dict:
    return {
        "templateID": machine.request["templateID"],
        "sandboxID": machine.id,
        "clientID": "standin",
        "envdVersion": "0.6.13",
        "envdAccessToken": machine.token,
        "metadata": machine.metadata,
        "state": "running",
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
