"""`--file` and `--stdin`: the files, folders and input that a program is given."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from remote_runtime import Folder
from remote_runtime.cli.status import MisuseError

_OWN_STDIN = ("-", "/dev/stdin", "/dev/fd/0")


def check_one_reader(program_file: str | None, stdin_file: str | None) -> None:
    if program_file in _OWN_STDIN and stdin_file in _OWN_STDIN:
        raise MisuseError(
            "--stdin: the program and its input cannot both come from stdin; put one in a file"
        )


def stdin_from(file: str | None, message_bytes: int) -> bytes | None:
    """One byte more than the limit is enough for the runtime to refuse it."""
    if file is None:
        return None
    try:
        return read_at_most(os.path.expanduser(file), message_bytes + 1)
    except OSError as error:
        raise MisuseError(f"--stdin: cannot read {file!r}: {error.strerror}") from None


def read_at_most(file: str, size_bytes: int) -> bytes:
    """The start of a file, or of the command's stdin if that is `-`. Either may be endless."""
    data = bytearray()
    with open(0 if file == "-" else file, "rb", closefd=file != "-") as stream:
        while len(data) < size_bytes:
            wanted = min(size_bytes - len(data), 2**20)
            data += (chunk := stream.read(wanted))
            if len(chunk) < wanted:  # a terminal would wait for a second Ctrl-D
                break
    return bytes(data)


def files_from(flags: Sequence[str] | None) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for flag in flags or ():
        name, path = _split(flag)
        if name in files:
            raise MisuseError(f"--file: two are called {name!r}; rename one with NAME=PATH")
        files[name] = _resolve(path)
    return files


def filtered(
    paths: Mapping[str, Path], gitignore: bool, exclude: Sequence[str]
) -> dict[str, Path | Folder]:
    folders = {name: path for name, path in paths.items() if path.is_dir()}
    if not (gitignore or exclude):
        return {**paths}
    if not folders:
        flag = "--gitignore" if gitignore else "--exclude"
        raise MisuseError(f"{flag}: there is no folder to leave things out of; add --file DIR")
    try:
        return {
            name: Folder(path, gitignore=gitignore, exclude=exclude) if name in folders else path
            for name, path in paths.items()
        }
    except ValueError as error:
        raise MisuseError(f"--{error}") from None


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
