"""`--out`: where the files and displays that come back are written. The program named its files."""

import errno
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager, suppress

from remote_runtime import RunResult
from remote_runtime.cli.display import Display
from remote_runtime.cli.permissions import copy_permissions
from remote_runtime.cli.rich_outputs import named_images, named_rich_outputs
from remote_runtime.cli.status import MisuseError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_LISTED_NAMES = 20


def prepare_folder(path: str) -> str:
    """Make the folder and prove that it takes a file, while there is nothing yet to lose."""
    path = os.path.expanduser(path)
    try:
        with suppress(FileExistsError):  # opening it says better what is wrong
            os.makedirs(path)
        with _opened(path, _FOLDER) as folder, _draft(folder, b"", 0o600):
            return path
    except OSError as error:
        raise MisuseError(f"--out: cannot write to {path!r}: {error.strerror}") from None


def deliver(result: RunResult, out: str | None, display: Display) -> bool:
    """Save what came back, and say what became of it. Return false if some is not in `out`."""
    for name, reason in result.skipped_files.items():
        display.remark(f"skipped {name!r}: {reason}")
    images, rich_outputs = named_images(result), named_rich_outputs(result)
    if not (contents := result.files | images | rich_outputs):
        return True
    amount = _amount({"file": result.files, "image": images, "rich output": rich_outputs})
    if out is None:
        display.remark(f"the program made {amount}; add --out DIR to save its output")
        return True
    if names := [*images, *rich_outputs]:
        more = f", and {len(names) - _LISTED_NAMES} more" * (len(names) > _LISTED_NAMES)
        display.remark(f"what it displayed is named {', '.join(names[:_LISTED_NAMES])}{more}")
    if refused := _write_all(out, contents, display):
        _rescue(refused, display)
    else:
        display.remark(f"saved {amount} in {out}")
    return not refused


def _amount(kinds: Mapping[str, Sized]) -> str:
    counts = {noun: len(things) for noun, things in kinds.items()}
    amounts = [f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n]
    return " and ".join(filter(None, [", ".join(amounts[:-1]), amounts[-1]]))


def _rescue(contents: Mapping[str, bytes], display: Display) -> None:
    """The run may not be repeatable, so what `--out` would not take goes to a new folder."""
    try:
        spare = tempfile.mkdtemp(prefix="remote-runtime-out-")
    except OSError as error:
        display.remark(f"cannot write to a temporary folder either: {error.strerror}")
        return
    if len(_write_all(spare, contents, display)) < len(contents):
        display.remark(f"saved instead in {spare}")


def _write_all(root: str, contents: Mapping[str, bytes], display: Display) -> dict[str, bytes]:
    """Return those that could not be written."""
    refused = {}
    for name, data in contents.items():
        try:
            _write(root, name, data)
        except OSError as error:
            display.remark(f"cannot write {name!r} in {root}: {error.strerror}")
            refused[name] = data
    return refused


def _write(root: str, name: str, data: bytes) -> None:
    *parents, last = parts = name.split("/")
    if {"", ".", ".."} & set(parts):
        raise OSError(errno.EINVAL, "its name leads out of the folder")
    with ExitStack() as stack:
        folder = stack.enter_context(_opened(root, _FOLDER))
        for parent in parents:
            _existing(parent, folder)
            with suppress(FileExistsError):
                os.mkdir(parent, dir_fd=folder)
            folder = stack.enter_context(_opened(parent, _FOLDER | os.O_NOFOLLOW, folder))
        old = _existing(last, folder)
        # Renamed into place, so a full disk or a hard link cannot spoil an existing file.
        # A replacement starts private, since whoever opened it early could go on reading it.
        with _draft(folder, data, 0o666 if old is None else 0o600) as (draft, descriptor):
            if old is not None:
                copy_permissions(os.path.join(root, name), old, descriptor)
            os.replace(draft, last, src_dir_fd=folder, dst_dir_fd=folder)


def _existing(name: str, folder: int) -> os.stat_result | None:
    """The file or folder of this name, if there is one. Anything else is refused."""
    try:
        found = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    if not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)):
        raise OSError(errno.EEXIST, "a link or a special file is in the way")
    return found


@contextmanager
def _draft(folder: int, data: bytes, mode: int) -> Iterator[tuple[str, int]]:
    name = f".remote-runtime-{secrets.token_hex(8)}"
    with _opened(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder, mode) as descriptor:
        try:
            with open(descriptor, "wb", closefd=False) as file:
                file.write(data)
            yield name, descriptor
        finally:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)


@contextmanager
def _opened(path: str, flags: int, folder: int | None = None, mode: int = 0o666) -> Iterator[int]:
    descriptor = os.open(path, flags, mode, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
