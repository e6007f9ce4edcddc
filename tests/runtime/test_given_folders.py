import os
import random
import subprocess

import pytest

from remote_runtime import Folder, Limits
from remote_runtime.host import uploads

pytestmark = pytest.mark.shares_runtimes


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *arguments):
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.check_output(command, cwd=folder, env=variables, text=True)


def outside_git(folder):
    return {name for name in folder.names() if ".git" not in name.split("/")}


async def test_modes_and_inner_links_go_in(local, tmp_path):
    modes = {"a": 0o444, "b": 0o6775, "c": 0o600, "sub/d": 0o1666}
    make(tmp_path, dict.fromkeys(modes, "text"))
    for name, mode in modes.items():
        (tmp_path / name).chmod(mode)
    links = {"sub/up": "../a", "dangling": "none", "out": "../in/a", "round": "sub/../a"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    code = "cd in; stat -c %a a b c sub/d; readlink sub/up dangling; cat sub/up"

    result = await local.run(code, language="shell", files={"in": tmp_path})

    assert result.stdout.split() == ["644", "775", "600", "666", "../a", "none", "text"]
    assert result.skipped_files.keys() == {"in/out", "in/round"}
    assert (result.files, result.links) == ({}, {})


async def test_a_name_that_the_caller_gives_takes_a_links_place(local, tmp_path):
    (tmp_path / "data").symlink_to("elsewhere")
    files = {".": tmp_path, "data/rows": b"rows"}
    result = await local.run("cat data/rows", language="shell", files=files)
    assert (result.stdout, [*result.skipped_files]) == ("rows", ["data"])


def test_what_is_ignored_is_what_git_ignores(tmp_path):
    git(tmp_path, "init", "-q")
    folders = ["", "a/", "a/a/", "a/b/", "b/", "b/build/", "build/", "build/a/"]
    make(tmp_path, {f + leaf: "" for f in folders for leaf in ("x.log", "y", "#z", "é f", "n\nl")})
    globs = "* *.log a b build /a /y y a/y a/* a/** **/y a/**/y /* */y ** **/a/* [xy]* ? \\#z #z"
    choices = [*globs.split(), "é f", "y  ", "[", "y\\", "/", "n*l"]
    generator = random.Random(1)
    for _ in range(150):
        rules = {
            name: generator.choice(["\n", "\r\n"]).join(
                "!" * (generator.random() < 0.4) + glob + "/" * (generator.random() < 0.2)
                for glob in generator.choices(choices, k=generator.randrange(4))
            )
            for name in (".gitignore", "a/.gitignore", "build/.gitignore", ".git/info/exclude")
        }
        make(tmp_path, rules)
        expected = git(tmp_path, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
        assert outside_git(Folder(tmp_path, gitignore=True)) == set(expected[:-1]), rules


def test_git_itself_goes_unless_excluded_and_excludes_come_first(tmp_path):
    make(tmp_path, {".gitignore": "*", ".git/logs/HEAD": "", "kept": "", "other": ""})
    assert [*Folder(tmp_path, gitignore=True).names()] == [".git/logs/HEAD"]
    assert [*Folder(tmp_path, gitignore=True, exclude=[".git", "!kept"]).names()] == ["kept"]
    assert [*Folder(tmp_path, exclude=".*").names()] == ["kept", "other"]


def test_a_part_of_a_worktree_obeys_the_rules_above_it(tmp_path):
    git(tmp_path, "init", "-q", "main")
    git(tmp_path / "main", "commit", "-q", "--allow-empty", "-m", "First")
    git(tmp_path / "main", "worktree", "add", "-q", "../tree")
    make(tmp_path, {"main/.git/info/exclude": ".env", "tree/.gitignore": "/src/made"})
    make(tmp_path / "tree/src", {".env": "", "made": "", "deep/made": ""})
    assert [*Folder(tmp_path / "tree/src", gitignore=True).names()] == ["deep/made"]


def test_no_ignored_folder_is_opened_and_no_linked_rules_are_read(tmp_path, monkeypatch):
    make(tmp_path, {".gitignore": "big/", "big/a": "", "rules": "*", "sub/a": ""})
    (tmp_path / "sub/.gitignore").symlink_to("../rules")
    opened, real_open = [], os.open
    monkeypatch.setattr(os, "open", lambda p, *a, **k: opened.append(p) or real_open(p, *a, **k))
    assert "sub/a" in [*Folder(tmp_path, gitignore=True).names()]
    assert ("sub" in opened, "big" in opened) == (True, False)


async def test_a_refusal_names_the_folder_to_blame(faked, tmp_path, monkeypatch):
    make(tmp_path, {"a/first": "x" * 90, "b/second": "x" * 20, "web/index": "x"})
    make(tmp_path, {f"web/modules/{n % 5}/{n}": "x" * 10 for n in range(100)})
    by_size = await faked.run("1", files={".": tmp_path}, limits=Limits(disk_bytes=100))
    monkeypatch.setattr(uploads, "MAX_GIVEN_FILES", 60)
    by_count = await faked.run("1", files={"in": tmp_path})

    assert by_size.error.kind == by_count.error.kind == "input-limit"
    assert "disk_bytes. The folder 'web/modules' holds at least 1000 bytes" in by_size.error.message
    assert "The folder 'in/web/modules' holds at least 105 entries" in by_count.error.message


async def test_a_bad_folder_is_misuse(faked, tmp_path):
    with pytest.raises(ValueError, match="not a gitignore pattern"):
        Folder(tmp_path, exclude=["a\\"])
    with pytest.raises(TypeError, match="exclude"):
        Folder(tmp_path, exclude=[5])
    (tmp_path / "link").symlink_to(tmp_path)
    for path in (__file__, tmp_path / "missing", tmp_path / "link"):
        with pytest.raises(ValueError, match=r"files\['\.'\]"):
            await faked.run("1", files={".": Folder(path)})
