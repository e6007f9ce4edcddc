"""Whether a started container has only the mounts that were asked for.

Podman adds those of its `mounts.conf` as the container starts, and `inspect` never lists them. Nor
does it list what an OCI hook adds. So `scripts.SURVEY`, the first thing to run in a container,
also reports the mounts as they are seen from inside.
"""

import json
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from remote_runtime.providers._shared import scripts
from remote_runtime.providers._shared.client import parsing
from remote_runtime.providers._shared.names import SCRATCH
from remote_runtime.providers.container.plan import Plan
from remote_runtime.providers.seam import ProviderError

_DEVICES = ("console", "full", "null", "random", "tty", "urandom", "zero")
_USUAL_POINTS = (
    *("/", SCRATCH, "/dev", "/dev/mqueue", "/dev/pts", "/dev/shm"),
    # An engine without root may not make devices, so it mounts each.
    *(f"/dev/{name}" for name in _DEVICES),
    # The init, whose place depends on the engine and its age.
    *("/sbin/docker-init", "/run/podman-init", "/dev/init"),
    # Files that an engine writes for each container.
    *("/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/etc/localtime"),
    *("/etc/passwd", "/etc/group", "/run/.containerenv"),
    # On a host in FIPS mode, Podman lays the image's own policy for that over these.
    *("/etc/crypto-policies/back-ends", "/etc/crypto-policies/config"),
)
_KERNEL_TREES = ("/proc", "/sys")
"""What is mounted and masked in these varies with the kernel, the engine and the OCI runtime."""

_REPORT = """
import json, os, sys

resolved = [list(map(os.path.realpath, paths)) for paths in json.loads(sys.argv.pop(1))]
with open("/proc/self/mountinfo", "rb") as file:
    print(json.dumps([os.fsdecode(file.read()), *resolved]))
"""
"""Takes lists of paths, and prints the mounts and where the image's links lead those paths."""


def survey_arguments(plan: Plan) -> list[str]:
    """Python's arguments to run `scripts.SURVEY`, after printing a first line for `check`."""
    paths = json.dumps([[*_USUAL_POINTS, *plan.masked_folders], [*_KERNEL_TREES, *plan.grants]])
    return scripts.arguments(_REPORT + scripts.SURVEY, paths, plan.folder, *plan.grants)


def check(plan: Plan, report: str) -> None:
    with parsing("the list of the container's mounts"):
        found = unexpected(*json.loads(report))
    if found:
        dialect = plan.engine.dialect
        raise ProviderError(
            f"isolation is not available: {dialect.name} added mounts that were not asked for, at "
            f"{', '.join(found):.1000}. {dialect.remedy_for_mounts}"
        )


def unexpected(
    mountinfo: str, points: Sequence[str] = _USUAL_POINTS, trees: Sequence[str] = _KERNEL_TREES
) -> list[str]:
    """Name the mounts that are neither at one of `points`, nor anywhere in one of `trees`."""
    found = set()
    for line in mountinfo.rstrip("\n").split("\n"):
        source, point = map(_unescape, line.split(" ")[3:5])
        is_in_place = point in points or any(map(PurePosixPath(point).is_relative_to, trees))
        # Podman mounts a copy of each entry of `mounts.conf`, and this is where it keeps that.
        is_copy = source.endswith(f"/userdata{point}")
        if is_copy or not is_in_place:
            found.add(point)
    return sorted(found)


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
