"""Installs wheels into a build's `python` folder, without running anything that is in them."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from remote_runtime.packages import uv_settings
from remote_runtime.packages.build import Build
from remote_runtime.packages.failures import PackageError, safe_reason
from remote_runtime.packages.target import Target, uv_options

# uv names the host's Python, by way of a shell if its path is long or has a space in it.
_HOSTS_SHEBANG = rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n"
_SHEBANG = b"#!/usr/bin/env python3\n"


class Wheels:
    def __init__(self, requirements: Sequence[str], target: Target) -> None:
        self._arguments = [*uv_options(target), "--", *requirements]
        self._settings = uv_settings.read()
        host = [str(number) for number in sys.version_info[:2]]
        self._can_compile = target.python.split(".")[:2] == host

    def identity(self) -> object:
        """Everything that decides what `install` gives, but for what is in the index."""
        return [self._arguments, self._can_compile, self._settings.resolution_settings()]

    def install(self, build: Build) -> dict[str, str]:
        """Gives the version of each package that was installed."""
        folder = build.root / "python"
        config = build.folder / "uv.toml"
        config.write_text(self._settings.toml(), "utf-8")
        argv = [
            *(_find_uv(), "pip", "install", "--quiet", "--color=never", "--no-build"),
            *("--no-python-downloads", f"--python={sys.executable}", "--link-mode=copy"),
            *(f"--config-file={config}", f"--cache-dir={build.folder / 'uv'}"),
            *(f"--target={folder}", *self._arguments),
        ]
        # A URL that was wrapped over two lines would keep its token.
        status, output = build.run(argv, {**self._settings.variables, "UV_NO_WRAP": "1"})
        if status:
            reason = safe_reason(output, self._settings.secrets(), build.cache_folder)
            raise PackageError(
                "the Python packages could not be installed (only wheels are used):\n"
                + (reason or f"uv ended with status {status}")
            )
        (folder / ".lock").unlink(missing_ok=True)
        for script in folder.glob("bin/*"):
            _make_portable(script)
        if self._can_compile:
            _compile(build)
        names = (path.stem.rpartition("-") for path in sorted(folder.glob("*.dist-info")))
        return {canonicalize_name(name): version for name, _, version in names}


def _find_uv() -> str:
    try:
        import uv

        return uv.find_uv_bin()
    except (ImportError, FileNotFoundError):
        raise PackageError("uv is missing on the host; run `pip install uv` there") from None


def _make_portable(script: Path) -> None:
    if script.is_symlink() or not script.is_file():
        return
    with script.open("r+b") as file:
        if shebang := re.match(_HOSTS_SHEBANG, file.read(8192)):
            file.seek(shebang.end())
            rest = file.read()
            file.seek(0)
            file.write(_SHEBANG + rest)
            file.truncate()


def _compile(build: Build) -> None:
    """A sandbox cannot write bytecode beside read-only files, so it would compile at each import.

    The folder is never on this Python's path, so none of its modules or `.pth` files is run.
    Bytecode of the unchecked kind stays valid wherever it is unpacked. A file that does not
    compile is no failure, since packages carry templates and samples that are never imported.
    """
    options = ["-qq", "-f", "-x", "/tests/", "--invalidation-mode=unchecked-hash"]
    build.run([sys.executable, "-I", "-S", "-B", "-m", "compileall", *options, "python"], {})
