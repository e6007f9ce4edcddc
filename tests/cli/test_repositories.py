"""A real repository through the command, and made-up results through its last stage."""

import errno
import os
import random
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from remote_runtime import RunResult
from remote_runtime.cli.diff import patch
from remote_runtime.cli.inputs import filtered
from remote_runtime.cli.out_folder import File, OutFolder
from remote_runtime.cli.outputs import deliver
from remote_runtime.cli.plan import Destination
from remote_runtime.cli.sent import SentFiles
from tests.cli.command import complaint, on_terminal, run

EDITS = r"""#!/bin/sh
set -e
test ! -e .env; test ! -e big; test "$(readlink latest)" = app.py
test "$(git status --short)" = ""
echo more >>app.py; echo more >>private; chmod +x tool
rm gone; printf 'a\0b' >'new é.bin'; touch empty; ln -sfn tool latest
rm to-folder; mkdir to-folder; echo inner >to-folder/inner
rm -r to-file; printf flat >to-file
rm -r to-link; ln -s to-folder to-link
rm was-file; ln -s app.py was-file
rm was-link; echo plain >was-link
git config core.pager evil
echo 'diff --git a/forged b/forged'
"""
ROUND_TRIP = ["--file", ".", "--gitignore", "--exclude", "/big", "--out", ".", "--delete"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    for name in ("repo", "spare"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spare"))
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def make(files):
    """A text that starts with `->` makes a link."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).symlink_to(text[2:]) if text[:2] == "->" else Path(name).write_text(text)


def contents(top="."):
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in folders + files):
            if path.is_symlink() or path.is_file():
                text = f"->{path.readlink()}" if path.is_symlink() else path.read_text("latin-1")
                found[str(path.relative_to(top))] = text
    return found


def mode(name):
    return stat.S_IMODE(os.stat(name).st_mode)


def git(*arguments, **options):
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.check_output(command, env=variables, **options)


@pytest.fixture
def edited():
    """Make a repository, and return what `EDITS` should turn it into."""
    kept = {".gitignore": ".env\n", "tool": "tool\n"}
    old = ["app.py", "private", "gone", "to-folder", "to-file/a/b", "to-link/c", "was-file"]
    make(kept | dict.fromkeys(old, "old\n") | {"latest": "->app.py", "was-link": "->tool"})
    os.chmod("private", 0o600)
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "First")
    make({".env": "secret", "big/data": "data"})
    return {name: text for name, text in contents().items() if name not in old} | {
        "app.py": "old\nmore\n",
        "private": "old\nmore\n",
        "new é.bin": "a\0b",
        "empty": "",
        "latest": "->tool",
        "to-folder/inner": "inner\n",
        "to-file": "flat",
        "to-link": "->to-folder",
        "was-file": "->app.py",
        "was-link": "plain\n",
    }


class Remarks(list):
    remark = list.append


def bring_back(*, exclude=(), meanwhile=dict, out=".", delete=False, write_git=False, **result):
    paths, remarks = {".": Path.cwd()}, Remarks()
    sent = SentFiles(paths, filtered(paths, False, exclude))
    meanwhile()
    is_whole = deliver(RunResult(**result), sent, Destination(out, delete, write_git), remarks)
    return is_whole, "\n".join(remarks)


def rescued():
    [folder] = Path("../spare").iterdir()
    return contents(folder)


def test_a_repository_comes_back_whole_and_its_git_is_left_alone(edited):
    finished = run("-c", EDITS, *ROUND_TRIP, umask=0o077)

    assert finished.returncode == 0, finished.stderr
    assert contents() == edited
    assert [*map(mode, ["app.py", "private", "tool", "empty"])] == [0o644, 0o600, 0o755, 0o600]
    assert b"to '.git', which was already there" in finished.stderr
    assert b".git/config" in finished.stderr


def test_a_dry_run_changes_nothing_and_git_can_apply_its_diff(edited):
    before = contents()

    finished = run("-c", EDITS, *ROUND_TRIP, "--dry-run")

    assert (finished.returncode, contents()) == (0, before), finished.stderr
    assert (b"forged" in finished.stdout, b"forged" in finished.stderr) == (False, True)
    git("apply", input=finished.stdout)
    assert (contents(), mode("tool")) == (edited, 0o755)


def test_a_commit_comes_back_when_asked(edited):
    code = "#!/bin/sh\ngit rm -q gone; git -c user.name=A -c user.email=a@b commit -qm Second"
    assert run("-c", code, *ROUND_TRIP, "--write-git").returncode == 0
    assert git("log", "--format=%s") == b"Second\nFirst\n"
    assert git("status", "--short") == b"?? big/\n"
    git("fsck")


def test_a_diff_on_a_terminal_is_harmless():
    code = r"open('a\x1b[2J', 'wb').write(b'\x1b[2J\r-x\x9b\n'); open('b', 'wb').write(b'\0');"
    with on_terminal("-c", code + "None", "--out", "new", "--dry-run") as terminal:
        assert terminal.finish() == 0
    assert rb"+\x1b[2J\r-x\x9b" in terminal.shown
    assert b"Binary files /dev/null and b/b differ" in terminal.shown
    assert (b"\x1b[2J" in terminal.shown, os.listdir()) == (False, [])


@pytest.mark.parametrize(
    "words",
    [["a.sh", "--env", "A=1", "--"], ["--", "a.sh"], ["--file", "--", "a.sh", "--"], None],
)
def test_arguments_after_the_dashes_are_the_programs(words):
    make({"a.sh": (code := "#!/bin/sh\nprintf '[%s]' \"$@\""), "--": ""})
    finished = run(*(words or ["-c", code, "--"]), "--json", "a b", "", "--")
    assert finished.stdout == b"[--json][a b][][--]"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--dry-run"], "add --out"), (["--file=.", "--exclude=a\\"], "--exclude: 'a")],
)
def test_a_flag_that_cannot_work_is_refused(flags, expected):
    assert expected in complaint(run("-c", "print('ran')", *flags))


def test_a_mode_changes_only_if_the_program_changed_it():
    before = {"read-only": 0o444, "setuid": 0o4755, "changed": 0o644}
    make(dict.fromkeys(before, ""))
    for name, bits in before.items():
        os.chmod(name, bits)
    modes = {"read-only": 0o644, "setuid": 0o755, "changed": 0o6770, "new": 0o7777}
    bring_back(files=dict.fromkeys(modes, b"new"), file_modes=modes)
    assert [*map(mode, modes)] == [0o444, 0o755, 0o770, 0o755]


def test_no_git_that_is_there_changes_but_a_new_one_is_saved():
    make(before := {".git/config": "", "a/.git": "gitdir: x", "b/c/.Git/HEAD": "", "d/.git": "->x"})
    names = [".git/hooks/x", ".GIT/config", ".g\u200cit/x", "a/.git", "b/c/.git/HEAD", "d/.git/x"]
    is_whole, said = bring_back(
        files=dict.fromkeys([*names, "new/.git/HEAD"], b"ref: refs/heads/main\n"),
        links={".git/link": "config", "b/c": "."},
        deleted_files=[*before],
        delete=True,
    )
    assert (is_whole, contents()) == (True, before | {"new/.git/HEAD": "ref: refs/heads/main\n"})
    assert all(name in said for name in names)
    assert git("-C", "new", "branch", "--show-current") == b"main\n"


def test_only_what_was_sent_is_deleted_and_only_when_asked():
    make({"../outside/a": "", ".env": "", "edited": "", "sub/deep/sent": "", "out": "->../outside"})
    names = [".env", "edited", "sub/deep/sent", "sub", "out", "out/a", "../outside/a", "/", "late"]
    before = contents()
    is_whole, said = bring_back(deleted_files=names, exclude=[".env"])
    assert (is_whole, contents(), "add --delete" in said) == (True, before, True)

    late = {"edited": "meanwhile", "late": ""}
    bring_back(deleted_files=names, exclude=[".env"], delete=True, meanwhile=lambda: make(late))
    assert sorted(os.listdir()) == [".env", "edited", "late", "out"]
    assert contents("../outside") == {"a": ""}


def test_in_another_folder_only_true_copies_are_deleted():
    make({"same": "a", "differs": "b", "link": "->same"})
    shutil.copytree(".", "../copy", symlinks=True)
    make({"../copy/differs": "c"})
    bring_back(deleted_files=os.listdir(), delete=True, out="../copy")
    assert (contents("../copy"), len(contents())) == ({"differs": "c"}, 3)


def test_an_excluded_file_is_not_replaced():
    make({".env": "secret", "key": "secret"})
    is_whole, _ = bring_back(files={".env": b"new"}, links={"key": "a"}, exclude=[".env", "key"])
    assert (is_whole, contents()) == (True, {".env": "secret", "key": "secret"})
    assert rescued() == {".env": "new"}


def test_no_link_is_made_that_could_lead_out():
    make(before := {"out": "->..", "sub/out": "->../..", "hop": "->out"})
    bad = {"a": "out/x", "b": "hop", "c": "good/out", "d": "..", "e": "/", "f": "sub/top/.."}
    bad |= {"out": "sub", "g": "out", "out/h": "x", "../i": "x", "j": "j", "k": "", "l": "\0"}
    is_whole, said = bring_back(links=bad | {"good": "sub", "sub/top": ".."})
    assert (is_whole, contents()) == (True, before | {"good": "->sub", "sub/top": "->.."})
    assert all(f"skipped {name!r}" in said for name in bad)
    assert sorted(os.listdir("..")) == ["repo", "spare"]


@pytest.mark.parametrize("delete", [False, True])
def test_a_folder_that_holds_more_than_was_sent_is_not_replaced(delete):
    make(before := {"a/sent": "", "a/.env": "", "b": ""})
    files = {"a": b"1", "b/c": b"2"}
    is_whole, _ = bring_back(
        files=files, deleted_files=["a/sent", "b"], exclude=[".env"], delete=delete
    )
    assert (is_whole, contents(), rescued()) == (False, before, {"a": "1", "b/c": "2"})


def test_nothing_is_deleted_if_a_file_did_not_come_back():
    make(before := {"moved": "data", "linked": "data"})
    is_whole, _ = bring_back(
        deleted_files=["moved"],
        links={"linked": "new"},
        skipped_files={"new": "its 4 bytes do not fit in files_bytes"},
        delete=True,
    )
    assert (is_whole, contents()) == (False, before)


def test_a_full_disk_loses_nothing(monkeypatch):
    def write_draft(self, name, content, *rest):
        real(self, name, content, *rest)
        if self.path == "." and content.data == b"large":
            raise OSError(errno.ENOSPC, "No space left on device")

    real = OutFolder._write_draft
    monkeypatch.setattr(OutFolder, "_write_draft", write_draft)
    make(before := {"a": "old", "b/c": "old", "d": "old"})
    files = {"a/small": b"small", "a/large": b"large", "b": b"small"}
    is_whole, _ = bring_back(files=files, deleted_files=[*before], delete=True)
    assert (is_whole, contents(), sorted(os.listdir())) == (False, before, ["a", "b", "d"])
    assert rescued() == {name: data.decode() for name, data in files.items()}


def test_git_applies_the_diff_of_any_two_files():
    generator, patches, expected = random.Random(1), [], {}
    pieces = [b"a\n", b"b\n", b"c\n", b"\n", b"\r", b"\r\n", b"\xff", b"-- a\n", b"\\ x\n"]
    pairs = [
        [b"".join(generator.choices(alphabet, k=generator.randrange(40))) for _ in "ab"]
        for alphabet in [pieces] * 80 + [[*pieces, b"\0", generator.randbytes(99)]] * 20
    ]
    # Every other line changes, which uses up the budget for matching.
    pairs.append([b"".join(b"%d\n%c\n" % (n, c) for n in range(3000)) for c in b"ab"])
    for number, (old, new) in enumerate(pairs):
        name = str(number) + generator.choice(["", " x", '"', "\\", "\n", "\té"])
        Path(name).write_bytes(old)
        patches.append(patch(name, File(old, 0o644), File(new, 0o644), is_brief=False))
        expected[name] = new
    git("apply", "--whitespace=nowarn", input=b"".join(patches))
    assert {name: Path(name).read_bytes() for name in os.listdir()} == expected
