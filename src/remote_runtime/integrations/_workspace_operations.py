"""What a `Workspace` does in its sandbox. The host never imports this, but sends it as a step.

It runs as the session's programs do, so it reaches exactly the files that a command reaches.
Like the runner, it needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
import select
import shutil
import stat
import subprocess
import sys
import tempfile
import termios
import threading
from contextlib import suppress
from typing import IO, Any

CHUNK_BYTES = 2**16
POLL_SECONDS = 0.02
MOST_FORMER_FOLDERS = 200


def run(
    keeps_jobs: bool, argv: list[str], env: dict[str, str], merges_streams: bool = False
) -> int:
    """A command gets pipes of its own, so that its jobs cannot write into a later one's output."""
    try:
        process = subprocess.Popen(
            argv,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merges_streams else subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # so that `kill 0` does not reach this interpreter
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127 if error.errno == errno.ENOENT else 126
    pipes = ((process.stdout, sys.stdout), (process.stderr, sys.stderr))
    targets = {pipe: target for pipe, target in pipes if pipe is not None}
    try:
        while (status := reap(process.pid, waits=not targets)) is None:
            for pipe in select.select(list(targets), [], [], POLL_SECONDS)[0]:
                if not relay(pipe, targets[pipe], CHUNK_BYTES):
                    del targets[pipe]
                    pipe.close()
        process.returncode = status
        for pipe, target in targets.items():
            # Only what is there now, since a job may keep the pipe open, and full.
            waiting = fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))
            relay(pipe, target, int.from_bytes(waiting, sys.byteorder))
    except BaseException:
        # The step is being stopped. A thread begun now would cost the interpreter, and every job.
        for pipe in targets:
            pipe.close()
        raise
    for pipe in targets:
        if keeps_jobs:
            threading.Thread(target=discard, args=[pipe], daemon=True).start()
        else:
            pipe.close()
    return status if status >= 0 else 128 - status


def run_script(keeps_jobs: bool, script: str) -> int:
    """The script is not an argument, of which the kernel takes only 128 KiB."""
    with tempfile.NamedTemporaryFile(prefix="command-", suffix=".sh") as file:
        file.write(script.encode(errors="replace"))
        file.flush()
        shell = shutil.which("bash") or "/bin/sh"
        status = run(keeps_jobs, [shell, "-c", '. "$0"', file.name], {}, merges_streams=True)
        with suppress(OSError):
            open(file.name, "a").close()  # in case the script has emptied the temporary folder
        return status


def reap(wanted: int, waits: bool) -> int | None:
    """The exit code of the process `wanted`, or `None` if it is still running.

    Earlier commands' jobs are reaped too, since a zombie would seem alive to `kill -0`.
    """
    while True:
        pid, status = os.waitpid(-1, 0 if waits else os.WNOHANG)
        if pid in (0, wanted):
            return os.waitstatus_to_exitcode(status) if pid else None


def relay(pipe: IO[bytes], target: Any, most_bytes: int) -> bool:
    data = pipe.read(most_bytes)
    target.buffer.write(data)
    target.buffer.flush()
    return bool(data)


def discard(pipe: IO[bytes]) -> None:
    """Drain a background job's pipe. A closed pipe would kill the job, and a full one block it."""
    with pipe:
        while pipe.read(CHUNK_BYTES):
            pass


