"""Gives a forked worker the surroundings of a freshly started interpreter, and of its tools."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

from runner_source.confinement import users
from runner_source.confinement.walls import Walls
from runner_source.policy import Policy
from runner_source.worker import streams

try:
    from runner_source.worker import semaphores
except (ImportError, AttributeError):  # a Python without `multiprocessing` locks
    _HAS_SEMAPHORES = False
else:
    _HAS_SEMAPHORES = True

_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "MPLBACKEND": "agg",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",  # In each new home, npm would call its registry.
}
_THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_NPM_SCRIPTS = "REMOTE_RUNTIME_NPM_SCRIPTS"  # set by the local provider


class PreloadError(Exception):
    """A module that was to be preloaded could not be imported."""


def prepare(policy: Policy) -> None:
    """Do once, in the fork server, what is the same for every worker."""
    os.environ.update(_DEFAULTS)
    user = users.name(policy)
    for name in ("USER", "LOGNAME"):
        os.environ.setdefault(name, user)
    if policy.preload:  # a pool of threads does not survive a fork
        os.environ.update(dict.fromkeys(_THREAD_POOLS, "1"))
    os.environ.update(policy.env)
    time.tzset()
    _git_system_folder()
    sys.path[:0] = _search_path(policy)
    if policy.preload:
        scratch = tempfile.mkdtemp(dir=policy.folder)
        os.environ.update(HOME=scratch, TMPDIR=scratch)
    for name in policy.preload:
        try:
            import_module(name)
        except BaseException as error:
            raise PreloadError(
                f"preloading {name} failed: {type(error).__name__}: {error}. "
                "Install it in the sandbox, or take it out of `preload`"
            ) from None


def furnish(walls: Walls, folder: str, work: str) -> None:
    os.chdir(work)
    streams.install(folder)
    os.environ.update({"HOME": folder, "TMPDIR": folder, "PWD": work, **walls.policy.env})
    tempfile.tempdir = None
    _configure_git(folder, walls.policy)
    _link_npm(folder, walls.policy)
    sys.path.insert(0, work)
    # `random` reseeds itself after a fork. These do not.
    for name in ("numpy.random", "torch"):
        if generator := sys.modules.get(name):
            generator.seed()
    if _HAS_SEMAPHORES and not (walls.private_mounts or walls.policy.unconfined):
        site = tempfile.mkdtemp(prefix=".site-", dir=folder)  # A session may have several.
        loader: Any = semaphores.__loader__
        with open(os.path.join(site, "sitecustomize.py"), "w", encoding="utf-8") as file:
            file.write(loader.get_source(semaphores.__name__))
        os.environ["PYTHONPATH"] = os.pathsep.join([site, *_search_path(walls.policy)])
        semaphores.install(site)


@cache
def _git_system_folder() -> str | None:
    """Where git looks for the machine's settings, or `None` if there is no git."""
    if (git := shutil.which("git")) is None:
        return None
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(git)))
    return "/etc" if prefix == "/usr" else os.path.join(prefix, "etc")


def _configure_git(folder: str, policy: Policy) -> None:
    """Git dies on a system file that it may not read, and cannot commit without an identity.

    Our defaults take the place of the system's file, so every other setting outranks them. So does
    that file itself, which they include if the program may read it.
    """
    if (system := _git_system_folder()) is None:
        return
    if not _can_read(f"{system}/gitattributes"):
        os.environ.setdefault("GIT_ATTR_NOSYSTEM", "1")
    if "GIT_CONFIG_SYSTEM" in os.environ:
        return
    # Git's own default branch. Until one is named, each `git init` prints ten lines of advice.
    lines = ["[init]", "defaultBranch = master", "[user]", "name = sandbox"]
    if "EMAIL" not in os.environ:  # which git uses only if no file has an address
        lines.append("email = sandbox@localhost")
    if not policy.unconfined:  # A granted repository often belongs to another user.
        lines += ["[safe]", "directory = *"]
    if _can_read(f"{system}/gitconfig"):
        quoted = system.replace("\\", "\\\\").replace('"', '\\"')
        lines += ["[include]", f'path = "{quoted}/gitconfig"']
    os.environ["GIT_CONFIG_SYSTEM"] = os.devnull
    with suppress(OSError):  # A session's earlier steps may have filled or locked its folder.
        descriptor, os.environ["GIT_CONFIG_SYSTEM"] = tempfile.mkstemp(dir=folder)
        with open(descriptor, "wb") as file:
            file.write(os.fsencode("\n".join(lines) + "\n"))


def _can_read(path: str) -> bool:
    """`os.access` knows nothing of Landlock."""
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError:
        return False
    return True


def _link_npm(folder: str, policy: Policy) -> None:
    """Make commands of an npm whose own links are in a folder that programs cannot see."""
    scripts = os.environ.pop(_NPM_SCRIPTS, None)
    if scripts is None or "PATH" in policy.env:
        return
    commands = os.path.join(folder, ".npm-commands")
    with suppress(OSError):  # A session may have them already.
        os.mkdir(commands)
        for name in ("npm", "npx"):
            os.symlink(f"{scripts}/{name}-cli.js", f"{commands}/{name}")
    os.environ["PATH"] = os.pathsep.join([commands, os.environ["PATH"]])


def _search_path(policy: Policy) -> list[str]:
    return list(filter(None, policy.env.get("PYTHONPATH", "").split(os.pathsep)))
