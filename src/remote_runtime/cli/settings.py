"""Flags, checked and turned into a runtime's settings."""

import os
from collections.abc import Mapping, Sequence
from typing import cast, get_args

from pydantic import ValidationError

from remote_runtime import Limits, Mode
from remote_runtime.cli.status import MisuseError


def limits_from(flags: Mapping[str, object]) -> Limits:
    given = {name: flags[name] for name in Limits.model_fields if flags.get(name) is not None}
    try:
        return Limits.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = "--" + str(problem["loc"][0]).replace("_", "-")
        raise MisuseError(f"{flag}: {problem['msg'].removeprefix('Value error, ')}") from None


def mode_from(name: str) -> Mode:
    if name not in get_args(Mode):
        raise MisuseError(f"--mode: expected one of {', '.join(get_args(Mode))}, not {name!r}")
    return cast(Mode, name)


def env_from(grants: Sequence[str] | None) -> dict[str, str] | None:
    env = {}
    for grant in grants or ():
        name, has_value, value = grant.partition("=")
        if not name:
            raise MisuseError("--env: expected NAME or NAME=VALUE")
        if not has_value and name not in os.environ:
            raise MisuseError(f"--env: {name} is not set here; set it, or write {name}=VALUE")
        env[name] = value if has_value else os.environ[name]
    return env or None


def read_only_from(paths: Sequence[str] | None, provider: str | None) -> Sequence[str] | None:
    provider = os.environ.get("REMOTE_RUNTIME_PROVIDER", "") if provider is None else provider
    are_ours = provider.strip().lower() in ("", "local")  # elsewhere they may be the sandbox's
    for path in paths or ():
        if are_ours and not os.path.exists(os.path.expanduser(path)):
            raise MisuseError(f"--read-only: there is nothing at {path!r}")
    return paths or None
