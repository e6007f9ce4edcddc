"""A throwaway interpreter with the library installed, which a user owns and a test may damage."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import remote_runtime
import runner_source
from tests.isolation import machine

_VERSION = f"python{sysconfig.get_python_version()}"


def install(folder, uid):
    """The suite's own interpreter and packages may be in a home that `uid` cannot enter."""
    candidates = [os.path.realpath(sys.executable), f"/usr/bin/{_VERSION}"]
    usable = [path for path in candidates if machine.works(path, "-c", "import venv", uid=uid)]
    if not usable:
        pytest.skip(f"there is no {_VERSION} that an ordinary user can run")
    if uid is not None:
        os.chown(folder, uid, uid)
    command = [usable[0], "-m", "venv", "--copies", "--without-pip", folder]
    subprocess.run(command, check=True, cwd="/", **machine.as_user(uid))
    (folder / "secret").write_text("secret")

    packages = folder / "lib" / _VERSION / "site-packages"
    owner = packages.stat()
    shutil.copytree(
        sysconfig.get_path("platlib"),
        packages,
        ignore=shutil.ignore_patterns("*.pth", "remote_runtime", "mypy*", "pandas*", "pip"),
        copy_function=_link_or_copy,
        dirs_exist_ok=True,
    )
    for source, target in (
        (remote_runtime, "remote_runtime"),
        (runner_source, "remote_runtime/runner_source"),
        (machine, "isolation"),
    ):
        shutil.copytree(Path(source.__file__).parent, packages / target, dirs_exist_ok=True)
    os.chown(packages, owner.st_uid, owner.st_gid)


def drive(folder, uid, module="driver", **settings):
    finished = subprocess.run(
        [folder / "bin" / "python", "-m", f"isolation.{module}", json.dumps(settings)],
        env={"PATH": os.environ["PATH"], "HOST_VARIABLE": "secret"},
        cwd="/",
        capture_output=True,
        text=True,
        **machine.as_user(uid),
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
