"""The bytecode that is sent with the runner is always that of its source."""

import marshal
import os
import py_compile
from py_compile import PycInvalidationMode as Mode

import pytest

from remote_runtime.host import bundle


def answer_in(path):
    names = {}
    exec(marshal.loads(bundle._marshalled_code("module", os.fspath(path))), names)
    return names["answer"]


@pytest.mark.parametrize("mode", [None, Mode.TIMESTAMP, Mode.CHECKED_HASH])
def test_a_source_that_has_changed_is_compiled_again(tmp_path, mode):
    path = tmp_path / "module.py"
    path.write_text("answer = 1")
    if mode is not None:
        py_compile.compile(os.fspath(path), invalidation_mode=mode)
    assert answer_in(path) == 1
    path.write_text("answer = 2")
    os.utime(path, (0, path.stat().st_mtime + 5))
    assert answer_in(path) == 2
