"""Ctrl-C before the command has begun its work, and after it has ended."""

import subprocess
import sys

import pytest

import remote_runtime

PRESS_AT_IMPORT = """
import os, sys

def press(*_):
    os.kill(os.getpid(), 2)
    for _ in range(1000): pass

def press_in_a_finalizer():
    type("Dropped", (), {{"__del__": press}})()

def press_in_a_class_body():
    type("Owner", (), {{"field": type("Field", (), {{"__set_name__": press}})()}})

sys.addaudithook(lambda event, args: event == "import" and args[0] == {module!r} and {how}())
"""
SCRIPT = "from remote_runtime.cli import main; main()"
MODULE = "import runpy; runpy.run_module('remote_runtime', run_name='__main__')"


def python(code, *arguments):
    finished = subprocess.run(
        [sys.executable, "-c", code, *arguments], input="", capture_output=True, text=True
    )
    return finished.returncode, finished.stderr


@pytest.mark.parametrize(
    ("entry", "module", "how"),
    [
        (MODULE, "remote_runtime.cli", "press"),
        (MODULE, "pydantic", "press"),
        (SCRIPT, "remote_runtime.cli.signals", "press"),
        (SCRIPT, "asyncio", "press"),
        (SCRIPT, "pydantic", "press_in_a_finalizer"),
        (SCRIPT, "remote_runtime.integrations.mcp", "press_in_a_finalizer"),
        (SCRIPT, "remote_runtime.integrations.mcp", "press_in_a_class_body"),
    ],
)
def test_ctrl_c_during_an_import_is_silent(entry, module, how):
    assert python(PRESS_AT_IMPORT.format(module=module, how=how) + entry, "mcp") == (130, "")


def test_ctrl_c_while_the_interpreter_exits_is_silent():
    code = f"import atexit, signal; atexit.register(signal.raise_signal, 2); {SCRIPT}"
    assert python(code, "--version") == (130, "")


def test_importing_the_library_leaves_signal_handlers_alone():
    code = """
import signal
handlers = lambda: [signal.getsignal(number) for number in (1, 2, 15)]
before = handlers()
from remote_runtime import *
import remote_runtime.cli.app
assert handlers() == before
"""
    assert python(code) == (0, "")


def test_the_packages_names_behave_as_if_imported_at_once():
    code = "import remote_runtime as r; assert {*r.__all__} <= {*dir(r)}; r.providers.__all__"
    assert python(code) == (0, "")
    assert not hasattr(remote_runtime, "Runtim")
