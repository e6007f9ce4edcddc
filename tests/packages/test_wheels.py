"""Python packages, installed by the real uv from an index on loopback."""

import base64
import os
import subprocess
import sys
import venv

import pytest
import uv

from remote_runtime.packages.target import Target
from tests.packages.support import HERE, entries, failure, get
from tests.support.index import PythonIndex

LINUX = Target("3.9", "linux", "x86_64", "glibc", "2.30")


def python(program, folder, *options):
    argv = [sys.executable, "-S", "-B", *options, "-c", program]
    variables = {"PYTHONPATH": str(folder / "python")}
    return subprocess.check_output(argv, env=variables, stderr=subprocess.STDOUT, text=True)


def touching(path):
    return f"import os; os.close(os.open({str(path)!r}, os.O_CREAT))\n"


@pytest.fixture
def other_index():
    index = PythonIndex()
    yield index
    index.close()


async def test_a_real_compiled_wheel_works(cache, python_index, tmp_path):
    built = await get(cache, python_index.add_real_wheel(), into=tmp_path / "out")

    program = "import ujson; print(ujson.dumps([1, 2]), ujson.__version__, ujson.__file__[-3:])"
    assert python(program, tmp_path / "out").split() == ["[1,2]", built.versions["ujson"], ".so"]


async def test_bytecode_is_used_at_another_path_and_names_no_path_of_the_host(
    cache, folder, python_index, tmp_path
):
    python_index.add_wheel("a-b", files={"a.py": "", "template.py": "{% if %}"}, requires=["c<2"])
    python_index.add_wheel("c", "1.5")
    python_index.add_wheel("c", "2.0")

    built = await get(cache, "A_B", into=(out := tmp_path / "out"))

    assert built.versions == {"a-b": "1.0", "c": "1.5"}
    assert f"code object from '{out}/python/__pycache__/a." in python("import a", out, "-v")
    [archive] = folder.glob("environments/*/*.tar")
    assert os.fsencode(folder) not in archive.read_bytes()


@pytest.mark.parametrize("place", ["plain", "with a space"])
async def test_scripts_find_the_sandboxes_python(cache, python_index, tmp_path, monkeypatch, place):
    venv.create(tmp_path / place, symlinks=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / place / "bin/python"))
    files = {
        "a.py": "def main(): print('hello')",
        "a-1.0.data/scripts/old": "#!python\nprint('old')",
        "a-1.0.data/scripts/shell": "#!/bin/sh\necho python",
    }
    python_index.add_wheel("a", files=files, scripts={"hello": "a:main"})

    await get(cache, "a", into=tmp_path / "out")

    scripts = tmp_path / "out/python/bin"
    assert (scripts / "old").read_text() == "#!/usr/bin/env python3\nprint('old')"
    assert (scripts / "shell").read_text() == "#!/bin/sh\necho python"
    assert place not in (scripts / "hello").read_text()
    assert python(f"import os; os.system('{scripts}/hello')", tmp_path / "out") == "hello\n"
    assert entries(tmp_path / place / "bin").count("hello") == 0


@pytest.mark.parametrize(
    ("target", "tag"),
    [
        (LINUX, "cp39-cp39-manylinux_2_28_x86_64"),
        (LINUX._replace(libc_version="2.27"), "cp39-cp39-manylinux_2_17_x86_64"),
        (LINUX._replace(libc_version="2.99"), "cp39-cp39-manylinux_2_34_x86_64"),
        (LINUX._replace(python="3.10"), "cp310-cp310-manylinux_2_17_x86_64"),
        (LINUX._replace(machine="aarch64"), "cp39-cp39-manylinux_2_17_aarch64"),
        (LINUX._replace(libc="musl", libc_version=""), "cp39-cp39-musllinux_1_2_x86_64"),
        (Target("3.9", "darwin", "arm64", "", ""), "cp39-cp39-macosx_11_0_arm64"),
    ],
)
async def test_the_wheel_is_the_best_for_the_target(cache, python_index, tmp_path, target, tag):
    platforms = [f"manylinux_2_{minor}_x86_64" for minor in (17, 28, 34)]
    platforms += ["manylinux_2_17_aarch64", "musllinux_1_2_x86_64", "macosx_11_0_arm64"]
    for each in ["cp310-cp310-manylinux_2_17_x86_64", *(f"cp39-cp39-{p}" for p in platforms)]:
        python_index.add_wheel("a", files={"a.py": f"# {each}"}, tag=each)

    await get(cache, "a", "absent; python_version > '3.10'", target=target, into=tmp_path / "out")

    assert (tmp_path / "out/python/a.py").read_text() == f"# {tag}"
    assert entries(tmp_path / "out/python") == ["a-1.0.dist-info", "a.py"]


@pytest.mark.parametrize("field", Target._fields)
@pytest.mark.parametrize(
    "value", ["--no-binary=a", "3.11\n", "2.16", "", "x" * 9999, None], ids=range(6)
)
async def test_a_target_is_not_believed(cache, python_index, field, value):
    message = await failure(cache, "a", target=LINUX._replace(**{field: value}))
    assert "sandbox" in message
    assert len(message) < 300
    assert python_index.requests == []


async def test_a_setup_script_is_not_run_whatever_the_operator_has_set(
    cache, python_index, evidence, tmp_path, monkeypatch
):
    url = python_index.add_source("a", setup=touching(evidence))
    (tmp_path / "overrides").write_text(f"a @ {url}")
    (tmp_path / "uv.toml").write_text('no-binary-package = ["a"]\n[pip]\nno-binary = ["a"]')
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_NO_BINARY_PACKAGE", "a")
    monkeypatch.setenv("UV_OVERRIDE", str(tmp_path / "overrides"))

    assert "no usable wheels" in await failure(cache, "a")
    assert not evidence.exists()

    # Left to read those settings, uv does run it.
    options = ["--no-cache", "--no-build", f"--python={sys.executable}", f"--target={tmp_path}/t"]
    call([uv.find_uv_bin(), "pip", "install", *options, "a"])
    assert evidence.exists()


