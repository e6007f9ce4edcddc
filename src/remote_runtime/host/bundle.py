"""The runner as one file, and the command that checks and starts it."""

import base64
import hashlib
import json
import marshal
import os
import struct
import sys
import zlib
from contextlib import suppress
from functools import cache
from glob import glob
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, cache_from_source, find_spec, source_hash
from pathlib import Path

RUNNER_NAME = "runner.py"

_PACKAGE = Path(__file__).parent.parent
_PROTOCOL_MODULES = (
    *("conversion", "events", "flow", "frames", "messages", "names", "pieces", "quick_base64"),
    *("archive", "skipped", "state", "supervisor_side", "values", "wire"),
)
_NEEDED_BY_FEW = ("runner_source/notebook/", "runner_source/saving/")


@cache
def runner() -> bytes:
    sources = {"remote_runtime/__init__.py": "", "remote_runtime/protocol/__init__.py": ""}
    for name, (_, data) in _files().items():
        is_binary = name.endswith(".so")
        sources[name] = (base64.b64encode(zlib.compress(data, 1)) if is_binary else data).decode()
    sources["libraries/cloudpickle.py.txt"] = _cloudpickle_source()
    del sources["runner_source/bootstrap.py"]
    loader = sources.pop("runner_source/loader.py")
    return f"{loader}\0{json.dumps(sources)}".encode()


@cache
def bytecode() -> bytes:
    """What follows the runner, for a sandbox that has the host's own Python and is near enough.

    It spares the runner compiling itself, and Python keeps these compiled as it does any module.
    The runner finds each by the hash of its source, and compiles whatever it does not find.
    """
    compiled = {
        source_hash(data): _marshalled_code(name, path)
        for name, (path, data) in _files().items()
        if name.endswith(".py") and not name.startswith(_NEEDED_BY_FEW) and _is_kept_compiled(path)
    }
    return b"" if sys.flags.optimize else b"\0" + MAGIC_NUMBER + marshal.dumps(compiled)


def command(python: str, folder: str, bundle: bytes, *, is_resumable: bool = False) -> list[str]:
    bootstrap = (_source_folder() / "bootstrap.py").read_text("utf-8")
    options = ["--resumable"] if is_resumable else []
    checked = [f"{folder}/{RUNNER_NAME}", hashlib.sha256(bundle).hexdigest()]
    return [python, "-B", "-X", "utf8", "-c", bootstrap, *options, *checked]


@cache
def _files() -> dict[str, tuple[str, bytes]]:
    """The path and the bytes of each of our own, by its name in the bundle."""
    root = _source_folder()
    shared = [*(f"protocol/{name}" for name in _PROTOCOL_MODULES), "channel", "splice", "waiter"]
    paths = {f"remote_runtime/{name}.py": f"{_PACKAGE}/{name}.py" for name in shared}
    for pattern in ("*.py", "*/*.py", "node/*.js", "redirect/*.so"):
        for name in sorted(glob(pattern, root_dir=root)):
            paths[f"runner_source/{name.replace(os.sep, '/')}"] = f"{root}/{name}"
    return {name: (path, Path(path).read_bytes()) for name, path in paths.items()}


def _marshalled_code(name: str, path: str) -> bytes:
    """Take it from the `.pyc` file, if its header (PEP 552) shows that it is up to date."""
    status = os.stat(path)
    header = MAGIC_NUMBER + struct.pack("<3L", 0, int(status.st_mtime) % 2**32, status.st_size)
    with suppress(OSError):
        if (cached := Path(cache_from_source(path)).read_bytes()).startswith(header):
            return cached[len(header) :]
    return marshal.dumps(SourceFileLoader(name, path).get_code(name))


def _is_kept_compiled(path: str) -> bool:
    """Whether it has a `.pyc` file, or can get one. If not, the runner is left to compile it."""
    can_keep = not sys.dont_write_bytecode and os.access(os.path.dirname(path), os.W_OK)
    return can_keep or os.path.exists(cache_from_source(path))


def _cloudpickle_source() -> str:
    """It is read, and not imported: the host never pickles."""
    spec = find_spec("cloudpickle")
    assert spec is not None
    return Path(spec.origin or "").with_name("cloudpickle.py").read_text("utf-8")


def _source_folder() -> Path:
    """A wheel holds the runner's source inside the package, and a checkout holds it at the top."""
    installed = _PACKAGE / "runner_source"
    return installed if installed.is_dir() else _PACKAGE.parent.parent / "runner_source"
