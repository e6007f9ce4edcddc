"""Flags, checked and turned into a runtime's settings."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import cast, get_args

from pydantic import ValidationError

from remote_runtime import ConfigurationError, Limits, Mode, SyncRuntime
from remote_runtime.cli.status import MisuseError

_QUOTES = "\"'\u201c\u201d\u2018\u2019"


def variable(name: str) -> str:
    """Its text without spaces or quotes around it, whatever the case of its name."""
    texts = (text for each, text in sorted(os.environ.items()) if each.upper() == name)
    return next(filter(None, (text.strip().strip(_QUOTES).strip() for text in texts)), "")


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


def network_from(switch: bool | None, hosts: Sequence[str] | None) -> bool | list[str] | None:
    if hosts and switch is not None:
        flag, meaning = ("--network", "every host") if switch else ("--no-network", "none")
        raise MisuseError(f"--allow permits only its hosts, and {flag} {meaning}; give one of them")
    return split_at_commas(hosts) or switch


def split_at_commas(values: Sequence[str] | None) -> list[str] | None:
    """An empty part is kept, to be refused: it may be a shell variable that was not set."""
    return [part.strip() for value in values for part in value.split(",")] if values else None


def in_terms_of_flags(error: ConfigurationError) -> str:
    """The library names its arguments. A setting that came from a variable is named as that."""
    message = re.sub(r"(^|; )network: ", r"\1--allow: ", str(error))
    message = re.sub(r"(^|; )installable: ", r"\1--installable: ", message)
    message = re.sub(r"(^|; )read_only: ", r"\1--read-only: ", message)
    return message.replace("use network=True", "use --network")


def check_packages(runtime: SyncRuntime, packages: Sequence[str], language: str) -> None:
    """Opening a session checks its arguments, and starts no sandbox."""
    try:
        runtime.session(language=language, packages=packages).close()
    except ValueError as error:
        raise MisuseError(f"--package: {error}") from None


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
    provider = variable("REMOTE_RUNTIME_PROVIDER") if provider is None else provider
    are_ours = provider.strip().lower() in ("", "local")  # elsewhere they may be the sandbox's
    for path in paths or ():
        # The library expands these, and set-up fails if there is nothing at the result.
        is_unexpanded = path.startswith(("$", "%", *_QUOTES)) or path.endswith("\r")
        if are_ours and not is_unexpanded and not os.path.exists(os.path.expanduser(path)):
            raise MisuseError(f"--read-only: there is nothing at {path!r}")
    return paths or None
