import os

import pytest

from remote_runtime import Limits
from tests.support.endings import ending
from tests.support.node import TYPESCRIPT

pytestmark = pytest.mark.shares_runtimes

PROGRAMS = {
    "python": "f = open('out/new.bin', 'wb')\nf.write(open('in/a.bin', 'rb').read())\n"
    "open('edit.txt', 'w').write('EDIT')",
    "typescript": "const fs = require('fs');\nfs.copyFileSync('in/a.bin', 'out/new.bin');\n"
    "fs.writeFileSync('edit.txt', 'EDIT')",
    "shell": "cp in/a.bin out/new.bin; printf EDIT >edit.txt",
}


@pytest.mark.parametrize("language", ["python", TYPESCRIPT, "shell"])
async def test_files_go_in_as_copies_and_changes_come_back(runtime, tmp_path, language):
    blob = os.urandom(3_000_000)
    (tmp_path / "empty").mkdir()
    (tmp_path / "edit.txt").write_bytes(b"edit")
    files = {"in/a.bin": blob, "./edit.txt": tmp_path / "edit.txt", "out": str(tmp_path / "empty")}

    result = await runtime.run(PROGRAMS[language], language=language, files=files)

    assert result.raise_for_error().files.keys() == {"out/new.bin", "edit.txt"}
    assert (result.files["out/new.bin"] == blob, result.files["edit.txt"]) == (True, b"EDIT")
    assert (tmp_path / "edit.txt").read_bytes() == b"edit"


async def test_a_folder_keeps_its_shape_and_names_its_links(local, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/żółw.sh").write_text("#!/bin/sh\necho ran")
    (tmp_path / "bin/żółw.sh").chmod(0o700)
    (tmp_path / "link").symlink_to(tmp_path / "bin")
    os.mkfifo(tmp_path / "pipe")
    result = await local.run("ls; bin/żółw.sh", language="shell", files={".": tmp_path})
    assert (result.stdout, result.files) == ("bin\nran\n", {})
    assert result.skipped_files.keys() == {"link", "pipe"}


async def test_bad_files_are_misuse(fake, faked, tmp_path):
    (tmp_path / "link").symlink_to(__file__)
    os.mkfifo(tmp_path / "pipe")
    for files in [
        *({name: b""} for name in ("../x", "/etc/x", "a/../../x", "", ".", "a\0", "x" * 256, 5)),
        *({"x": tmp_path / name} for name in ("link", "pipe", "missing")),
        {"x": "a,b\n1,2"},
        {"x": 5},
        {"a": b"", "a/b": b""},
        {"a": b"", "./a": b""},
    ]:
        with pytest.raises((TypeError, ValueError), match="files"):
            await faked.run("1", files=files)
    assert fake.steps == []


async def test_files_over_their_limit_are_refused_unread(fake, faked, tmp_path):
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 2**30)
    for files, limits in [
        ({"x": tmp_path / "huge"}, None),
        ({"a": bytes(60), "b": bytes(60)}, Limits(disk_bytes=100)),
        ({f"{n}": b"" for n in range(10_001)}, None),
    ]:
        assert ending(await faked.run("1", files=files, limits=limits)) == ("input-limit", "setup")
    assert fake.steps == []


async def test_what_cannot_come_back_is_named(local):
    code = """
import os
for name, size in [('small', 10), ('medium', 600), ('second', 601), ('large', 3000)]:
    open(name, 'wb').write(bytes(size))
os.symlink(__file__, 'link'); os.symlink('/usr', 'folder-link'); os.mkfifo('pipe')
open(b'bad\\xff', 'w').close()
"""
    result = await local.run(code, limits=Limits(files_bytes=1000, message_bytes=2000))
    assert result.files == {"small": bytes(10), "medium": bytes(600)}
    assert result.skipped_files.keys() == {
        "second",
        "large",
        "link",
        "folder-link",
        "pipe",
        "bad\ufffd",
    }
    assert "second (its 601 bytes do not fit in files_bytes)" in result.to_text()


async def test_a_working_folder_swapped_for_a_link_is_not_followed(local, tmp_path):
    (tmp_path / "secret").write_text("the host's")
    code = "import os\nhere = os.getcwd()\nos.rmdir(here)\nos.symlink(target, here)"
    async with local.session(inputs={"target": str(tmp_path)}) as session:
        assert (await session.run(code)).raise_for_error().files == {}
        assert ending(await session.run("1", files={"x": b""})) == ("worker-exit", "setup")
    assert os.listdir(tmp_path) == ["secret"]


async def test_an_upload_never_writes_through_a_planted_link(local, tmp_path):
    (tmp_path / "victim").write_text("intact")
    async with local.session(inputs={"target": str(tmp_path)}) as session:
        await session.run("import os\nos.symlink(target + '/victim', 'a')\nos.symlink(target, 'b')")
        assert (await session.run("open('a').read()", files={"a": b"new"})).value == "new"
        refused = await session.run("1", files={"b/victim": b"new"})
        assert (ending(refused), refused.state_lost) == (("worker-exit", "setup"), False)
        assert not refused.error.may_have_run
        assert (await session.run("len(target) > 0")).value is True
    assert (tmp_path / "victim").read_text() == "intact"


@pytest.mark.parametrize("finish", ["1 / 0", "os._exit(1)", "time.sleep(60)"])
async def test_files_survive_a_failure(local, finish):
    code = f"import os, time\nopen('partial', 'w').write('so far')\n{finish}"
    result = await local.run(code, limits=Limits(wall_seconds=1))
    assert (result.ok, result.files) == (False, {"partial": b"so far"})


async def test_a_session_returns_only_what_each_run_changed(local):
    async with local.session() as session:
        assert (await session.run("open('other', 'w').close()")).files == {"other": b""}
        for n in range(40):  # quicker than file times tick, and always of one size
            assert (await session.run(f"open('n', 'w').write('{n:02}')")).files == {
                "n": b"%02d" % n
            }


async def test_the_host_checks_names_and_sizes_itself(fake, faked):
    async def script(program):
        for name in ("../up", "/abs", "fine", "late"):
            program.write_file(name, program.files["seed"])
        program.show_image(b"<script>")

    fake.script(script)
    result = await faked.run("1", files={"seed": bytes(6)}, limits=Limits(files_bytes=10))
    assert (result.files, result.images) == ({"fine": bytes(6)}, [])
    assert result.skipped_files.keys() == {"../up", "/abs", "late"}
