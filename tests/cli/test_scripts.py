import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts import prepare_environment
from tests.cli.command import ROOT


def test_without_a_suitable_python_the_scripts_say_so(tmp_path):
    for script in "run", "test":
        variables = os.environ | {"PYTHON": shutil.which("false")}
        finished = subprocess.run(
            [ROOT / "scripts" / script], env=variables, cwd=tmp_path, capture_output=True
        )
        assert (finished.returncode, finished.stdout) == (3, b"")
        assert finished.stderr.startswith(b"Python 3.11 or newer is needed")


@pytest.fixture
def checkout(tmp_path):
    checkout = tmp_path / "a checkout"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    for name in "pyproject.toml", "constraints.txt":
        shutil.copy(ROOT / name, checkout)
    return checkout.resolve()


@pytest.mark.parametrize("changed", [None, "pyproject.toml", "constraints.txt"])
def test_an_environment_is_kept_until_its_requirements_change(checkout, changed, monkeypatch):
    monkeypatch.setattr(prepare_environment, "ROOT", checkout)
    (programs := checkout / ".venv-run/bin").mkdir(parents=True)
    (programs / "python").symlink_to(sys.executable)
    (programs / "remote-runtime").write_text('#!/bin/sh\nprintf "<%s>" "$PWD" "$@"; cat; exit 7')
    (programs / "remote-runtime").chmod(0o755)
    (stamp := programs.parent / "installed-from").write_text(prepare_environment.fingerprint())
    if changed:
        (checkout / changed).write_text("[ not valid")  # so that pip stops before it downloads

    finished = subprocess.run(
        ["a checkout/scripts/run", "two words", "-"],
        input=b"stdin",
        cwd=checkout.parent,
        env=os.environ | {"PYTHON": sys.executable, "PIP_NO_INDEX": "1"},
        capture_output=True,
    )

    if changed:
        assert (finished.returncode, finished.stdout) == (3, b"")
        assert finished.stderr.startswith(b"Setting up .venv-run")
        assert not stamp.exists()
    else:
        assert (finished.returncode, finished.stderr) == (7, b"")
        assert finished.stdout.decode() == f"<{checkout.parent}><two words><->stdin"


def test_every_requirement_is_pinned_and_no_address_is_given():
    text = (ROOT / "constraints.txt").read_text()
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", text, re.M))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group in project["dependencies"], *project["optional-dependencies"].values():
        for requirement in map(Requirement, group):
            if requirement.name != project["name"]:
                assert pins[canonicalize_name(requirement.name)] in requirement.specifier
    assert "://" not in text
