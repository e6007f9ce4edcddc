"""Gives a forked worker the variables, paths and streams of a freshly started interpreter."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from importlib import import_module

from runner_source.confinement import mounts, users
from runner_source.confinement.walls import Walls
from runner_source.policy import Policy
from runner_source.redirect import library as redirect
from runner_source.worker import node, proxy_clients, streams, tools
from runner_source.worker.child_pythons import ChildPythons
from runner_source.worker.contract import PROXY, Kind
from runner_source.worker.packages import Packages

try:
    from runner_source.worker import semaphores
except (ImportError, AttributeError):  # a Python without `multiprocessing` locks
    _HAS_SEMAPHORES = False
else:
    _HAS_SEMAPHORES = True

_DEFAULTS = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1", "MPLBACKEND": "agg"}
_PROXIED_SCHEMES = ("http", "https", "ws", "wss")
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


def set_up_worker(walls: Walls, kind: Kind, folder: str, work: str, view: str | None) -> Packages:
    os.chdir(work)
    streams.install(folder)
    os.environ.update({"HOME": folder, "TMPDIR": folder, "PWD": work, **walls.policy.env})
    tempfile.tempdir = None
    if walls.redirect_exceptions is not None:
        redirect.turn_on(walls.policy.folder, folder, walls.redirect_exceptions)
    tools.set_up_worker(folder, walls.policy)
    sys.path.insert(0, work)
    # `random` reseeds itself after a fork. These do not.
    for name in ("numpy.random", "torch"):
        if generator := sys.modules.get(name):
            generator.seed()
    children = ChildPythons(folder, _search_path(walls.policy))
    if _HAS_SEMAPHORES and not (walls.private_mounts or walls.policy.unconfined):
        children.add("semaphores", children.site)
        semaphores.install(children.site)
    if walls.policy.relays:
        _point_at_proxy(walls, kind, children)
    return Packages(mounts.PACKAGES if view and walls.private_mounts else view, children)


def _point_at_proxy(walls: Walls, kind: Kind, children: ChildPythons) -> None:
    variables = {f"{scheme}_proxy": "http://{}:{}".format(*PROXY) for scheme in _PROXIED_SCHEMES}
    # It is the relay that tells a session's own ports from the host's listed ones.
    is_direct = walls.has_loopback(kind.has_loopback)
    variables["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0" if is_direct else ""
    for name, text in variables.items():
        os.environ.update({name: text, name.upper(): text})
    children.add("proxy_clients")
    proxy_clients.install()
    node.preload_tunnel(children.site)


def _search_path(policy: Policy) -> list[str]:
    return list(filter(None, policy.env.get("PYTHONPATH", "").split(os.pathsep)))
