"""The commands and the settings in the docs that need no test bed work as they are written."""

import json
import os
import re
import tomllib

import pytest
import typer

from remote_runtime import Runtime
from remote_runtime.cli.app import app
from tests.mcp.clients.support import REPORTER
from tests.support.docs import BLOCKS, ROOT, holding, runs, shell, write_files
from tests.support.index import npm_registry, python_index  # noqa: F401

# Each of these needs a cluster, an engine or an index, and is not for `test_commands`.
_NEEDS_MORE = re.compile(r"kubectl|=docker|--package|pip install")
_FILES = {
    "sol.py": "print(input())",
    "report.py": "open('report.txt', 'w').write(open('config.json').read())",
    "fix.sh": "sed -i s/wrong/right/ names.txt",
    "names.txt": "wrong\n",
    "in.txt": "1\n",
    "orders.csv": "n\n",
    "settings/prod.json": "{}",
}


def is_local_command(block):
    has_commands = re.search(r"(?m)(^| )remote-runtime [a-z]+\b(?!-)", block.text)
    return block.language == "sh" and has_commands and not _NEEDS_MORE.search(block.text)


def commands_of(block):
    return [line.partition("  #")[0].strip() for line in block.text.splitlines()]


def without_repeats(blocks):
    """A block whose one command is also in another block is run as part of that one."""
    groups = []
    for block in sorted(blocks, key=lambda block: -len(commands_of(block))):
        first, *others = commands_of(block)
        hosts = [group for group in groups if not others and first in commands_of(group[0])]
        if hosts:
            hosts[0].append(block)
        else:
            groups.append([block])
    return [pytest.param(group, id=str(group[0])) for group in groups]


@pytest.mark.parametrize("blocks", without_repeats(filter(is_local_command, BLOCKS)))
def test_commands(tmp_path, blocks):
    servers = {"mcpServers": {"tickets": {"command": REPORTER[0], "args": REPORTER[1:]}}}
    write_files(tmp_path, {**_FILES, "servers.json": json.dumps(servers)})
    shell(blocks[0].text, tmp_path)


def test_the_options_of_every_command_exist():
    commands = typer.main.get_command(app).commands
    scripts = "".join(block.text for block in BLOCKS if block.language in ("sh", "console", ""))
    used = re.findall(r"(?m)(?:^|[$|] |=\S+ )remote-runtime (?!snapshot)([a-z]+)([^#\n]*)", scripts)
    assert len(used) > 20
    for name, arguments in used:
        known = {spelling for option in commands[name].params for spelling in option.opts}
        assert {*re.findall(r"[ \[](--[\w-]+)", arguments)} <= known


def test_the_extras_that_are_installed_exist():
    """pip only warns of one that does not."""
    scripts = "".join(block.text for block in holding("pip install", "sh"))
    named = {*re.findall(r"\.\[([\w-]+)\]", scripts)}
    assert named
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert named <= project["optional-dependencies"].keys()


@runs(holding("--package", "sh"))
def test_commands_with_packages(tmp_path, python_index, npm_registry, block):  # noqa: F811
    """The packages are made up, under the names that the commands ask for."""
    for version in "0.9", "1.2":
        python_index.add_wheel("polars", version)
    python_index.add_wheel("asked-for", "2.0")
    for version in "4.1.0", "5.0.0":
        npm_registry.add_package("zod", version)
    header = "# /// script\n# dependencies = ['asked-for']\n# ///\n"
    programs = {
        "report.py": "import polars; print(polars.VERSION)",
        "check.ts": "import { version } from 'zod'; console.log(version);",
        "script.py": f"{header}import asked_for; print(asked_for.VERSION)",
    }
    write_files(tmp_path, programs)

    assert shell(block.text, tmp_path).split() == ["1.2", "4.1.0", "2.0"]


@runs(holding("doctor --settings", "console"))
def test_the_settings_that_are_shown_are_listed(tmp_path, block):
    command, *shown = block.text.removeprefix("$ ").splitlines()
    listed = [line.split() for line in shell(command, tmp_path).splitlines()]
    assert [line for line in shown if line.split() not in listed] == []


@runs(holding("REMOTE_RUNTIME_KUBERNETES_USER_ID", "sh"))
def test_the_settings_for_a_managed_cluster_are_in_force(tmp_path, block):
    """What each does to a pod is for `tests/kubernetes/test_managed.py`."""
    listed = shell(f"{block.text}remote-runtime doctor --settings --provider kubernetes", tmp_path)
    variables = r"REMOTE_RUNTIME_\w+"
    assert {*re.findall(variables, block.text)} <= {*re.findall(variables, listed)}


@runs(holding("is not a setting", "text"))
def test_the_warning_about_a_misspelled_variable(monkeypatch, caplog, block):
    monkeypatch.setenv(block.text.split()[0], "runsc")
    Runtime()
    assert caplog.messages == block.text.splitlines()


@runs(holding("remote_runtime.providers", "toml"))
def test_a_package_that_declares_a_provider(tmp_path, block):
    files = {
        "pyproject.toml": f'[project]\nname = "my-package"\nversion = "1"\n{block.text}',
        "my_package/__init__.py": (
            "from remote_runtime.providers.local import LocalProvider\n"
            "class MyProvider(LocalProvider): name = 'from-my-package'\n"
        ),
    }
    write_files(tmp_path / "source", files)
    shell(f"python3 -m hatchling build -t wheel -d {tmp_path}", tmp_path / "source")
    [wheel] = tmp_path.glob("*.whl")
    [[name]] = tomllib.loads(block.text)["project"]["entry-points"].values()

    path = os.pathsep.join([str(wheel), *filter(None, [os.environ.get("PYTHONPATH")])])
    printed = shell(f"remote-runtime run --provider {name} --json -c 42", tmp_path, PYTHONPATH=path)

    result = json.loads(printed)
    assert (result["value"], result["usage"]["provider"]) == (42, "from-my-package")
