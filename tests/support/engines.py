"""The real, private engines that `scripts/testbeds/engines up` starts."""

import os
import shlex
import subprocess
from contextlib import contextmanager

import pytest

NAMES = ("docker", "podman")
# Read now: each test starts with these variables taken away.
_COMMANDS = {name: os.environ.get(f"REMOTE_RUNTIME_TEST_{name.upper()}") for name in NAMES}
_IMAGE = os.environ.get("REMOTE_RUNTIME_TEST_IMAGE")

# Tests share an engine, so each labels what it creates and lists nothing else.
_VIEW = """#!/bin/sh
case $1 in
    create) shift; set -- create --label={label} "$@" ;;
    ps) shift; set -- ps --filter=label={label} "$@" ;;
esac
exec {command} "$@"
"""


class Engine:
    def __init__(self, name, folder):
        self.name, self.image, self.command = name, _IMAGE, str(folder / name)
        label = f"test={os.urandom(8).hex()}"
        (folder / name).write_text(_VIEW.format(label=label, command=shlex.quote(_COMMANDS[name])))
        (folder / name).chmod(0o755)
        self.variables = {
            f"REMOTE_RUNTIME_{name.upper()}_COMMAND": self.command,
            "REMOTE_RUNTIME_IMAGE": self.image,
            "REMOTE_RUNTIME_CONTAINER_PULL": "false",
        }

    def call(self, *arguments):
        finished = subprocess.run([self.command, *arguments], capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    def containers(self):
        """The names of this test's containers, running or not."""
        return sorted(self.call("ps", "--all", "--format", "{{.Names}}").split())


@contextmanager
def private_engine(name, folder):
    """A view of the engine that fails if it is left with containers, and removes them."""
    if not (_COMMANDS[name] and _IMAGE):
        pytest.skip(
            f"REMOTE_RUNTIME_TEST_{name.upper()} or REMOTE_RUNTIME_TEST_IMAGE is unset: "
            "see scripts/testbeds/engines"
        )
    view = Engine(name, folder)
    try:
        yield view
    finally:
        if left := view.containers():
            view.call("rm", "--force", *left)
    assert not left


@pytest.fixture(params=NAMES)
def engine(request, sealed, monkeypatch, tmp_path_factory):
    """Makes a bare `Runtime(engine.name)` use the private engine, in child processes too."""
    with private_engine(request.param, tmp_path_factory.mktemp("engine")) as view:
        for name, text in view.variables.items():
            monkeypatch.setenv(name, text)
        yield view
