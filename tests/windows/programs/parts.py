"""Tries the parts that no whole run under Wine reaches."""

import asyncio
import json
import os
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

from remote_runtime import Folder
from remote_runtime.cli.out_folder import File, OutFolder
from remote_runtime.packages import uv_settings
from remote_runtime.providers import ProviderError
from remote_runtime.providers._shared import creates
from remote_runtime.providers._shared.client import Client
from remote_runtime.system.processes import find_program

WAITS = "import time; print(flush=True); time.sleep(100)"
report = {}


def complaint(client, *arguments, **options):
    try:
        asyncio.run(client.call(*arguments, **options))
    except ProviderError as error:
        return str(error)


report["stalled"] = complaint(Client(sys.executable, {}), "-c", WAITS, seconds=0.1)
report["batch"] = complaint(Client("docker.cmd", {}), "info")

argv, marked = [sys.executable, "-c", WAITS, "--name=a"], {**os.environ, creates.NAME_VARIABLE: "a"}
with subprocess.Popen(argv, env=marked, stdout=subprocess.PIPE) as straggler:
    straggler.stdout.readline()
    for key, name in (("another's", "b"), ("ours", "a")):
        report[key] = [asyncio.run(creates.wait_for_client(name, 0)), straggler.poll() is None]
    straggler.kill()


def lstat_with_a_junction(path, *, dir_fd=None, lstat=os.lstat):
    """Wine can make no junction, so a folder is given the tag by which Windows marks one."""
    fields, named = lstat(path, dir_fd=dir_fd).__reduce__()[1]
    if os.path.basename(path) == "junction":
        named["st_reparse_tag"] = stat.IO_REPARSE_TAG_MOUNT_POINT
    return os.stat_result(fields, named)


Path("given/junction").mkdir(parents=True)
Path("given/junction/secret").touch()
Path("given/plain").touch()
with (
    mock.patch("os.lstat", lstat_with_a_junction),
    mock.patch("os.readlink", return_value=r"\\?\C:\Users"),
):
    report["sent"] = list(Folder("given").names())
    with suppress(OSError):
        OutFolder("given").write("junction/new", File(b""))
report["beyond the junction"] = os.listdir("given/junction")

Path("python.exe").touch()
report["found"] = os.path.samefile(find_program("python"), sys.executable)

Path("pip").mkdir()
Path("pip/pip.ini").write_text("[global]\nindex-url = http://127.0.0.1:1/private\n")
for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
    del os.environ[name]
os.environ["APPDATA"] = os.getcwd()
report["index"] = uv_settings.read().file.get("index-url")
print(json.dumps(report))
