"""A program has a user with a name, and learns nothing of the host's users."""

import os
import pwd
from pathlib import Path

import pytest

from remote_runtime import Runtime
from remote_runtime.host import bundle
from remote_runtime.providers.local import LocalProvider
from tests.isolation import machine
from tests.isolation.kernels import Kernel
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

NAMES = """
import getpass, grp, os, pwd, subprocess
open("file", "w").close()
listing = subprocess.check_output(["ls", "-l", "file"], text=True).split()
names = [*listing[2:4], *map(subprocess.getoutput, ["whoami", "id -un", "id -gn"])]
names += [pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name, getpass.getuser()]
sorted({*names, os.environ["USER"], os.environ["LOGNAME"]})
"""
HOMES = "import os, pwd\n[pwd.getpwnam(os.environ['USER']).pw_dir, os.environ['HOME']]"
DATABASE = "[open(path).read() for path in ('/etc/passwd', '/etc/group')]"

everywhere = pytest.mark.parametrize(
    "provider", ["bubblewrap", "no-bubblewrap", "e2b"], indirect=True
)
locally = pytest.mark.parametrize("provider", ["bubblewrap", "no-bubblewrap"], indirect=True)


@pytest.fixture(scope="module", autouse=True)
def walls():
    machine.require(["bubblewrap", "mount-namespace", "landlock"])


async def value_of(runtime, program, **options):
    return (await runtime.run(program, **options)).raise_for_error().value


def hosts_database():
    return [Path("/etc", name).read_text() for name in ("passwd", "group")]


@everywhere
async def test_every_way_of_asking_gives_one_name_and_one_home(runtime):
    assert len(await value_of(runtime, NAMES)) == 1
    assert await value_of(runtime, HOMES) == ["/tmp", "/tmp"]


@needs_node
@everywhere
async def test_node_agrees(runtime):
    program = (
        "const { username, homedir } = require('os').userInfo();\n"
        "[[username, homedir], [process.env.USER, process.env.HOME]]"
    )
    found, variables = await value_of(runtime, program, language="typescript")
    assert found == variables


@locally
async def test_the_database_holds_one_user_and_cannot_be_changed(runtime):
    user, group = await value_of(runtime, "import os\n[os.getuid(), os.getgid()]")
    for attempt in ("open('/etc/passwd', 'a')", "import os\nos.chmod('/etc/group', 0)"):
        assert (await runtime.run(attempt)).error.kind == "exception"
    assert await value_of(runtime, DATABASE) == [
        f"sandbox:x:{user}:{group}::/tmp:/bin/sh\n",
        f"sandbox:x:{group}:\n",
    ]


@pytest.mark.parametrize("provider", ["e2b"], indirect=True)
async def test_a_machine_of_the_sandboxs_own_keeps_its_users(runtime):
    for seen, real in zip(await value_of(runtime, DATABASE), hosts_database(), strict=True):
        names = [{line.split(":")[0] for line in text.splitlines()} for text in (seen, real)]
        assert names[0] == names[1]


@locally
@pytest.mark.parametrize("grants", [["/etc"], ["/etc/passwd", "/etc/group"]])
async def test_a_granted_database_is_shown_as_it_is(provider, grants):
    async with Runtime(provider, read_only=grants) as runtime:
        assert await value_of(runtime, DATABASE) == hosts_database()


@locally
async def test_the_operators_variables_name_the_user_and_the_home(provider):
    async with Runtime(provider, env={"USER": "ada", "HOME": "/tmp/ada"}) as runtime:
        assert await value_of(runtime, NAMES) == ["ada"]
        assert await value_of(runtime, HOMES) == ["/tmp/ada", "/tmp/ada"]


async def test_variables_that_would_break_a_line_stay_out_of_the_database():
    async with Runtime("local", env={"USER": "a:b", "HOME": "/a\nb"}) as runtime:
        users, _ = await value_of(runtime, DATABASE)
    assert users == "sandbox:x:1000:1000::/tmp:/bin/sh\n"


async def test_an_unconfined_program_has_the_hosts_user():
    async with Runtime("unconfined") as runtime:
        name = await value_of(runtime, "import getpass\ngetpass.getuser()")
    assert name == pwd.getpwuid(os.geteuid()).pw_name


async def test_without_a_mount_namespace_only_bubblewrap_can_show_a_database(monkeypatch):
    monkeypatch.setattr(bundle, "runner", Kernel(user_namespaces=False).runner())
    async with Runtime(LocalProvider(bubblewrap=True)) as runtime:
        assert await value_of(runtime, NAMES) == ["sandbox"]
    async with Runtime(LocalProvider(bubblewrap=False)) as runtime:
        for path in ("/etc/passwd", "/etc/group"):
            assert "PermissionError" in (await runtime.run(f"open({path!r})")).to_text()
