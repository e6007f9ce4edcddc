"""The package as a user gets it: built, installed in a new environment, and run far from here.

Nothing is downloaded. The environment borrows the declared dependencies, and only those, from the
one that runs the tests, so an import that was never declared still fails.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def call(*command, cwd, **variables):
    inherited = {
        name: text for name, text in os.environ.items() if not name.startswith(("GIT_", "PYTHON"))
    }
    finished = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, encoding="utf-8"
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def borrow(requirements, folder, extras=("",)):
    """Links the installed `requirements`, and all that they need, into `folder`."""
    for requirement in map(Requirement, requirements):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in extras):
            installed = distribution(requirement.name)
            for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                if not (folder / top).exists():
                    (folder / top).symlink_to(installed.locate_file(top))
            borrow(installed.requires or (), folder, ("", *requirement.extras))


@pytest.fixture
def repository(tmp_path):
    """The working tree as it is now, less what git ignores, in a repository of its own."""
    folder = tmp_path / "repository"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".git", ".*_cache", ".venv*", "__pycache__")
    )
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in ["init"], ["add", "."], ["commit", "--message", "snapshot"]:
        call("git", *identity, *step, cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return folder


def wheel(repository):
    # By way of the source distribution, which must therefore be whole too.
    call(sys.executable, "-m", "build", "--no-isolation", cwd=repository)
    [path] = repository.glob("dist/*.whl")
    with zipfile.ZipFile(path) as archive:
        assert "remote_runtime/py.typed" in archive.namelist()
    return path


def git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_installed_outside_the_checkout_it_runs_the_example(source, repository, tmp_path):
    environment, build_tools = tmp_path / "environment", tmp_path / "build-tools"
    venv.create(environment, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    borrow(PYPROJECT["project"]["dependencies"], packages)
    build_tools.mkdir()
    borrow([*PYPROJECT["build-system"]["requires"], "pip"], build_tools)
    python = environment / "bin/python"
    install = [python, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    call(*install, "--no-cache-dir", source(repository), cwd=tmp_path, PYTHONPATH=build_tools)
    example = shutil.move(repository / "examples/orders", tmp_path)
    shutil.rmtree(repository)

    where = call(python, "-c", "import remote_runtime as r; print(r.__file__)", cwd=example)
    assert Path(where.strip()).is_relative_to(packages)
    command = environment / "bin/remote-runtime"
    result = json.loads(
        call(command, "run", "program.py", "--tools", "tools.py", "--json", cwd=example)
    )
    assert result["value"] == {"revenue_eur": 27879.49, "most_returned": "Gooseneck kettle"}
    assert [made["name"] for made in result["calls"]] == ["exchange_rates", "orders", "orders"]
