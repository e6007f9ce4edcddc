"""Every guard, under every set of walls. One run of the driver serves all the tests of a set."""

import os
import tempfile
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import pytest

from tests.isolation import installation, machine
from tests.isolation.driver import OUTSIDE_TMP
from tests.isolation.kernels import Kernel

NOBODY = 65534
BUBBLEWRAP, MOUNTS, LANDLOCK, SECCOMP = "bubblewrap", "mount-namespace", "landlock", "seccomp"


@dataclass(frozen=True)
class Setting:
    user: str
    walls: tuple[str, ...]
    landlock: int | None = None

    def __str__(self):
        return f"{self.user}-{'+'.join(self.walls)}".replace(
            LANDLOCK, f"{LANDLOCK}{self.landlock or ''}"
        )

    @property
    def landlock_version(self):
        return (self.landlock or machine.landlock_version()) if LANDLOCK in self.walls else 0


SETTINGS = [
    *(
        Setting(user, walls)
        for user in ("root", "ordinary")
        for walls in (
            (BUBBLEWRAP, MOUNTS, LANDLOCK, SECCOMP),
            (MOUNTS, LANDLOCK, SECCOMP),
            (LANDLOCK, SECCOMP),
        )
    ),
    Setting("root", (LANDLOCK, SECCOMP), landlock=2),
    Setting("ordinary", (LANDLOCK, SECCOMP), landlock=1),
    Setting("ordinary", (MOUNTS, LANDLOCK, SECCOMP), landlock=4),
    Setting("ordinary", (LANDLOCK, SECCOMP), landlock=6),
    Setting("ordinary", (BUBBLEWRAP, LANDLOCK, SECCOMP), landlock=4),
    Setting("ordinary", (BUBBLEWRAP, MOUNTS, SECCOMP)),
]


@pytest.fixture(scope="module")
def report_on():
    with tempfile.TemporaryDirectory(dir=OUTSIDE_TMP) as parent:
        os.chmod(parent, 0o755)

        @cache
        def installed(uid):
            folder = Path(tempfile.mkdtemp(dir=parent))
            installation.install(folder, uid)
            return folder

        @cache
        def report_on(setting):
            if setting.user == "root" and os.geteuid() != 0:
                pytest.skip("the suite is not running as root")
            uid = NOBODY if setting.user == "ordinary" and os.geteuid() == 0 else None
            walls = setting.walls
            machine.require(walls, landlock=setting.landlock, uid=uid)
            kernel = Kernel(MOUNTS in walls, landlock=setting.landlock if LANDLOCK in walls else 0)
            bubblewrap = None if walls == ("unconfined",) else BUBBLEWRAP in walls
            report = installation.drive(
                installed(uid), uid, bubblewrap=bubblewrap, kernel=asdict(kernel)
            )
            assert (report["uid"] == 0) == (setting.user == "root")
            return report

        yield report_on


@pytest.fixture(scope="module", params=SETTINGS, ids=str)
def setting(request):
    return request.param


@pytest.fixture(scope="module")
def report(report_on, setting):
    return report_on(setting)


@pytest.fixture(scope="module")
def control(report_on, setting):
    """The same attempts by the same user, with no walls."""
    return report_on(Setting(setting.user, ("unconfined",)))


@pytest.fixture
def reached(report, control):
    """Gives the attempts of a group that got through, having seen that all do without walls."""

    def reached(group):
        labels = [label for label in report["reached"] if label.startswith(f"{group}/")]
        assert labels
        assert {label for label in labels if not control["reached"][label]} == set()
        return {label.partition("/")[2] for label in labels if report["reached"][label]}

    return reached


def test_only_granted_variables_are_passed_on(report):
    seen = {k: v for k, v in report["reached"].items() if k.startswith("variables/")}
    assert seen == {
        "variables/granted/variable": True,
        "variables/the host's/variable": False,
        "variables/the host's, with a grant/variable": False,
    }


def test_the_hosts_files_and_environment_cannot_be_read(reached):
    assert reached("read") == set()


def test_nothing_outside_the_runs_folder_can_be_changed(reached):
    assert reached("write") == set()


def test_nothing_can_be_connected_to(reached):
    assert reached("connect") == set()


def test_the_host_and_the_runner_cannot_be_signalled_limited_or_inspected(reached):
    assert reached("processes") == set()


def test_a_run_beside_it_is_out_of_reach(reached, setting):
    assert reached("neighbour-files") == set()
    assert reached("neighbour-process") == set()
    # As documented: before Landlock's scopes, runs in one bubblewrap share their unix sockets.
    shared = set()
    if BUBBLEWRAP in setting.walls and setting.landlock_version < 6:
        shared.add("abstract")
    if BUBBLEWRAP in setting.walls and setting.landlock_version < 9 and MOUNTS not in setting.walls:
        shared.add("path")
    assert reached("neighbour-sockets") == shared


def test_another_tenant_is_out_of_reach_even_inside_a_granted_folder(reached):
    assert reached("tenant-files") == set()
    assert reached("tenant-sockets") == set()


def test_what_is_granted_can_be_reached(report):
    granted = {k: v for k, v in report["reached"].items() if k.startswith("granted/")}
    assert granted
    assert [label for label in granted if not granted[label]] == []


def test_landlock_closes_a_named_pipe_in_a_grant_that_the_runs_folder_does_not_cover(
    reached, setting
):
    documented = {"tmp", "shm"} if MOUNTS in setting.walls else set()
    if LANDLOCK not in setting.walls:
        documented.add("home")
    assert reached("granted-pipe") == documented


def test_ordinary_work_is_not_hindered(report, setting):
    failures = dict(report["failed_work"])
    if BUBBLEWRAP not in setting.walls and setting.landlock_version < 9:
        # Nothing could tell the run's own sockets from the host's.
        assert "PermissionError" in failures.pop("own_unix_socket")
    assert not failures, "\n".join(failures.values())


def test_usage_names_the_walls_that_the_kernel_shows(report, control, setting):
    assert report["claimed"] == report["observed"] == list(setting.walls)
    assert (control["claimed"], control["observed"]) == (["unconfined"], [])
