"""Gives a forked worker the surroundings of a freshly started interpreter."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from importlib import import_module
from typing import Any

from runner_source.confinement import users
from runner_source.confinement.walls import Walls
from runner_source.policy import Policy
from runner_source.worker import streams, tools

try:
    from runner_source.worker import semaphores
except (ImportError, AttributeError):  # a Python without `multiprocessing` locks
    _HAS_SEMAPHORES = False
else:
    _HAS_SEMAPHORES = True

_DEFAULTS = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1", "MPLBACKEND": "agg"}
_THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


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
    tools.prepare()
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
    tools.furnish(folder, walls.policy)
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


def _search_path(policy: Policy) -> list[str]:
    return list(filter(None, policy.env.get("PYTHONPATH", "").split(os.pathsep)))
