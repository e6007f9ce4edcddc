"""What a program displays comes back in order, within its limits, and in the text for a model."""

import json
import threading

import pytest

from remote_runtime import Limits, RunResult, SyncRuntime
from remote_runtime.testing import FakeProvider, returns
from tests.support.endings import ending
from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

PNG = b"\x89PNG\r\n\x1a\n" + bytes(1000)


def texts(result):
    return [output.data["text/plain"] for output in result.outputs]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "for n in range(50): print('log', n); display(n)"),
        pytest.param(
            "typescript",
            "for (let n = 0; n < 50; n++) { console.log('log', n); display(n) }",
            marks=needs_node,
        ),
    ],
)
async def test_displays_keep_their_place_among_the_logs(runtime, language, code):
    heard = []
    result = await runtime.run(
        code,
        language=language,
        on_log=lambda entry: heard.append(entry.text),
        on_output=lambda output: heard.append(f"{output.data['text/plain']}\n"),
    )
    expected = "".join(f"log {n}\n{n}\n" for n in range(50))
    assert ("".join(heard), result.to_text() + "\n") == (expected, expected)


async def test_on_output_hears_of_a_display_while_the_program_is_going(local):
    heard = threading.Event()
    code = "display({'application/json': {'n': [1]}}, raw=True)\nwait()"
    outputs = []

    def on_output(output):
        outputs.append(output)
        heard.set()

    async with local.session(on_output=on_output) as session:
        result = await session.run(code, bindings={"wait": lambda: heard.wait(60)})
    assert (result.value, outputs) == (True, result.outputs)
    assert outputs[0].data["application/json"] == {"n": [1]}


def test_a_plain_on_output_is_called_on_the_callers_thread(caplog):
    fake, threads = FakeProvider(), []
    fake.script(*[returns(outputs=["a", "b"])] * 2)

    def on_output(_):
        threads.append(threading.current_thread())
        raise ValueError("a broken callback")

    with SyncRuntime(fake) as runtime, runtime.session(on_output=on_output) as session:
        assert runtime.run("", on_output=on_output).ok
        assert session.run("").ok
    assert threads == [threading.current_thread()] * 4
    assert caplog.text.count("on_output raised") == 2


@needs_node
async def test_typescript_has_rich_forms_too(local):
    code = """
display({ "image/png": png.toString("base64"), "application/json": { n: NaN } }, { raw: true });
class Badge { [Symbol.for("Jupyter.display")]() { return { "text/html": "<b>gold</b>" } } }
new Badge()
"""
    result = await local.run(code, language="typescript", inputs={"png": PNG})
    raw, badge = result.outputs
    assert (raw.data["application/json"], result.images) == ({"n": None}, [PNG])
    assert badge.data == {"text/plain": "Badge {}", "text/html": "<b>gold</b>"}


async def test_text_counts_as_output_and_bytes_count_as_files(local):
    limits = Limits(output_bytes=10_000, files_bytes=2500)
    flood = await local.run("for _ in range(100): display('x' * 998)", limits=limits)
    assert (ending(flood), len(flood.outputs)) == (("output-limit", "program"), 10)
    names = "for _ in range(100): display({'text/plain': '', 'a/' + 'b' * 120: ''}, raw=True)"
    assert ending(await local.run(names, limits=limits)) == ("output-limit", "program")

    code = "for _ in range(3): display({'image/png': png}, raw=True)"
    pictures = await local.run(code, inputs={"png": PNG}, limits=limits)
    assert (pictures.images, list(pictures.skipped_files)) == ([PNG, PNG], ["<image 3>"])
    assert [len(output.data) for output in pictures.outputs] == [2, 2, 1]
    assert "files_bytes" in pictures.notes[0]


async def test_showing_a_value_takes_none_of_its_room(local):
    code = "from collections import namedtuple\n[namedtuple('Row', 'name')('x' * 96)] * 90"
    result = await local.run(code, limits=Limits(output_bytes=10_000))
    assert (result.error, len(result.value)) == (None, 90)


