"""The operator's settings for Python indexes, and none of their other settings.

uv is not left to find these by itself, because no option overrides all the rest: a `no-binary` in
a `uv.toml` makes it run a package's `setup.py` even under `--no-build`.
"""

import configparser
import json
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from remote_runtime.packages.failures import PackageError, secrets_among

_INDEX_KEYS = ("index", "index-url", "extra-index-url")
_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
# These decide which files a name leads to.
_RESOLUTION_KEYS = (*_INDEX_KEYS, "find-links", "no-index", "index-strategy", "exclude-newer")
_RESOLUTION_VARIABLES = (
    *_INDEX_VARIABLES,
    "UV_FIND_LINKS",
    "UV_INDEX_STRATEGY",
    "UV_EXCLUDE_NEWER",
)
# These decide only whether the index can be reached.
_CONNECTION_KEYS = (
    *("keyring-provider", "allow-insecure-host", "native-tls", "system-certs", "offline"),
    *("http-proxy", "https-proxy", "no-proxy"),
)
_CONNECTION_VARIABLES = (
    r"UV_(INDEX_\w+_(USERNAME|PASSWORD)|KEYRING_PROVIDER|CREDENTIALS_DIR|INSECURE_HOST|NATIVE_TLS"
    r"|SYSTEM_CERTS|OFFLINE|HTTP_\w+|CONCURRENT_\w+)"
)


class UvSettings(NamedTuple):
    file: dict[str, Any]
    """What belongs in a `uv.toml`."""
    variables: dict[str, str]

    def toml(self) -> str:
        return "".join(f"{key} = {_as_toml(value)}\n" for key, value in self.file.items())

    def resolution_settings(self) -> list[object]:
        """The settings under which the same requirements may give other packages."""
        return [
            *(self.file.get(key) for key in _RESOLUTION_KEYS),
            *(self.variables.get(name) for name in _RESOLUTION_VARIABLES),
        ]

    def secrets(self) -> set[str]:
        return secrets_among([*self.variables.items(), *(("", text) for text in _texts(self.file))])


def read() -> UvSettings:
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("UV_", "RUST_", "PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX"))
        or name in _RESOLUTION_VARIABLES
        or re.fullmatch(_CONNECTION_VARIABLES, name)
    }
    if links := variables.get("UV_FIND_LINKS"):
        variables["UV_FIND_LINKS"] = ",".join(
            _made_absolute(link, Path()) for link in links.split(",")
        )
    file: dict[str, Any] = {}
    for path in _uv_files():
        for key, value in _read_uv_file(path).items():
            if isinstance(value, list) and isinstance(file.get(key), list):
                file[key] += value
            else:
                file.setdefault(key, value)
    settings = UvSettings(file, variables)
    _fill_in_from_pip(settings)
    return settings


def _uv_files() -> list[Path]:
    """The user's file and the system's, in order of precedence. A project's is never read."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named).absolute()]
    if _is_on(os.environ.get("UV_NO_CONFIG", "")):
        return []
    if sys.platform == "win32":
        user, system = (
            _path_under_variable("APPDATA", "uv/uv.toml"),
            _path_under_variable("PROGRAMDATA", "uv/uv.toml"),
        )
    else:
        user = [_config_home() / "uv/uv.toml"]
        system = [*(each / "uv/uv.toml" for each in _config_folders()), Path("/etc/uv/uv.toml")]
    return [*filter(os.path.isfile, user), *list(filter(os.path.isfile, system))[:1]]


def _read_uv_file(path: Path) -> dict[str, Any]:
    try:
        whole = tomllib.loads(path.read_text("utf-8"))
        whole |= whole.get("pip", {})
        kept = {key: whole[key] for key in (*_RESOLUTION_KEYS, *_CONNECTION_KEYS) if key in whole}
        if "find-links" in kept:
            kept["find-links"] = [_made_absolute(link, path.parent) for link in kept["find-links"]]
        for index in kept.get("index", ()):
            index["url"] = _made_absolute(index["url"], path.parent)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise _unreadable("uv.toml", error) from None
    return kept


def _fill_in_from_pip(settings: UvSettings) -> None:
    file, variables = settings
    pip = _pip_settings()
    if not any(map(file.get, _INDEX_KEYS)) and not any(map(variables.get, _INDEX_VARIABLES)):
        if "index-url" in pip:
            file["index-url"] = pip["index-url"]
        if "extra-index-url" in pip:
            file["extra-index-url"] = pip["extra-index-url"].split()
        if _is_on(pip.get("no-index", "")):
            file.setdefault("no-index", True)
    if "find-links" in pip and not variables.get("UV_FIND_LINKS"):
        links = [_made_absolute(link, Path()) for link in pip["find-links"].split()]
        # pip passes over a folder that is not there, and uv fails.
        file.setdefault("find-links", [x for x in links if "://" in x or os.path.exists(x)])
    if "trusted-host" in pip:
        file.setdefault("allow-insecure-host", pip["trusted-host"].split())
    if "cert" in pip:
        variables.setdefault("SSL_CERT_FILE", _made_absolute(pip["cert"], Path()))


def _pip_settings() -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if named == os.devnull else [*_pip_files(), named], "utf-8")
    except (configparser.Error, ValueError) as error:
        raise _unreadable("pip.conf", error) from None
    sections = [name for name in ("global", "install") if parser.has_section(name)]
    found = [item for name in sections for item in parser.items(name)]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in found if value}


def _pip_files() -> list[Path]:
    """The system's, the user's and the environment's. The last has precedence."""
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        name = "pip/pip.ini"
        ours = Path(sys.prefix, "pip.ini")
        return [
            *_path_under_variable("PROGRAMDATA", name),
            home / name,
            *_path_under_variable("APPDATA", name),
            ours,
        ]
    system = [*(folder / "pip/pip.conf" for folder in _config_folders()), Path("/etc/pip.conf")]
    user = [home / ".pip/pip.conf", _config_home() / "pip/pip.conf"]
    if sys.platform == "darwin":
        system.append(Path("/Library/Application Support/pip/pip.conf"))
        user.append(home / "Library/Application Support/pip/pip.conf")
    return [*system, *user, Path(sys.prefix, "pip.conf")]


def _path_under_variable(variable: str, name: str) -> list[Path]:
    return [Path(folder, name)] if (folder := os.environ.get(variable)) else []


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))


def _config_folders() -> list[Path]:
    listed = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    return [Path(folder) for folder in listed.split(os.pathsep) if folder]


def _is_on(value: str) -> bool:
    return value.lower() in ("1", "true", "yes", "on")


def _made_absolute(place: str, base: Path) -> str:
    """uv runs in another folder, where a relative path would mean something else."""
    return place if "://" in place else os.path.abspath(base / os.path.expanduser(place))


def _unreadable(name: str, error: Exception) -> PackageError:
    """The error's own text is left out, since it may quote a line that holds a password."""
    return PackageError(f"the host's {name} cannot be read ({type(error).__name__}); correct it")


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_as_toml(key)} = {_as_toml(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=lambda date: date.isoformat())


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
