import json
import os
import shutil
import struct
import sys
from pathlib import Path

import pytest

from tests.cli.command import complaint, run

READS = "import pathlib; {str(p): p.read_text() for p in pathlib.Path().rglob('*') if p.is_file()}"
WRITES = "#!/bin/sh\nmkdir sub; printf 1 >a.txt; printf 2 >sub/b.txt"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def contents(folder):
    paths = Path(folder).rglob("*")
    return {str(path.relative_to(folder)): path.read_text() for path in paths if path.is_file()}


def test_files_and_folders_arrive_under_their_names():
    make({"in/a.txt": "a", "year=2025/b.txt": "b", "data/deep/c.txt": "c"})
    os.symlink("in/a.txt", "chosen")
    os.symlink("../in/a.txt", "data/found")
    flags = ["in/a.txt", "x/y.txt=in/a.txt", "year=2025/b.txt", "data/", "chosen"]

    finished = run("-c", READS, *(f"--file={flag}" for flag in flags))

    expected = {"a.txt": "a", "x/y.txt": "a", "b.txt": "b", "data/deep/c.txt": "c", "chosen": "a"}
    assert json.loads(finished.stdout) == expected
    assert finished.stderr.startswith(b"remote-runtime: skipped 'data/found': not sent")


def test_a_dot_gives_the_folders_contents():
    make({"a.txt": "a"})
    assert json.loads(run("-c", READS, "--file", ".").stdout) == {"a.txt": "a"}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["missing"], "cannot read 'missing': No such file"),
        (["a="], "expected PATH or NAME=PATH"),
        (["/dev/null"], "neither a regular file nor a folder"),
        (["a", "in/a"], "two are called 'a'"),
        (["../up=a"], "stays inside the working folder"),
    ],
)
def test_a_bad_file_gets_one_line(flags, expected):
    make({"a": "", "in/a": ""})
    line = complaint(run("-c", "print('ran')", *(f"--file={flag}" for flag in flags)))
    assert line.startswith("--file: ")
    assert expected in line


def test_out_is_made_and_filled_even_if_the_program_fails():
    finished = run("-c", f"{WRITES}; exit 4", "--out", "new/out")
    assert finished.returncode == 1
    assert finished.stderr.endswith(b"saved 2 files in new/out\n")
    assert contents("new/out") == {"a.txt": "1", "sub/b.txt": "2"}


def test_without_out_it_says_how_to_keep_them():
    finished = run("-c", WRITES)
    assert (finished.returncode, finished.stdout, os.listdir()) == (0, b"", [])
    assert b"2 files; add --out DIR" in finished.stderr


def test_an_image_never_takes_a_returned_files_name():
    code = "import matplotlib.pyplot as plt; plt.plot([1, 2]); open('image-1.png', 'w').write('x')"
    assert run("-c", code, "--out", ".").returncode == 0
    assert Path("image-1.png").read_text() == "x"
    assert Path("image-2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("out", ["file", "file/below", "dangling", "/proc", ""])
def test_an_unusable_folder_is_refused_before_the_run(out):
    make({"file": ""})
    os.symlink("nowhere", "dangling")
    assert complaint(run("-c", "print('ran')", "--out", out)).startswith("--out: cannot write to")


def test_links_in_the_folder_are_not_followed_and_nothing_is_lost():
    make({"outside/kept": "kept", "out/other": "other"})
    os.symlink("../outside/kept", "out/a.txt")
    os.symlink("../outside", "out/sub")
    os.link("outside/kept", "out/hard")

    finished = run("-c", f"{WRITES}; printf 3 >hard", "--out", "out")

    assert finished.returncode == 3
    assert contents("outside") == {"kept": "kept"}
    assert sorted(os.listdir("out")) == ["a.txt", "hard", "other", "sub"]
    assert Path("out/hard").read_text() == "3"
    spare = finished.stderr.decode().partition("saved instead in ")[2].strip()
    assert spare
    assert contents(spare) == {"a.txt": "1", "sub/b.txt": "2"}
    shutil.rmtree(spare)


def test_a_skipped_file_is_named_harmlessly():
    code = r"open('big\x1b[2J\n\x9b', 'w').write('x' * 2000); open('small', 'w').write('x')"
    finished = run("-c", code, "--files-bytes", "1kB", "--out", "out")
    skipped, _ = finished.stderr.decode().splitlines()
    assert skipped.startswith(r"remote-runtime: skipped 'big\x1b[2J\n\x9b': ")
    assert "files_bytes" in skipped
    assert contents("out") == {"small": "x"}


def test_preload_imports_before_the_program():
    code = "import sys; [name in sys.modules for name in ('wave', 'shelve', 'sched', 'netrc')]"
    finished = run("-c", code, "--preload", "wave,shelve", "--preload", "sched")
    assert json.loads(finished.stdout) == [True, True, True, False]


def test_a_replaced_file_keeps_its_permissions_but_not_set_user_id():
    before = {"out/private": 0o600, "out/sub/script": 0o4755, "out/shared": 0o666}
    make(dict.fromkeys(before, "old"))
    for name, mode in before.items():
        os.chmod(name, mode)
    code = "#!/bin/sh\nmkdir sub; printf new | tee private sub/script shared fresh"

    assert run("-c", code, "--out", "out", umask=0o022).returncode == 0

    assert set(contents("out").values()) == {"new"}
    modes = [os.stat(name).st_mode & 0o7777 for name in [*before, "out/fresh"]]
    assert modes == [0o600, 0o755, 0o666, 0o644]


@pytest.mark.skipif(os.geteuid() != 0 or sys.platform != "linux", reason="needs root on Linux")
def test_a_replaced_file_keeps_its_owner_and_access_list():
    make({"out/a.txt": "old"})
    os.chown("out/a.txt", 1234, 5678)
    # Linux's form of: the owner may write, user 4321 may read, and the group and others nothing.
    entries = [(1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr("out/a.txt", "system.posix_acl_access", access)
    except OSError:
        pytest.skip("this file system has no access lists")

    run("-c", WRITES, "--out", "out")

    found = os.stat("out/a.txt")
    assert (contents("out")["a.txt"], found.st_uid, found.st_gid) == ("1", 1234, 5678)
    assert os.getxattr("out/a.txt", "system.posix_acl_access") == access