async def test_a_sandboxs_displays_and_notes_are_bounded(fake, faked):
    many_lists = {"application/json": [[]] * 20_000}
    fake.script(
        returns(outputs=["x"] * 10_001, notes=[f"{n}\n{'y' * 5000}" for n in range(60)]),
        returns(outputs=[many_lists, many_lists]),
        returns(outputs=[{"image/png": b"GIF", "text/html": b"bytes", "no type": "x"}]),
    )
    flood = await faked.run("")
    assert (len(flood.outputs), len(flood.notes)) == (10_000, 51)
    assert max(map(len, flood.notes)) <= 2000
    costly = await faked.run("", limits=Limits(decoded_bytes=5_000_000))
    assert ["application/json" in output.data for output in costly.outputs] == [True, False]
    assert "decoded_bytes" in costly.notes[0]
    nonsense = await faked.run("")
    assert (list(nonsense.outputs[0].data), nonsense.images) == (["text/plain"], [])
    assert ["malformed" in note for note in nonsense.notes] == [True, False]


async def test_a_fake_scripts_outputs_and_notes(fake, faked):
    forms = {"text/plain": "chart", "image/png": PNG, "application/json": {"$a": [1]}}
    fake.script(returns(1, stdout="log", outputs=[forms], notes=["It was cut."]))
    result = await faked.run("")
    assert (result.outputs[0].data, result.images, result.notes) == (forms, [PNG], ["It was cut."])
    assert result.to_text() == "log\nchart\nImages shown: 1\nResult: 1\nNote: It was cut."
    assert RunResult.model_validate_json(result.model_dump_json()).outputs == result.outputs


async def test_plain_values_are_not_displayed(local):
    code = "import datetime, numpy\n[datetime.date.min, numpy.arange(2), (1, {2})]"
    assert (await local.run(code)).outputs == []


@pytest.mark.parametrize(
    ("code", "value", "words"),
    [
        ("[{'at': namedtuple('P', 'lat lon')(1, 2)}]", [{"at": [1, 2]}], ["lat=1", "lon=2"]),
        ("return pd.DataFrame({'mm': [5]}, index=[2019])", [{"mm": 5}], ["2019", "mm"]),
        ("{'t': pd.DataFrame({'mm': []})}", {"t": []}, ["mm"]),
        ("pd.DataFrame({'eur': [1234567.89]})", [{"eur": 1234567.89}], ["1234567.89"]),
        ("pd.DataFrame({'ms': [1700000000127.0]})", [{"ms": 1700000000127}], ["1700000000127"]),
        ("namedtuple('P', 'xs')(np.arange(1200))", [list(range(1200))], ["xs=", " 600, "]),
        ("np.array([(3,)], dtype=[('age', 'i4')])[0]", [3], ["age"]),
        ("pd.DataFrame([[1, 2]], columns=['v', 'v'])", [{"v": 1, "v.1": 2}], ["repeated"]),
        (
            "pd.DataFrame({f'column_{n}': range(150) for n in range(3)}).head(150)",
            [{f"column_{n}": row for n in range(3)} for row in range(150)],
            ["\n75 "],
        ),
        ("pd.DataFrame({f'wide_{n}': [n] for n in range(30)}).head(0)", [], ["wide_15"]),
    ],
)
async def test_the_text_has_the_labels_that_the_value_lacks(local, code, value, words):
    imports = "import numpy as np, pandas as pd\nfrom collections import namedtuple\n"
    result = await local.run(imports + code)
    assert result.value == value
    assert all(word in result.to_text() for word in words), result.to_text()


@pytest.mark.parametrize(
    ("language", "code", "shown"),
    [
        ("python", "{'total': 71, 'mean': float('nan')}", "{'total': 71, 'mean': nan}"),
        ("python", "return [71, range(3)]", "[71, range(0, 3)]"),
        ("python", "[71] * 10_000", "[71, 71"),
        pytest.param("typescript", "({ total: 71, mean: NaN })", "total: 71", marks=needs_node),
    ],
)
async def test_a_refused_value_is_shown_beside_the_error(local, language, code, shown):
    result = await local.run(code, language=language, limits=Limits(output_bytes=2000))
    assert (result.ok, result.value) == (False, None)
    assert shown in result.to_text().partition("Error (")[0]


