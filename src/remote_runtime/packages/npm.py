"""Installs npm packages into a build's `node_modules`, without running anything that is in them."""

import json
import math
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from remote_runtime.packages.build import Build
from remote_runtime.packages.failures import PackageError, safe_reason, secrets_among
from remote_runtime.packages.requirements import NPM_PREFIX, split_npm
from remote_runtime.packages.target import Target, npm_options
from remote_runtime.system.processes import find_program

_MAX_ALTERNATIVES = 64

# An option outranks the operator's npmrc and variables, so each one that matters is given.
_OPTIONS = (
    *("--ignore-scripts", "--global=false", "--location=project", "--workspaces=false"),
    *("--install-strategy=hoisted", "--install-links=false", "--bin-links", "--force=false"),
    *("--include=optional", "--include=peer", "--dry-run=false", "--package-lock-only=false"),
    *("--package-lock", "--lockfile-version=3", "--omit-lockfile-registry-resolved=false"),
    *("--audit=false", "--fund=false", "--update-notifier=false", "--save"),
    *("--loglevel=error", "--json=false", "--color=false", "--progress=false"),
    # By default npm takes over a minute to say that a registry is down.
    *("--fetch-retry-mintimeout=500", "--fetch-retry-maxtimeout=2000"),
)
# These are variables because an npm that is too old to know one passes over it. For
# such an npm there is `npm_guard.cjs`.
_ONLY_THE_REGISTRY = {
    f"npm_config_allow_{source}": "none" for source in ("git", "remote", "file", "directory")
}
_RESOLUTION_SETTING = r"(?i)(registry|before|tag|min.release.age|legacy.peer.deps)$"
_NOISE = r"(?m)^npm (error|ERR!) ?( *at .*|A complete log.*|Log files were.*|You can rerun.*)?"


class NpmPackages:
    def __init__(self, requirements: Sequence[str], target: Target) -> None:
        self._dependencies = _dependencies(requirements)
        self._platform = npm_options(target)
        self._npm = find_program("npm")
        self._variables = dict(os.environ)
        self._settings = _read_settings(self._variables)

    def identity(self) -> object:
        """Everything that decides what `install` gives, but for what is in the registry."""
        resolution = [item for item in self._settings if re.search(_RESOLUTION_SETTING, item[0])]
        return [self._dependencies, self._platform, resolution]

    def install(self, build: Build) -> dict[str, str]:
        """Gives the version of each package at the top of `node_modules`."""
        if self._npm is None:
            raise PackageError(
                "npm packages need npm on the host, and it is not on the PATH; install Node.js"
            )
        manifest = {"private": True, "dependencies": self._dependencies}
        (build.root / "package.json").write_text(json.dumps(manifest))
        shutil.copyfile(Path(__file__).with_name("npm_guard.cjs"), build.root / "guard.cjs")
        variables = {
            name: value
            for name, value in self._variables.items()
            if name.lower().replace("-", "_") not in _ONLY_THE_REGISTRY
        }
        variables |= _ONLY_THE_REGISTRY
        variables["NODE_OPTIONS"] = variables.get("NODE_OPTIONS", "") + " --require ./guard.cjs"
        folders = [f"--cache={build.folder / 'npm'}", f"--logs-dir={build.folder / 'npm'}"]
        argv = [os.path.abspath(self._npm), "install", *_OPTIONS, *folders, *self._platform]
        status, output = build.run(argv, variables)
        if status:
            secrets = secrets_among([*self._settings, *self._variables.items()])
            reason = safe_reason(re.sub(_NOISE, "", output), secrets, build.cache_folder)
            raise _failure(reason or f"npm ended with status {status}")
        # It lists the registry's addresses, which may hold a token.
        (build.root / "node_modules/.package-lock.json").unlink(missing_ok=True)
        return _versions(build.root)


def _failure(reason: str) -> PackageError:
    return PackageError(f"the npm packages could not be installed:\n{reason}")


def _dependencies(requirements: Sequence[str]) -> dict[str, str]:
    ranges: dict[str, list[str]] = {}
    for name, wanted in map(split_npm, requirements):
        ranges.setdefault(name, []).extend([wanted] if wanted else [])
    return {name: _intersection(name, wanted) for name, wanted in ranges.items()}


def _intersection(name: str, ranges: list[str]) -> str:
    """npm takes one range for a name. Ranges side by side must all hold, but `||` binds last."""
    if len(ranges) <= 1:
        return ranges[0] if ranges else "*"
    choices = [re.sub(r"([^\s|]+) - ([^\s|]+)", r">=\1 <=\2", text).split("||") for text in ranges]
    has_tag = any(re.match(r"(?![vV]\d|[xX]\b)[A-Za-z]", text) for text in ranges)
    if has_tag or math.prod(map(len, choices)) > _MAX_ALTERNATIVES:
        raise _failure(f"{name} is asked for as {' and as '.join(ranges):.500}; give one version")
    return " || ".join(" ".join(map(str.strip, parts)) for parts in product(*choices))


def _read_settings(variables: dict[str, str]) -> list[tuple[str, str]]:
    """What npm will find in its variables and in the user's and the global npmrc.

    It is read only to tell one registry from another, and to know which texts are secret.
    """
    named = {
        name.lower().removeprefix("npm_config_"): value
        for name, value in variables.items()
        if name.lower().startswith("npm_config_")
    }
    node = Path(find_program("node") or "/usr/bin/node").resolve()
    prefix = named.get("prefix") or node.parent.parent
    settings = sorted(named.items())
    for path in (
        named.get("userconfig") or "~/.npmrc",
        named.get("globalconfig") or f"{prefix}/etc/npmrc",
        "/etc/npmrc",
    ):
        with suppress(OSError):
            text = Path(os.path.expanduser(path)).read_text("utf-8", "replace")
            for name, value in re.findall(r"(?m)^[ \t]*([^\s#;=]+)[ \t]*=(.*)", text):
                settings.append((name, os.path.expandvars(value.strip().strip("'\""))))
    return settings


def _versions(root: Path) -> dict[str, str]:
    versions = {}
    for path, package in json.loads((root / "package-lock.json").read_bytes())["packages"].items():
        name = path.rpartition("node_modules/")[2]
        if package.get("link"):
            raise _failure(f"the dependency {name:.100} is a folder outside the registry")
        # The lock file also lists what is for other platforms.
        if path == f"node_modules/{name}" and (root / path).is_dir():
            versions[NPM_PREFIX + name] = str(package.get("version", ""))
    return versions
