"""Makes `.venv-NAME` in the checkout unless it is up to date, and prints its folder."""

import fcntl
import hashlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REQUIREMENTS = {"run": ".", "dev": ".[test,lint]"}


class SetupError(Exception):
    pass


def prepare(name: str) -> Path:
    folder = ROOT / f".venv-{name}"
    stamp = folder / "installed-from"
    # Held until exit, so that two scripts started together do not both install.
    fcntl.flock(os.open(__file__, os.O_RDONLY), fcntl.LOCK_EX)
    wanted = fingerprint()
    if not ((folder / "bin/python").exists() and stamp.exists() and stamp.read_text() == wanted):
        print(f"Setting up {folder.name} ...", file=sys.stderr)
        install(folder, REQUIREMENTS[name])
        stamp.write_text(wanted)
    return folder


def fingerprint() -> str:
    # A virtual environment does not survive a move.
    digest = hashlib.sha256(os.fsencode(ROOT))
    for name in ("pyproject.toml", "constraints.txt"):
        digest.update((ROOT / name).read_bytes())
    return digest.hexdigest()


def install(folder: Path, requirement: str) -> None:
    python = folder / "bin/python"
    create: list[str | Path] = [sys.executable, "-I", "-m", "venv", "--clear", folder]
    if importlib.util.find_spec("ensurepip"):
        call(*create)
        pip: list[str | Path] = [python, "-I", "-m", "pip"]
    elif importlib.util.find_spec("pip"):
        call(*create, "--without-pip")
        pip = [sys.executable, "-I", "-m", "pip", "--python", python]
    else:
        raise SetupError(f"{sys.executable} has no pip; on Debian or Ubuntu, install python3-venv")
    options = ["--quiet", "--no-compile", "--constraint", "constraints.txt"]
    call(*pip, "install", *options, "--editable", requirement)
    compile_packages(python, folder / "lib")


def compile_packages(python: Path, folder: Path) -> None:
    """A sandbox cannot save bytecode. pip would use one core, and compile packages' tests too."""
    options = ["-qq", "-j0", "-x", "/site-packages/.*/tests/"]
    # As in pip, a file that does not compile is no failure.
    subprocess.run([python, "-I", "-m", "compileall", *options, folder], stdout=sys.stderr)


def call(*command: str | Path) -> None:
    variables = os.environ | {"PIP_USER": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    if subprocess.run(command, cwd=ROOT, env=variables, stdout=sys.stderr).returncode:
        raise SetupError(f"this command failed: {' '.join(map(str, command))}")


if __name__ == "__main__":
    try:
        print(prepare(sys.argv[1]))
    except (SetupError, OSError) as error:
        print(f"Set-up failed: {error}", file=sys.stderr)
        sys.exit(3)
    except KeyboardInterrupt:
        sys.exit(130)