def call(argv):
    subprocess.run(argv, capture_output=True)


@pytest.mark.parametrize("kind", ["url", "folder", "git"])
async def test_a_wheel_cannot_depend_on_anything_outside_the_index(
    cache, python_index, other_index, evidence, tmp_path, kind
):
    (tmp_path / "setup.py").write_text(touching(evidence))
    place = {
        "url": other_index.add_source("b", setup=touching(evidence)),
        "folder": tmp_path.as_uri(),
        "git": f"git+{other_index.url}/b.git",
    }[kind]
    python_index.add_wheel("a", requires=[f"b @ {place}"])

    assert "URL dependenc" in await failure(cache, "a")
    assert (evidence.exists(), other_index.requests) == (False, [])


async def test_nothing_in_a_wheel_is_run_while_it_is_compiled(
    cache, python_index, evidence, tmp_path, monkeypatch
):
    names = ["a.pth", "sitecustomize.py", "usercustomize.py", "compileall.py", "struct.py"]
    python_index.add_wheel("a", files=dict.fromkeys(names, touching(evidence)))
    monkeypatch.setenv("UV_COMPILE_BYTECODE", "1")
    monkeypatch.setenv("PYTHONPATH", "python:.")

    await get(cache, "a", into=tmp_path / "out")

    assert len(entries(tmp_path / "out/python/__pycache__")) == 4
    assert not evidence.exists()
    (tmp_path / "out/python/struct.py").unlink()
    python(f"import site; site.addsitedir('{tmp_path}/out/python')", tmp_path / "out")
    assert evidence.exists()


async def test_each_failure_has_the_resolvers_reason(cache, folder, python_index):
    python_index.add_wheel("a", requires=["b>1"])
    python_index.add_wheel("b")
    python_index.add_wheel("c", tag="cp27-cp27m-win32")

    assert "absent was not found" in await failure(cache, "absent")
    assert "b>1" in await failure(cache, "a")
    assert "has no wheels with a matching" in await failure(cache, "c")
    python_index.close()
    assert "Connection refused" in await failure(cache, "b")
    assert entries(folder / "builds") == entries(folder / "environments") == []


@pytest.mark.parametrize("status", [401, 500, None])
async def test_a_failure_shows_no_credential(cache, python_index, monkeypatch, status):
    url = f"http://secret-user:secret%21word@{python_index.address}/secret1/simple?key=secret2"
    monkeypatch.setenv("UV_DEFAULT_INDEX", url)
    python_index.status = status
    if status is None:
        python_index.close()

    message = await failure(cache, "a")

    assert python_index.address in message
    assert "secret" not in message
    sent = "Basic " + base64.b64encode(b"secret-user:secret!word").decode()
    assert (sent in python_index.authorizations) == bool(status)


@pytest.mark.parametrize("source", ["user", "system", "pip.conf", "PIP_INDEX_URL", "links"])
async def test_the_operators_index_is_used_and_a_projects_is_not(
    cache, python_index, other_index, tmp_path, monkeypatch, dead_end, source
):
    python_index.add_wheel("a")
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{other_index.url}"')
    monkeypatch.chdir(tmp_path)  # which also holds the cache
    for name in ("user", "system"):
        (tmp_path / name / "uv").mkdir(parents=True)
    (tmp_path / "system/uv/uv.toml").touch()
    # Should the setting under test be missed, uv still reaches nothing beyond this machine.
    for name in ("HTTPS_PROXY", "https_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, dead_end)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    if source == "PIP_INDEX_URL":
        monkeypatch.setenv(source, python_index.url)
    elif source == "pip.conf":
        (tmp_path / source).write_text(f"[install]\nindex-url = {python_index.url}")
        monkeypatch.setenv("PIP_CONFIG_FILE", source)
    elif source == "links":
        name = "a-1.0-py3-none-any.whl"
        (tmp_path / "user" / name).write_bytes(python_index.files[name])
        (tmp_path / "user/uv/uv.toml").write_text('[pip]\nno-index = true\nfind-links = [".."]')
    else:
        index = f'[[index]]\nurl = "{python_index.url}"\ndefault = true'
        (tmp_path / source / "uv/uv.toml").write_text(index)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", other_index.url)

    assert (await get(cache, "a")).versions == {"a": "1.0"}
    assert other_index.requests == []


async def test_another_index_means_another_build_and_another_password_does_not(
    cache, python_index, other_index, monkeypatch
):
    python_index.add_wheel("a", "1.0")
    other_index.add_wheel("a", "2.0")
    first = await get(cache, "a")

    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:new@{python_index.address}/simple")
    assert (await get(cache, "a")).key == first.key
    monkeypatch.setenv("UV_DEFAULT_INDEX", other_index.url)
    assert (await get(cache, "a")).versions == {"a": "2.0"}
    assert (await get(cache, "a", target=HERE._replace(python="3.9"))).key != first.key


async def test_a_broken_settings_file_is_not_quoted(cache, python_index, tmp_path, monkeypatch):
    (tmp_path / "broken").write_text("index-url = http://me:secret@127.0.0.1")
    for variable, name in ("PIP_CONFIG_FILE", "pip.conf"), ("UV_CONFIG_FILE", "uv.toml"):
        monkeypatch.setenv(variable, str(tmp_path / "broken"))
        message = await failure(cache, "a")
        assert f"{name} cannot be read" in message
        assert "secret" not in message
