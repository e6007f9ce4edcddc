"""`--file`: the files and folders that a program is given."""

import os
from collections.abc import Sequence
from pathlib import Path

from remote_runtime.cli.status import MisuseError


def files_from(flags: Sequence[str] | None) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for flag in flags or ():
        name, path = _split(flag)
        if name in files:
            raise MisuseError(f"--file: two are called {name!r}; rename one with NAME=PATH")
        files[name] = _resolve(path)
    return files


def _split(flag: str) -> tuple[str, str]:
    name, has_name, path = flag.partition("=")
    if not has_name or os.path.lexists(flag):  # as `year=2025/rows.csv` may
        is_here = os.path.normpath(flag) == "."
        name, path = "." if is_here else os.path.basename(os.path.abspath(flag)), flag
    if not (name and path):
        raise MisuseError(f"--file: expected PATH or NAME=PATH, not {flag!r}")
    return name, path


def _resolve(path: str) -> Path:
    """The runtime follows no link, but one that the user names is their own choice."""
    try:
        resolved = Path(os.path.realpath(os.path.expanduser(path), strict=True))
    except OSError as error:
        raise MisuseError(f"--file: cannot read {path!r}: {error.strerror}") from None
    if not (resolved.is_file() or resolved.is_dir()):
        raise MisuseError(f"--file: {path!r} is neither a regular file nor a folder")
    return resolved
