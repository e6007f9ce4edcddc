import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from remote_runtime import Runtime
from remote_runtime.ownership import LedgerError, collect_garbage, list_sandboxes
from remote_runtime.ownership.ledger import Ledger
from tests.cli.command import ROOT, command
from tests.ownership.hosts import host
from tests.support.endings import ending
from tests.support.leaks import eventually


@pytest.fixture
def ledger_path():
    return Path(os.environ["REMOTE_RUNTIME_STATE_DIR"]) / "ledger.sqlite3"


def write(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


async def test_a_sandbox_is_recorded_privately_until_it_is_gone(tmp_path):
    folder = tmp_path / "new" / "state"
    async with Runtime(state_dir=folder, env={"TOKEN": "hunter2"}) as runtime:
        result = await runtime.run("1", tenant="a customer")
        (record,) = list_sandboxes(folder)
        assert (record.name, record.owner_pid) == (result.usage.sandbox_id, os.getpid())
        assert (record.state, record.owner_alive) == ("live", True)
        assert await collect_garbage(folder) == []
        assert [path for path in [folder, *folder.rglob("*")] if path.stat().st_mode & 0o077] == []
        stored = (folder / "ledger.sqlite3").read_bytes()
        assert (b"hunter2" in stored, b"customer" in stored) == (False, False)
    assert list_sandboxes(folder) == []


async def test_format_1_opens_whole_and_a_live_pid_proves_nothing(ledger_path, tmp_path):
    (tmp_path / "remote-runtime-00000000000000a1").mkdir()
    write(
        ledger_path, (ROOT / "fixtures/ledger-1.sql").read_text().replace("/nowhere", str(tmp_path))
    )
    assert [
        (r.provider, r.state, r.owner_pid, r.owner_alive, r.problem) for r in list_sandboxes()
    ] == [
        ("local", "live", 1, False, None),
        ("e2b", "removing", 2, False, "no answer within 15 s"),
    ]
    local, remote = await collect_garbage()
    assert (local.state, "E2B_API_KEY" in remote.problem) == ("removed", True)
    await collect_garbage(forget=[remote.name])
    assert list_sandboxes() == []


async def test_a_name_that_we_would_not_make_is_never_acted_on(ledger_path, tmp_path):
    (tmp_path / "precious").mkdir()
    script = (ROOT / "fixtures/ledger-1.sql").read_text().replace("/nowhere", str(tmp_path))
    write(ledger_path, script + "DELETE FROM sandboxes WHERE provider = 'e2b';")
    write(ledger_path, "UPDATE sandboxes SET name = 'precious'")
    assert await collect_garbage() == []
    assert (tmp_path / "precious").exists()


def test_many_processes_share_it():
    code = """
import os
from remote_runtime.ownership.ledger import Ledger, Row
ledger = Ledger(os.environ["REMOTE_RUNTIME_STATE_DIR"])
for n in range(10):
    name = f"remote-runtime-{os.getpid()}-{n}"
    lock = ledger.add(Row(name, "local", {}, "live", 0, 0, 0))
    assert ledger.is_owned(name) and ledger.row(name)
    ledger.delete(name)
"""
    writers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(5)]
    assert [writer.wait() for writer in writers] == [0] * 5
    assert list_sandboxes() == []


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "is damaged"),
        (lambda path: write(path, "PRAGMA user_version = 99"), "from a later release"),
        (lambda path: path.mkdir(), "REMOTE_RUNTIME_STATE_DIR"),
        (lambda path: (path.touch(), path.chmod(0o666)), "others can write it"),
    ],
)
async def test_a_ledger_that_cannot_be_used_says_why_and_nothing_is_created(
    ledger_path, e2b_standin, spoil, words
):
    spoil(ledger_path)
    async with Runtime("e2b") as runtime:
        result = await runtime.run("1")
    assert (ending(result), e2b_standin.sandboxes) == (("worker-exit", "setup"), [])
    assert words in result.error.message
    with pytest.raises(LedgerError, match=words):
        list_sandboxes()
    finished = command("ps")
    assert (finished.returncode, len(finished.stderr.splitlines())) == (3, 1)


async def test_a_local_run_needs_no_writable_home(monkeypatch, tmp_path, caplog):
    (tmp_path / "a file").touch()
    monkeypatch.delenv("REMOTE_RUNTIME_STATE_DIR")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "a file"))
    async with Runtime() as runtime:
        assert (await runtime.run("1")).ok
    assert "not being recorded" in caplog.text


def test_the_row_of_a_local_sandbox_that_removed_itself_goes_with_the_next_host():
    with host("local"):
        pass
    assert eventually(lambda: not os.listdir(os.environ["TMPDIR"]))
    assert command("run", "-c", "1").returncode == 0
    assert Ledger(os.environ["REMOTE_RUNTIME_STATE_DIR"]).rows() == []
