import json

import pytest

from tests.cli.command import complaint, run


@pytest.fixture
def run_with(tmp_path):
    def run_with(tools, code, *arguments, encoding="utf-8"):
        (tmp_path / "tools.py").write_text(tools, encoding)
        return run("-c", code, "--tools", "tools.py", *arguments, cwd=tmp_path)

    return run_with


def test_the_public_functions_defined_in_the_file_are_bound(run_with):
    tools = """
from __future__ import annotations
import dataclasses, functools
from os import getcwd
from shutil import rmtree
LIMIT = 3
@dataclasses.dataclass
class Point:
    x: int
def plain(x): return Point(x)
async def awaited(): return "é"
@functools.cache
def cached(): return LIMIT
def _private(): pass
"""
    code = """
names = {"getcwd", "rmtree", "LIMIT", "Point", "_private", "plain"}
[plain(x=1), await awaited(), cached(), names & set(globals())]
"""
    finished = run_with(tools, code, encoding="utf-16")
    assert json.loads(finished.stdout) == [{"x": 1}, "é", 3, ["plain"]]


def test_all_chooses_and_may_name_imports_and_namespaces(run_with, tmp_path):
    (library := tmp_path / "library").mkdir()
    (library / "neighbour.py").write_text("def double(x): return 2 * x")
    (library / "json.py").write_text("from neighbour import double\n__all__ = ['double']")
    tools = "def hidden(): pass\nshop = {'open': lambda: True}\n__all__ = ('shop',)"
    code = "[double(2), shop.open(), 'hidden' in globals()]"
    assert run_with(tools, code, "--tools", "library/json.py").stdout == b"[4, true, false]\n"


def test_what_tools_print_goes_to_stderr_by_whatever_route(run_with):
    tools = """
import atexit, os, subprocess, sys
print("loading")
atexit.register(print, "leaving")
def noisy():
    print("python")
    os.write(1, b"descriptor\\n")
    subprocess.run(["echo", "child"])
    return 1
"""
    finished = run_with(tools, "noisy()", "--json")
    assert json.loads(finished.stdout)["value"] == 1
    assert finished.stderr.split() == [b"loading", b"python", b"descriptor", b"child", b"leaving"]


@pytest.mark.parametrize(
    ("tools", "expected"),
    [
        ("\ndef broken(:", "tools.py, line 2: SyntaxError: "),
        ("\n\nimport not_installed", "tools.py, line 3: ModuleNotFoundError: "),
        ("raise SystemExit(0)", "tools.py, line 1: SystemExit: 0"),
        ("from os import getcwd", "tools.py defines no public function"),
        ("__all__ = ['gone']", "tools.py: __all__ lists 'gone', which is not defined"),
        ("__all__ = 'f'", "tools.py: __all__ must be a list of names"),
        ("N = 1\n__all__ = ['N']", "--tools: binding 'N' must be a function"),
        ("def delete(): pass", "--tools: the binding name 'delete' is reserved"),
    ],
)
def test_a_bad_tools_file_is_misuse(run_with, tools, expected):
    assert complaint(run_with(tools, "1")).startswith(expected)


def test_two_files_cannot_bind_one_name(run_with):
    finished = run_with("def f(): pass", "1", "--tools", "tools.py")
    assert complaint(finished) == "tools.py: 'f' is in an earlier tools file too"
