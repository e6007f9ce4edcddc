"""The runner as one file, and the command that checks and starts it."""

import hashlib
from functools import cache
from pathlib import Path

RUNNER_NAME = "runner.py"

_PACKAGE = Path(__file__).parent.parent
_SHARED_MODULES = (
    *("conversion", "flow", "frames", "messages", "names", "pieces", "quick_base64", "values"),
)

# Reads the file once, so the bytes that are checked are the bytes that run.
_BOOTSTRAP = """\
import sys
sys.path[:] = filter(None, sys.path)
import hashlib
if sys.version_info < (3, 9):
    sys.exit("the sandbox's Python is older than 3.9")
with open(sys.argv[1], "rb") as file:
    source = file.read()
if hashlib.sha256(source).hexdigest() != sys.argv[2]:
    sys.exit("the runner was changed after its upload")
exec(compile(source, "<runner>", "exec"), {"__name__": "runner"})
"""


@cache
def runner() -> bytes:
    root = _PACKAGE / "runner_source"
    if not root.is_dir():  # a checkout, not an installed wheel
        root = _PACKAGE.parent.parent / "runner_source"
    sources = {"remote_runtime/__init__.py": "", "remote_runtime/protocol/__init__.py": ""}
    for path in (_PACKAGE / "protocol" / f"{name}.py" for name in _SHARED_MODULES):
        sources[path.relative_to(_PACKAGE.parent).as_posix()] = path.read_text("utf-8")
    for path in sorted([*root.rglob("*.py"), *root.glob("node/*.js")]):
        sources[path.relative_to(root.parent).as_posix()] = path.read_text("utf-8")
    loader = sources.pop("runner_source/loader.py")
    return f"{loader}\nstart({sources!a})\n".encode()


def command(python: str, folder: str, bundle: bytes) -> list[str]:
    checked = [f"{folder}/{RUNNER_NAME}", hashlib.sha256(bundle).hexdigest()]
    return [python, "-B", "-X", "utf8", "-c", _BOOTSTRAP, *checked]
