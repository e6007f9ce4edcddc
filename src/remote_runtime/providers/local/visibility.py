"""What a local program may read: system programs and libraries, and the host's interpreters."""

import os
import shutil
import site
import sys
from glob import glob

# Not all of /usr: projects are often deployed to /usr/src, /usr/app or /usr/local/src.
_SYSTEM_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM_COMMANDS = ("/usr/local/bin", "/usr/bin", "/bin")
_CONFIGURATION = (
    *("alternatives", "ld.so.cache", "ld-musl-*", "localtime", "timezone", "os-release"),
    *("mime.types", "fonts", "matplotlibrc", "python3*", "protocols", "services", "nsswitch.conf"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/tls/cert.pem"),
    *("pki/tls/openssl.cnf", "pki/ca-trust", "ca-certificates", "crypto-policies"),
    "debian_version",  # pip dies if this is there and cannot be read
)
_NAME_RESOLUTION = ("hosts", "host.conf", "resolv.conf", "gai.conf")


def readable_paths(*, network: bool) -> tuple[str, ...]:
    paths = [f"{root}/{part}" for root in ("", "/usr", "/usr/local") for part in _SYSTEM_PARTS]
    paths += ["/nix/store", "/sys/devices/system/cpu"]
    for pattern in _CONFIGURATION + (_NAME_RESOLUTION if network else ()):
        paths += glob(f"/etc/{pattern}")
    interpreters = _python_paths() + _node_paths() + _npm_paths()
    paths += interpreters + [os.path.realpath(path) for path in interpreters]
    return _outermost([path for path in paths if os.path.exists(path)])


def clean_environment() -> dict[str, str]:
    """Only what the interpreter needs in order to start and to find its packages."""
    folders = [os.path.dirname(sys.executable), *_SYSTEM_COMMANDS]
    if node := _node():
        folders.insert(1, os.path.dirname(node))
    environment = {"PATH": os.pathsep.join(dict.fromkeys(folders)), "LANG": "C.UTF-8"}
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        environment["LD_LIBRARY_PATH"] = libraries
    if _user_packages():
        environment["PYTHONUSERBASE"] = site.getuserbase()
    if (npm := _npm()) and not _is_found_in_system(npm, environment["PATH"]):
        # The link that makes it a command is in a folder that stays closed, so workers make one.
        environment["REMOTE_RUNTIME_NPM_SCRIPTS"] = os.path.dirname(npm)
    return environment


def _python_paths() -> list[str]:
    paths = [*site.getsitepackages(), *_user_packages(), os.path.dirname(os.__file__)]
    for prefix in {sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix}:
        # Never the prefix itself, which may be a project's own folder or `~/.local`.
        parts = ["bin", "lib", "lib64", "pyvenv.cfg"]
        if os.path.isdir(os.path.join(prefix, "conda-meta")):
            parts += ["libexec", "share", "ssl"]
        paths += [os.path.join(prefix, part) for part in parts]
    hop = sys.executable
    paths.append(hop)
    while os.path.islink(hop) and len(paths) < 200:
        hop = os.path.normpath(os.path.join(os.path.dirname(hop), os.readlink(hop)))
        paths.append(hop)
    return paths


def _node() -> str | None:
    found = shutil.which("node")
    return os.path.realpath(found) if found else None


def _node_paths() -> list[str]:
    """The host's Node and its global packages, wherever a version manager has put them."""
    if (node := _node()) is None:
        return []
    prefix = os.path.dirname(os.path.dirname(node))
    parts = ["lib/node_modules"]
    if glob(os.path.join(prefix, "lib", "libnode.so*")):
        # It comes with its own OpenSSL too, and will not start if that cannot read its settings.
        parts = ["lib", "ssl/openssl.cnf", "ssl/cert.pem"]
    return [node, *(os.path.join(prefix, part) for part in parts)]


def _npm() -> str | None:
    """The script behind the host's `npm` or, if that is a shim or missing, behind Node's own."""
    if (node := _node()) is None:
        return None
    for command in filter(None, [shutil.which("npm"), os.path.join(os.path.dirname(node), "npm")]):
        script = os.path.realpath(command)
        if script.endswith("/npm/bin/npm-cli.js") and os.path.isfile(script):
            return script
    return None


def _npm_paths() -> list[str]:
    return [os.path.dirname(os.path.dirname(npm))] if (npm := _npm()) else []


def _is_found_in_system(npm: str, search_path: str) -> bool:
    command = shutil.which("npm", path=search_path) or ""
    return os.path.dirname(command) in _SYSTEM_COMMANDS and os.path.realpath(command) == npm


def _user_packages() -> list[str]:
    folder = site.getusersitepackages()
    return [folder] if site.ENABLE_USER_SITE and os.path.isdir(folder) else []


def _outermost(paths: list[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not any(path.startswith(outer + os.sep) for outer in kept):
            kept.append(path)
    return tuple(kept)