async def test_what_was_printed_is_not_shown_again(local):
    result = await local.run("print('first')\nrange(3)")
    assert (texts(result), result.to_text()) == (["range(0, 3)"], "first\nrange(0, 3)")


async def test_markup_stands_in_for_text_that_says_nothing(faked, fake):
    table = "<style>td {}</style><table><tr><th>a &lt; b</th></tr>\n<tr><td>1</td><td>2</td></tr>"
    fake.script(returns(outputs=[{"text/plain": "<a.Styler at 0x1f>", "text/html": table}]))
    assert (await faked.run("")).to_text() == "a < b |\n1 |2 |"


async def test_a_semicolon_hides_a_display_but_not_a_value(local):
    for code, value in [
        ("range(3);", None),
        ("(range(\n3)) ; # quiet", None),
        ("'é', 2;", ["é", 2]),
    ]:
        for mode in ("function", "notebook"):
            result = await local.run(code, mode=mode)
            assert (result.ok, result.stdout, result.outputs) == (True, "", [])
            assert result.value == (value if mode == "function" else None)
    assert texts(await local.run("x = 1; ';' # ;", mode="notebook")) == ["';'"]


@pytest.mark.parametrize("language", ["python", pytest.param("typescript", marks=needs_node)])
async def test_the_last_value_is_kept_unless_the_name_is_the_programs(local, language):
    own = {"python": "_ = 'mine'", "typescript": "const _ = 'mine'"}[language]
    nothing = {"python": "x = 0", "typescript": "let x = 0"}[language]
    async with local.session(language=language) as session:
        assert not (await session.run("_")).ok
        await session.run("20", mode="notebook")
        values = [(await session.run(code)).value for code in (nothing, "_ + 1", own, "5", "_")]
    assert values == [None, 21, None, 5, "mine"]


RETURNED_PYTHON = """
import types
class Cart:
    __slots__ = ('items', '__dict__')
    def __init__(self): self.items, self.total = ['tea'], 3
return [Cart(), types.SimpleNamespace(n=1), KeyError('k')]
"""
RETURNED_TYPESCRIPT = """
class Cart { items = ["tea"]; total = 3; empty = () => {} }
class Money { toJSON() { return { n: 1 } } }
class KeyError extends Error {}
return [new Cart(), new Money(), new KeyError("'k'")]
"""


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", RETURNED_PYTHON),
        pytest.param("typescript", RETURNED_TYPESCRIPT, marks=needs_node),
    ],
)
async def test_only_a_return_converts_errors_and_instances(local, language, code):
    converted = [{"items": ["tea"], "total": 3}, {"n": 1}, {"name": "KeyError", "message": "'k'"}]
    assert json.dumps((await local.run(code, language=language)).value) == json.dumps(converted)
    strict = await local.run(code, language=language, strict=True)
    assert ending(strict) == ("invalid-output", "program")
    printed = await local.run(code.replace("\nreturn [", "\n["), language=language)
    assert (printed.ok, printed.value, "Cart" in printed.stdout) == (True, None, True)


async def test_a_librarys_object_is_not_taken_apart(local):
    for code in (
        "import queue\nreturn queue.Queue()",
        "return object()",
        "class A: pass\nreturn A",
        "class A: n = 1\nreturn A()",
    ):
        assert ending(await local.run(code)) == ("invalid-output", "program")


async def test_a_file_that_does_not_come_back_is_named_once(runtime):
    code = """
import os, tempfile
os.makedirs(os.path.expanduser("~/.cache")); open(os.path.expanduser("~/.cache/a"), "w").write("x")
os.makedirs("/tmp/out"); open("/tmp/out/deep.csv", "w").write("x")
open(os.path.expanduser("~/pip_report.txt"), "w").write("x")
scratch = tempfile.NamedTemporaryFile()
"""
    async with runtime.session() as session:
        (note,) = (await session.run(code)).notes
        assert ": out/deep.csv, pip_report.txt. " in note
        assert (await session.run("open('kept.txt', 'w').write('x')")).notes == []
