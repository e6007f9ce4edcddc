"""A ledger and an audit file that release 0.1.0 wrote open whole, and can still be acted on."""

import json
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from remote_runtime.codemode import AuditRecord
from remote_runtime.ownership import collect_garbage, list_sandboxes

FIXTURES = Path(__file__).parents[2] / "fixtures"
E2B_KEY = "e2b_" + "0" * 40

# This stands in for `docker`, `podman` and `kubectl`. It records each call, and has every sandbox
# that it has not been told to remove. With a file called `elsewhere`, it is another engine or
# cluster than the one that the ledger names, and has none.
COMMAND = r"""#!/bin/sh
cd "$(dirname "$0")"
echo "$(basename "$0") $* | $DOCKER_CONTEXT $DOCKER_CONFIG $CONTAINERS_CONF $KUBECONFIG" \
    "$KUBERNETES_SERVICE_HOST" >>calls
name=$(echo "$*" | grep -o 'remote-runtime-[0-9a-f]\{16\}')
case "$1 $*" in
    ps*) [ -e elsewhere ] || [ -e "removed-$name" ] || echo "$name" ;;
    rm*) touch "removed-$name" ;;
    delete*) [ -e elsewhere ] || echo "pod/$name" ;;
    info*) echo '{"ID": "other", "OSType": "linux", "NCPU": 1, "MemoryLimit": true,
        "SwapLimit": true, "CpuCfsQuota": true, "PidsLimit": true}' ;;
    config*) echo '{"clusters": [{"name": "c", "cluster": {"server": "https://cluster.invalid"}}],
        "contexts": [{"name": "staging", "context": {"cluster": "c"}}]}' ;;
    *namespace/*) printf other ;;
esac
"""


def sandbox_name(number):
    return f"remote-runtime-00000000000000b{number}"


@pytest.fixture
def restore(tmp_path):
    """Puts the sample ledger in place, with only the given rows if any are given."""
    (tmp_path / "bin").mkdir()
    for name in ("docker", "podman", "kubectl"):
        (tmp_path / "bin" / name).write_text(COMMAND)
        (tmp_path / "bin" / name).chmod(0o755)

    def restore(*numbers, api_url="http://127.0.0.1:1"):
        script = (FIXTURES / "ledger-1-complete.sql").read_text()
        script = script.replace("/nowhere", str(tmp_path)).replace("http://127.0.0.1:1", api_url)
        if numbers:
            script += f"DELETE FROM sandboxes WHERE owner_pid NOT IN {(*numbers, 0)};"
        path = Path(os.environ["REMOTE_RUNTIME_STATE_DIR"], "ledger.sqlite3")
        with closing(sqlite3.connect(path)) as database:
            database.executescript(script)
        for number in (1, 2):
            (tmp_path / sandbox_name(number)).mkdir()

    yield restore
    Path(os.environ["REMOTE_RUNTIME_STATE_DIR"], "ledger.sqlite3").unlink()


async def outcomes():
    return [(record.state, record.problem) for record in await collect_garbage()]


def test_every_row_is_listed_with_every_field(restore):
    restore()
    before, records, after = time.time(), list_sandboxes(), time.time()
    assert [(record.provider, record.state, record.problem) for record in records] == [
        ("local", "live", None),
        ("unconfined", "removing", "no answer within 30 s"),
        ("e2b", "creating", None),
        ("e2b", "unconfirmed", None),
        ("docker", "live", None),
        ("docker", "removing", "no answer within 30 s"),
        ("podman", "creating", None),
        ("kubernetes", "live", None),
        ("kubernetes", "unconfirmed", None),
    ]
    for number, record in enumerate(records, 1):
        assert (record.name, record.owner_pid) == (sandbox_name(number), number)
        assert not record.owner_alive
        created_at = 1_700_000_000.25 + 100 * number
        assert before - created_at <= record.age_seconds <= after - created_at


async def test_local_rows_lead_to_their_folders(restore, tmp_path):
    restore(1, 2)
    assert await outcomes() == [("removed", None)] * 2
    assert (list(tmp_path.glob("remote-runtime-*")), list_sandboxes()) == ([], [])


async def test_e2b_rows_lead_to_their_account(restore, e2b_standin, monkeypatch, dead_end):
    restore(3, 4, api_url=e2b_standin.url)
    monkeypatch.setenv("E2B_API_URL", dead_end)  # so that only the rows lead to the stand-in
    refused = await outcomes()
    assert [state for state, _ in refused] == ["creating", "unconfirmed"]
    assert all("key" in problem for _, problem in refused)
    assert e2b_standin.requests == []

    e2b_standin.api_key = E2B_KEY
    monkeypatch.setenv("E2B_API_KEY", E2B_KEY)
    assert await outcomes() == [("removed", None)] * 2
    assert e2b_standin.requests != []


@pytest.mark.parametrize(
    ("number", "command", "context"),
    [
        (5, "docker rm", "| default /nowhere/docker"),
        (6, "docker rm", "|"),
        (7, "podman rm", "| /nowhere/containers.conf"),
        (8, "kubectl delete --context=staging --namespace=sandboxes", "| /nowhere/kubeconfig"),
        (9, "kubectl delete --namespace=own", "| cluster.invalid"),
    ],
)
async def test_a_row_leads_to_its_engine_or_cluster(restore, tmp_path, number, command, context):
    restore(number)
    assert await outcomes() == [("removed", None)]
    calls = (tmp_path / "bin/calls").read_text().replace(str(tmp_path), "/nowhere").splitlines()
    (removal,) = (" ".join(call.split()) for call in calls if call.startswith(command))
    assert sandbox_name(number) in removal
    assert context in removal


@pytest.mark.parametrize(("number", "identity"), [(5, "JTCJ:T3JB"), (8, "11111111-2222")])
async def test_a_row_knows_its_engine_or_cluster_from_others(restore, tmp_path, number, identity):
    restore(number)
    (tmp_path / "bin/elsewhere").touch()
    ((state, problem),) = await outcomes()
    assert (state != "removed", identity in problem) == (True, True), problem


def test_every_audit_record_opens_whole():
    lines = (FIXTURES / "audit-1-complete.jsonl").read_text("utf-8").splitlines()
    records = [AuditRecord.model_validate_json(line) for line in lines]
    assert [record.model_dump(mode="json") for record in records] == list(map(json.loads, lines))
    assert {record.mode for record in records} == {"execute", "search"}
    assert {record.outcome for record in records} == {"ok", "exception", "cancelled"}
    events = [event for record in records for event in record.events]
    assert {event.kind for event in events} == {"call", "read", "stash"}
