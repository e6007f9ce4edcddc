"""Runs compiled programs under Node."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
needs_tsc = pytest.mark.skipif(
    not (ROOT / "node_modules/typescript").is_dir(),
    reason="the official compiler is not installed: run `npm install --no-package-lock`",
)


def run_jobs(jobs):
    done = subprocess.run(
        ["node", Path(__file__).with_name("harness.cjs")],
        input=json.dumps(jobs),
        capture_output=True,
        encoding="utf-8",
        timeout=100,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
