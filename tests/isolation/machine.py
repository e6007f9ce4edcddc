"""What this machine offers, found without the code under test."""

import ctypes
import shutil
import subprocess
import sys
from functools import cache

import pytest

_BUBBLEWRAP = ["bwrap", "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000"]
_BUBBLEWRAP += ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
_UNSHARE = ["unshare", "--map-current-user", "--mount"]


def as_user(uid):
    """Arguments for `subprocess.run`. `None` is the suite's own user."""
    return {} if uid is None else {"user": uid, "group": uid, "extra_groups": []}


@cache
def works(*command, uid=None):
    try:
        return subprocess.run(command, capture_output=True, cwd="/", **as_user(uid)).returncode == 0
    except OSError:
        return False


def landlock_version():
    return max(0, ctypes.CDLL(None).syscall(444, None, 0, 1)) if sys.platform == "linux" else 0


def require(walls, *, landlock=None, uid=None):
    """Skip the test unless all of `walls` can be built here."""
    if sys.platform != "linux":
        pytest.skip("local isolation needs Linux")
    if "landlock" in walls and landlock_version() < (landlock or 1):
        pytest.skip(f"this kernel lacks Landlock version {landlock or 1}")
    launcher = _BUBBLEWRAP if "bubblewrap" in walls else []
    if launcher and not (shutil.which("bwrap") and works(*launcher, "true", uid=uid)):
        pytest.skip("bubblewrap is missing, or does not work here")
    if "mount-namespace" in walls and not works(*launcher, *_UNSHARE, "true", uid=uid):
        pytest.skip("user namespaces are not available here")
