import codecs
import json

import pytest

from remote_runtime.cli.source import decode
from remote_runtime.cli.status import MisuseError
from tests.cli.command import complaint, run

PROGRAM = "def word():\n    return '''crème\nbrûlée €'''\nword()\n"


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(PROGRAM.replace("\n", "\r\n").encode("utf-8-sig"), id="bom-crlf"),
        pytest.param(PROGRAM.replace("\n", "\r\n").encode("utf-16"), id="utf-16"),
        pytest.param(PROGRAM.replace("    ", "\t").encode(), id="tabs"),
        pytest.param(f"# coding: cp1252\r{PROGRAM}".replace("\n", "\r").encode("cp1252"), id="cr"),
        pytest.param(f"# coding: cp1252\n{PROGRAM}".encode("utf-16"), id="stale-coding-line"),
    ],
)
def test_however_it_was_saved_the_result_is_the_same(saved, tmp_path):
    (file := tmp_path / "program.py").write_bytes(saved)
    assert json.loads(run(file).stdout) == "crème\nbrûlée €"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides(encoding):
    assert decode(f"\ufeff{PROGRAM}".encode(encoding), "a.py") == PROGRAM


def test_a_coding_line_may_follow_a_comment_in_its_encoding():
    text = "# café\n# -*- coding: latin-1 -*-\n'é'"
    assert decode(text.encode("latin-1"), "a.py") == text


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (PROGRAM.encode("cp1252"), "line 2 is not valid utf-8"),
        ("1 + 1".encode("utf-16-le"), "UTF-16 with no byte-order mark"),
        (codecs.BOM_UTF16_LE + b"1\0+", "not valid utf-16"),
        (b"# coding: klingon\n", "names no known encoding"),
        (b"# coding: hex\n", "names no known encoding"),
    ],
)
def test_nothing_is_guessed(saved, expected):
    with pytest.raises(MisuseError, match=expected):
        decode(saved, "a.py")


def test_an_undecodable_program_gets_one_line():
    line = complaint(run("-", input=b"\x89PNG\r\n"))
    assert line == "stdin: line 1 is not valid utf-8; save it as UTF-8"
