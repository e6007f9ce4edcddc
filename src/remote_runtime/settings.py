"""A runtime's settings, other than its provider's own."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
)

from remote_runtime.limits import Count, PositiveCount, Seconds, SecondsOrZero, Size
from remote_runtime.packages.requirements import Requirements, parse
from remote_runtime.paths import parse_path
from remote_runtime.variables import unquoted

_MAX_ENV_BYTES = 128 * 1024
# One slash is enough, since that is what `Path` makes of a URL.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(/.*)", re.DOTALL)
_AZURE_ACCOUNT = re.compile(r"@[a-z0-9]+\.dfs\.core\.windows\.net(?=/|$)")
_BUCKET_AND_PREFIX = re.compile(r"//[\w.-]+(/(?!\.\.?(/|$))[\w.=+-]+)*/?", re.ASCII)


def _parse_env(value: object) -> object:
    """A variable holds a JSON object, or the names of host variables to pass on."""
    if not isinstance(value, str):
        return dict(value) if isinstance(value, Mapping) else value
    if value.startswith("{"):
        return json.loads(value)
    names = [name.strip() for name in value.split(",") if name.strip()]
    if not all(name.isidentifier() for name in names):
        raise ValueError('expected names such as TZ,LANG or an object such as {"TZ": "UTC"}')
    return {name: os.environ[name] for name in names if name in os.environ}


def _check_env(env: dict[str, str]) -> dict[str, str]:
    if any(not name or "=" in name or "\0" in name + text for name, text in env.items()):
        raise ValueError("a name is empty or holds '=', or a name or value holds a NUL")
    if len(json.dumps(env)) > _MAX_ENV_BYTES:
        raise ValueError(f"over {_MAX_ENV_BYTES} bytes; pass large data through `inputs`")
    return env


def _parse_paths(value: object, field: ValidationInfo) -> object:
    if isinstance(value, str):
        value = [path.strip() for path in value.split(os.pathsep) if path.strip()]
    elif isinstance(value, os.PathLike):
        value = [value]
    if not isinstance(value, list | tuple | set | frozenset):
        raise ValueError("expected a list of paths")
    if not all(isinstance(path, str | os.PathLike) and str(path) for path in value):
        raise ValueError("expected a list of paths, none of them empty")
    return [_parse_folder(path, field) for path in value]


def _parse_modules(value: object) -> object:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if isinstance(names, list | tuple) and all(
        isinstance(name, str) and all(map(str.isidentifier, name.split("."))) for name in names
    ):
        return names
    raise ValueError("expected module names, such as pandas,matplotlib.pyplot")


def _parse_network(value: object) -> bool | tuple[str, ...]:
    """A single word that is not a boolean is more likely a slip than the name of a host."""
    if isinstance(value, str) and any(mark in value for mark in ".:,"):
        value = value.replace(",", " ").split()
    if isinstance(value, bool | int | str):
        try:
            return value if isinstance(value, bool) else TypeAdapter(bool).validate_python(value)
        except ValueError:
            raise ValueError("expected a boolean, or hosts such as example.com,db:5432") from None
    if not isinstance(value, list | tuple | set | frozenset) or not all(
        isinstance(pattern, str) for pattern in value
    ):
        raise ValueError("expected a boolean, or a list of hosts")
    from remote_runtime.allow_list import AllowList

    AllowList(value)
    return tuple(value) or False


def _parse_packages(value: Any) -> Requirements:
    """In a variable they are a JSON list, or are parted by spaces or commas."""
    if isinstance(value, Requirements):
        return value
    if isinstance(value, str):
        parted = filter(None, re.split(r"\s+|,(?=\s*[A-Za-z])(?![^\[]*\])", value))
        value = json.loads(value) if value.startswith("[") else [*parted]
    try:
        return parse(value)
    except TypeError as error:
        raise ValueError(str(error)) from None


def _parse_installable(value: object) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        with suppress(ValueError):
            return TypeAdapter(bool).validate_python(value)
        value = value.replace(",", " ").split()
    if not isinstance(value, list | tuple | set | frozenset):
        raise ValueError("expected a boolean, or a list of patterns such as polars,types-*")
    from remote_runtime.packages.permission import check_patterns

    check_patterns(patterns := tuple(value))
    return patterns or False


def _absolute(path: str) -> str:
    """`abspath` keeps two leading slashes, and `//tmp` would then not be recognised as `/tmp`."""
    path = os.path.abspath(path)
    return path[1:] if path.startswith("//") else path


def _parse_folder(value: object, field: ValidationInfo) -> object:
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise ValueError("expected the path of a folder")
    return _absolute(str(parse_path(value, field)))


def _parse_store(value: object, field: ValidationInfo) -> object:
    """Give an absolute path or a bucket's URL. No error repeats the value, which may be secret."""
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise ValueError("expected the path of a folder")
    text = unquoted(str(value).rstrip("\r\n"))
    if not _URL.fullmatch(text):
        text = str(parse_path(value, field))  # `$STORE` may stand for a URL.
    if (url := _URL.fullmatch(text)) is None:
        return _absolute(text)
    scheme, rest = url[1].lower(), url[2]
    if scheme == "file":
        if not rest.startswith(("///", "//localhost/")):
            raise ValueError("expected an absolute path after file://, as in file:///srv/sessions")
        return _absolute(unquote(rest.removeprefix("//").removeprefix("localhost")))
    if scheme not in ("s3", "gs", "az", "abfs", "abfss"):
        raise ValueError("expected a folder, or a URL that begins s3://, gs://, az:// or abfs://")
    place = _AZURE_ACCOUNT.sub("", rest, count=1) if scheme.startswith("abfs") else rest
    if re.search("[@?]", place):
        raise ValueError("credentials and options go in environment variables, not in the URL")
    if not _BUCKET_AND_PREFIX.fullmatch(place):
        raise ValueError(
            f"expected the text {scheme}://bucket/prefix, with only letters, digits and . _ - = + "
            "between its slashes; an endpoint goes in an environment variable"
        )
    if find_spec("obstore") is None:
        raise ValueError("a bucket needs an extra: pip install 'remote-runtime[object-store]'")
    return f"{scheme}:{rest}"


class StateSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    state_dir: Annotated[str | None, BeforeValidator(_parse_folder)] = None


class Settings(StateSettings):
    provider: Annotated[str, AfterValidator(lambda name: name.strip().lower())] = "local"
    network: Annotated[bool | tuple[str, ...], PlainValidator(_parse_network)] = False
    env: Annotated[dict[str, str], BeforeValidator(_parse_env), AfterValidator(_check_env)] = Field(
        default_factory=dict, repr=False
    )
    read_only: Annotated[tuple[str, ...], BeforeValidator(_parse_paths)] = ()
    preload: Annotated[tuple[str, ...], BeforeValidator(_parse_modules)] = ()
    packages: Annotated[Requirements, PlainValidator(_parse_packages)] = Requirements()
    installable: Annotated[bool | tuple[str, ...], PlainValidator(_parse_installable)] = False
    install_seconds: Seconds = 300
    package_cache_bytes: Size = 4 * 2**30
    session_idle_seconds: Seconds = 900
    session_store: Annotated[str | None, BeforeValidator(_parse_store)] = None
    session_expiry_seconds: Seconds = 30 * 24 * 3600
    max_snapshot_bytes: Size = 2**30
    setup_seconds: Seconds = 60
    heartbeat_seconds: Seconds = 5
    reconnect_seconds: SecondsOrZero = 60
    min_sandboxes: Count = 0
    max_sandboxes: PositiveCount = Field(default=32, validate_default=True)
    runs_per_sandbox: PositiveCount = 64
    sandbox_max_runs: PositiveCount | None = None
    sandbox_idle_seconds: Seconds = 240
    sandbox_max_seconds: Seconds = 3000
    max_concurrent_runs: PositiveCount = 64
    max_queued_runs: Count = 10_000
    queue_seconds: Seconds = 300
    host_threads: PositiveCount = 64

    @property
    def allowed_hosts(self) -> tuple[str, ...]:
        return () if isinstance(self.network, bool) else self.network

    @field_validator("max_sandboxes")
    @classmethod
    def _holds_the_minimum(cls, maximum: int, fields: ValidationInfo) -> int:
        if maximum < fields.data.get("min_sandboxes", 0):
            raise ValueError("must be at least min_sandboxes")
        return maximum
