"""For `doctor`: whether the host's uv and npm start. Neither is made to contact an index."""

import os
import re
import subprocess

from remote_runtime.system.processes import find_program

_TIMEOUT_SECONDS = 30


class InstallerError(Exception):
    """The message names the remedy."""


def uv_version() -> str:
    problem = "Python packages need uv on the host, and it does not run; `pip install uv` there"
    try:
        import uv

        return _version_of(uv.find_uv_bin(), problem)
    except (ImportError, FileNotFoundError):
        raise InstallerError(problem) from None


def npm_version() -> str:
    problem = "npm packages need npm on the host, and it does not run; install it, on the PATH"
    if (npm := find_program("npm")) is None:
        raise InstallerError(problem)
    return _version_of(npm, problem)


def _version_of(program: str, problem: str) -> str:
    try:
        printed = subprocess.check_output(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # Some versions of npm would ask the registry for a newer one.
            env={**os.environ, "npm_config_update_notifier": "false"},
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        raise InstallerError(problem) from None
    if (version := re.search(rb"\d+(\.\d+)+", printed)) is None:
        raise InstallerError(problem)
    return version[0].decode()