def locate(path: str) -> str:
    """The real path for one whose `/` may mean the working folder."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    if path.startswith("/") and names and os.path.lexists(f"/{names[0]}"):
        return path
    return os.path.join(os.getcwd(), *names)


def open_regular_file(path: str, flags: int) -> int:
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)  # A FIFO would wait for its other end.
    mode = os.fstat(descriptor).st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # `open` refuses a folder by itself
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file")
    return descriptor


def read(path: str, most_bytes: int) -> bytes:
    with open(path, "rb", opener=open_regular_file) as file:
        if os.fstat(file.fileno()).st_size > most_bytes:
            raise OSError(errno.EFBIG, f"It is over {most_bytes} bytes (message_bytes)")
        return file.read()


def write(path: str) -> None:
    data = sys.stdin.buffer.read()
    make_parents(path)
    with open(path, "wb", opener=open_regular_file) as file:
        file.write(data)


def make_parents(path: str) -> None:
    with suppress(FileExistsError):  # a file, which the caller then meets as "Not a directory"
        make_folder(os.path.dirname(path))


def make_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def describe(path: str) -> tuple[bool, int | None]:
    status = os.stat(path)
    return stat.S_ISDIR(status.st_mode), status.st_size if stat.S_ISREG(status.st_mode) else None


def list_folder(path: str) -> dict[str, tuple[bool, int | None]]:
    entries = {}
    for name in sorted(os.listdir(path)):
        try:
            entries[name] = describe(os.path.join(path, name))
        except OSError:  # a link that leads nowhere
            entries[name] = False, None
    return entries


def remove(path: str) -> bool:
    """Return false, and remove nothing, if the working folder would go too."""
    path = os.path.normpath(path)
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif os.path.join(os.getcwd(), "").startswith(os.path.join(os.path.realpath(path), "")):
        return False
    else:
        shutil.rmtree(path)
    return True


def move(source: str, destination: str) -> None:
    make_parents(destination)
    try:
        os.replace(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy(source, destination)
        remove(source)


def copy(source: str, destination: str) -> None:
    """The copy is made beside its place and then renamed, so that a failure leaves nothing."""
    make_parents(destination)
    with tempfile.TemporaryDirectory(prefix=".copy-", dir=os.path.dirname(destination)) as folder:
        draft = os.path.join(folder, "draft")
        if stat.S_ISDIR(os.lstat(source).st_mode):
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        os.replace(draft, destination)


OPERATIONS: dict[str, Any] = {
    "copy": copy,
    "describe": describe,
    "exists": os.path.exists,
    "list_folder": list_folder,
    "locate": locate,
    "make_folder": make_folder,
    "move": move,
    "read": read,
    "realpath": os.path.realpath,
    "remove": remove,
    "run": run,
    "run_script": run_script,
    "working_folder": os.getcwd,
    "write": write,
}


def former_folders() -> list[str]:
    """The paths that a named session's folder has had, since each restoring can give it another.

    They are kept in a variable of the session. It holds bytes, since a text that is a path in the
    working folder is itself brought up to date when it is restored.
    """
    variables, here = vars(sys.modules["__main__"]), os.getcwdb()
    former = [path for path in variables.get("_workspace_folders", ()) if path != here]
    variables["_workspace_folders"] = [*former[-MOST_FORMER_FOLDERS:], here]
    return list(map(os.fsdecode, former))


def split_at_former_folder(path: str, former: list[str]) -> tuple[str, str]:
    """Give the former folder that `path` is in, or "" if there is none, and the rest of it."""
    folder = next((each for each in former if f"{path}/".startswith(f"{each}/")), "")
    return folder, path[len(folder) :]


def link_former_folders(former: list[str], here: str) -> None:
    """Make former paths work in a script, whose text is never rewritten.

    Links are made only in the folder above `here`, which is the session's own.
    """
    for folder in former:
        if os.path.dirname(folder) == os.path.dirname(here):
            with suppress(OSError):
                os.symlink(here, folder)


def carry_out_after_moves(name: str, arguments: list[Any]) -> object:
    """An agent remembers paths from earlier turns, so one in a former folder still leads here."""
    former, here = former_folders(), os.getcwd()
    # Not for `run`: Pydantic AI's searches would follow a link, and silently drop all they found
    # there as outside their root. It is better that they fail.
    if name == "run_script":
        link_former_folders(former, here)

    def relocated(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(relocated, argument))
        if not isinstance(argument, str):
            return argument
        folder, rest = split_at_former_folder(argument, former)
        return here + rest if folder else argument

    value = OPERATIONS[name](*relocated(arguments))
    if name == "realpath":  # which a caller compares with the folder that it knows
        folder, _ = split_at_former_folder(arguments[0], former)
        is_here, rest = split_at_former_folder(value, [here])
        return folder + rest if folder and is_here else value
    return value


def answer(is_named: bool = False) -> object:
    """Give bytes, an error, or JSON text, which can carry names that are not valid Unicode."""
    name, *arguments = json.loads(sys.argv[1])
    try:
        value = carry_out_after_moves(name, arguments) if is_named else OPERATIONS[name](*arguments)
    except OSError as error:
        return {"errno": error.errno or errno.EIO, "reason": error.strerror or ascii(error)}
    except ValueError as error:  # a NUL in a path or an argument
        return {"errno": errno.EINVAL, "reason": str(error)}
    return value if isinstance(value, bytes) else json.dumps(value)
