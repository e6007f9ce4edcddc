"""npm packages, installed by the real npm from a registry on loopback."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from remote_runtime.packages.target import Target
from tests.packages.support import entries, failure, get
from tests.support.index import NpmRegistry

NODES = [*filter(None, os.environ.get("REMOTE_RUNTIME_TEST_NODES", "").split(":"))]


@pytest.fixture(params=NODES or [None], ids=lambda node: node and Path(node).parents[1].name)
def each_npm(request, monkeypatch):
    """The npm that comes with the oldest Node cannot be told to keep to the registry."""
    if request.param:
        monkeypatch.setenv("PATH", str(Path(request.param).parent), prepend=":")


@pytest.fixture
def elsewhere():
    registry = NpmRegistry()
    yield registry
    registry.close()


def call(*argv, cwd):
    return subprocess.check_output(argv, cwd=cwd, text=True, stderr=subprocess.STDOUT)


def write(path, text):
    Path(path).write_text(text)


def scripts_touching(path):
    return dict.fromkeys(["preinstall", "install", "postinstall", "prepare"], f"touch {path}")


async def test_a_real_package_works_beside_a_wheel_wherever_the_host_is(
    cache, npm_registry, python_index, tmp_path, monkeypatch, dead_end
):
    python_index.add_wheel("mustache")
    name = npm_registry.add_real_package()
    (tmp_path / "package.json").write_text('{"workspaces": ["**"]}')
    (tmp_path / ".npmrc").write_text(f"@s:registry={dead_end}")
    monkeypatch.chdir(tmp_path)  # which also holds the cache
    npm_registry.add_package("@s/a")
    for setting in ("global", "dry_run", "package_lock_only"):
        monkeypatch.setenv(f"npm_config_{setting}", "true")
    monkeypatch.setenv("npm_config_prefix", str(tmp_path / "global"))
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "downloads"))

    built = await get(cache, name, f"npm:{name}", "npm:@s/a", into=(out := tmp_path / "out"))

    assert built.versions == {"mustache": "1.0", "npm:mustache": "4.2.0", "npm:@s/a": "1.0.0"}
    assert call("node", "-p", "require('mustache').render('{{a}}', {a: 7})", cwd=out) == "7\n"
    assert call("node_modules/.bin/mustache", "--version", cwd=out) == "4.2.0\n"
    assert entries(out) == ["node_modules", "python"]
    assert entries(out / "node_modules") == [".bin", "@s", "mustache"]
    assert entries(tmp_path) == [".npmrc", "out", "package.json", "the-cache"]


async def test_every_range_holds_and_the_platform_is_the_targets(cache, npm_registry):
    platforms = {
        "wanted": ["linux", "arm64", "musl"],
        "glibc": ["linux", "arm64", "glibc"],
        "x64": ["linux", "x64", "musl"],
        "darwin": ["darwin", "arm64", "musl"],
    }
    for name, (system, cpu, libc) in platforms.items():
        npm_registry.add_package(name, os=[system], cpu=[cpu], libc=[libc])
    for version in "1.0.0", "2.0.0", "3.0.0", "4.0.0":
        npm_registry.add_package("a", version, optionalDependencies=dict.fromkeys(platforms, "1"))
    target = Target("", "linux", "aarch64", "musl", "")

    built = await get(cache, "npm:a", "npm:a@1 - 3", "npm:a@2 || 4", target=target)

    assert built.versions == {"npm:a": "2.0.0", "npm:wanted": "1.0.0"}
    assert "give one version" in await failure(cache, "npm:a@1", "npm:a@next")


async def test_install_scripts_are_not_run(
    cache, npm_registry, each_npm, evidence, tmp_path, monkeypatch
):
    npm_registry.add_package("a", scripts=scripts_touching(evidence), dependencies={"c": "npm:b@1"})
    npm_registry.add_package("b", scripts=scripts_touching(evidence))
    monkeypatch.setenv("npm_config_ignore_scripts", "false")

    assert (await get(cache, "npm:a")).versions == {"npm:a": "1.0.0", "npm:c": "1.0.0"}
    assert not evidence.exists()

    (tmp_path / "package.json").write_text("{}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    call("npm", "install", "--no-audit", "--no-update-notifier", "--cache=c", "a", cwd=tmp_path)
    assert evidence.exists()


@pytest.mark.parametrize("kind", ["git", "folder", "url"])
async def test_a_package_cannot_depend_on_anything_outside_the_registry(
    cache, npm_registry, elsewhere, each_npm, evidence, tmp_path, monkeypatch, kind
):
    manifest = {"name": "b", "version": "1.0.0", "scripts": scripts_touching(evidence)}
    (source := tmp_path / "source").mkdir()
    (source / "package.json").write_text(json.dumps(manifest))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in ["init"], ["add", "."], ["commit", "--message", "first"]:
        call("git", *identity, *step, cwd=source)
    for setting in "git", "remote", "directory":
        monkeypatch.setenv(f"NPM_CONFIG_ALLOW_{setting.upper()}", "all")
    url = elsewhere.add_package(**manifest)
    place = {"git": f"git+{source.as_uri()}", "folder": f"file:{source}", "url": url}[kind]
    npm_registry.add_package("a", dependencies={"b": place})

    message = await failure(cache, "npm:a")

    assert (evidence.exists(), elsewhere.requests) == (False, [])
    assert "outside the registry" in message or "disabled" in message


async def test_a_packages_lock_file_cannot_lead_outside_the_registry(
    cache, npm_registry, elsewhere, each_npm
):
    npm_registry.add_package("b", "1.1.0")
    locked = {"node_modules/b": {"version": "1.0.0", "resolved": elsewhere.add_package("b")}}
    lock = json.dumps({"lockfileVersion": 3, "packages": {"": {"name": "a"}, **locked}})
    npm_registry.add_package("a", files={"npm-shrinkwrap.json": lock}, dependencies={"b": "1"})

    built = await get(cache, "npm:a")

    assert (built.versions.get("npm:b"), elsewhere.requests) == ("1.1.0", [])


async def test_each_failure_has_npms_reason_and_no_credential(
    cache, folder, npm_registry, monkeypatch
):
    npm_registry.add_package("a", peerDependencies={"b": "2"})
    npm_registry.add_package("b")
    monkeypatch.delenv("npm_config_registry")
    monkeypatch.setenv("PRIVATE", "secret-token")
    settings = f"registry={npm_registry.url}/secret-path/\n//{npm_registry.address}/:_authToken="
    write(os.environ["NPM_CONFIG_USERCONFIG"], settings + "${PRIVATE}")

    messages = {"E404": await failure(cache, "npm:absent")}
    messages["ERESOLVE"] = await failure(cache, "npm:a", "npm:b@1")
    npm_registry.close()
    messages["ECONNREFUSED"] = await failure(cache, "npm:b")

    assert npm_registry.authorizations == {"Bearer secret-token"}
    for code, message in messages.items():
        assert code in message
        assert "secret" not in message
        assert folder.name not in message


async def test_another_registry_means_another_build(cache, npm_registry, dead_end):
    npm_registry.add_package("@s/a")
    first = await get(cache, "npm:@s/a")

    write(os.environ["NPM_CONFIG_USERCONFIG"], f"//{npm_registry.address}/:_authToken=new")
    assert (await get(cache, "npm:@s/a")).key == first.key
    write(os.environ["NPM_CONFIG_USERCONFIG"], f"@s:registry={dead_end}")
    assert "ECONNREFUSED" in await failure(cache, "npm:@s/a")


async def test_a_host_without_npm_says_so(cache, python_index, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "need npm on the host" in await failure(cache, "npm:a")
