import json
import re
import shlex
import shutil
import subprocess
import sys

import pandas
import pytest

from tests.cli.command import ROOT, command

EXAMPLE = ROOT / "examples/orders"


def test_the_manuals_sessions_are_what_the_command_prints():
    manual = (ROOT / "docs/cli.md").read_text("utf-8")
    sessions = re.findall(
        r"^\$ (?:scripts/run|remote-runtime) (.*)\n((?:[^$`].*\n)*)", manual, re.M
    )
    assert sessions
    for line, expected in sessions:
        finished = command(*shlex.split(line), cwd=ROOT, stderr=subprocess.STDOUT)
        assert finished.stdout.decode() == expected


def test_the_examples_revenue_agrees_with_pandas():
    orders = pandas.read_csv(EXAMPLE / "orders.csv").query("status == 'delivered'")
    euros = orders.total / orders.currency.map({"EUR": 1, "DKK": 7.5, "GBP": 0.85, "SEK": 11})
    finished = command("run", "program.py", "--tools", "tools.py", "--json", cwd=EXAMPLE)
    revenue = json.loads(finished.stdout)["value"]["revenue_eur"]
    assert revenue == pytest.approx(euros.sum(), abs=0.005)


def test_the_data_is_what_its_generator_writes(tmp_path):
    subprocess.run([sys.executable, shutil.copy(EXAMPLE / "generate.py", tmp_path)], check=True)
    assert (tmp_path / "orders.csv").read_bytes() == (EXAMPLE / "orders.csv").read_bytes()
