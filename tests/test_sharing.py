"""The leak check still fails the right case when cases share a runtime."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
CASES = """
import asyncio, os, tempfile, threading
import pytest
from tests.support import leaks

pytestmark = pytest.mark.shares_runtimes
leaks._SETTLING_SECONDS = 0.5  # these leaks never go away, so there is no use in waiting
sandboxes, tasks = [], []

async def note_sandbox(runtime):
    sandboxes.append((await runtime.run("1")).raise_for_error().usage.sandbox_id)

async def test_first(local):
    await note_sandbox(local)

async def test_the_second_has_the_same_sandbox(local):
    await note_sandbox(local)
    assert sandboxes[0] == sandboxes[1]

async def test_process(local):
    os.posix_spawnp("sleep", ["sleep", "60"], os.environ)

async def test_descriptor(local):
    os.open(os.devnull, os.O_RDONLY)

async def test_file(local):
    os.close(tempfile.mkstemp()[0])

async def test_thread(local):
    threading.Thread(target=threading.Event().wait, daemon=True).start()

async def test_task(local):
    tasks.append(asyncio.create_task(asyncio.Event().wait()))

async def test_a_closed_runtime(local):
    await local.aclose()

async def test_is_replaced(local):
    await note_sandbox(local)

@pytest.mark.own_runtime
async def test_last(local):
    assert local.stats().sandboxes_started == 0
"""


def test_each_leak_is_laid_to_its_case_and_seen_again_at_the_modules_end(tmp_path):
    (tmp_path / "test_cases.py").write_text(CASES)
    options = ["-c", ROOT / "pyproject.toml", "-p", "tests.conftest", "-p", "no:cacheprovider"]
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", *options, f"--basetemp={tmp_path}/tmp", tmp_path],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    blamed = re.findall(r"ERROR at teardown of test_(\w+)", finished.stdout)
    assert blamed == ["process", "descriptor", "file", "thread", "task", "last"], finished.stdout
    assert "10 passed, 6 errors" in finished.stdout
