"""The user database that a run sees, so that `whoami` and its kin agree with `$USER` and `$HOME`.

The host's own database is closed to programs, so one with a single user is made up in the sandbox's
folder and mounted over it. A machine that is all the sandbox's has nothing to hide, and its copy
keeps the other users. A database that the operator has granted is shown as it is.
"""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from runner_source.confinement import mounts
from runner_source.policy import Policy

_USERS, _GROUPS, _HOSTS = "/etc/passwd", "/etc/group", "/etc/hosts"
_DEFAULT_NAME = "sandbox"
_NAME, _ID, _HOME = 0, 2, 5  # fields of a line

_real_path = cache(os.path.realpath)  # The same long list of folders is gone over many times.


def name(policy: Policy) -> str:
    """What the run's user is called."""
    known = _DEFAULT_NAME
    if _is_readable(_USERS, policy):
        with suppress(KeyError):
            known = pwd.getpwuid(os.geteuid()).pw_name
    return _as_field(policy.env.get("USER") or os.environ.get("USER"), otherwise=known)


def make_up(policy: Policy) -> tuple[mounts.Substitute, ...]:
    """Write the files of users, groups and hosts, once for all of a sandbox's runs."""
    user, group, called = str(os.geteuid()), str(os.getegid()), name(policy)
    home = _as_field(policy.env.get("HOME"), otherwise=mounts.TEMPORARY)
    tables = {
        _USERS: _table(_USERS, policy, [called, "x", user, group, "", home, "/bin/sh"]),
        _GROUPS: _table(_GROUPS, policy, [called, "x", group, ""]),
    }
    own = tables[_USERS][0]
    own[_NAME], own[_HOME] = called, home

    texts = {path: "".join(":".join(line) + "\n" for line in tables[path]) for path in tables}
    if not _is_readable(_HOSTS, policy):  # A session's servers are known as `localhost`.
        texts[_HOSTS] = f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n"

    substitutes = []
    for path, text in texts.items():
        if os.path.exists(path) and not _is_under(path, policy.read_only):
            source = os.path.join(policy.folder, os.path.basename(path))
            # Written in place, since bubblewrap has this very file mounted at `path` already.
            with open(source, "wb") as file:
                file.write(os.fsencode(text))
            substitutes.append(mounts.Substitute(path, source, os.stat(source)))
    return tuple(substitutes)


def _table(path: str, policy: Policy, default: list[str]) -> list[list[str]]:
    """The lines that a program may see, split into fields. Its own, or else `default`, is first."""
    lines = []
    if _is_readable(path, policy):
        with suppress(OSError), open(path, "rb") as file:
            lines = [os.fsdecode(line).split(":") for line in file.read().splitlines()]
    known = (line for line in lines if len(line) == len(default) and line[_ID] == default[_ID])
    own = next(known, default)
    return [own, *(line for line in lines if line is not own)]


def _is_readable(path: str, policy: Policy) -> bool:
    if policy.unconfined or policy.readable is None:
        return True
    return _is_under(path, [*policy.readable, *policy.read_only])


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return any(mounts.is_within(_real_path(path), _real_path(folder)) for folder in folders)


def _as_field(text: str | None, *, otherwise: str) -> str:
    return text if text and ":" not in text and "\n" not in text else otherwise
