import io
import json

import PIL.Image
import pytest

from remote_runtime import Limits, Runtime
from tests.support.endings import ending

pytestmark = pytest.mark.shares_runtimes

CHARTS = """
import matplotlib.pyplot as plt
plt.figure(facecolor='red').gca().plot([1, 2]); plt.show()
figure = plt.figure(facecolor='lime'); figure.gca(); figure.show()
plt.figure().gca(); plt.close()
plt.figure(facecolor='blue').gca().bar(['a'], [1])
plt.figure()
'<b>done</b>'
"""


def backgrounds(result):
    return [
        PIL.Image.open(io.BytesIO(png)).convert("RGB").getpixel((0, 0)) for png in result.images
    ]


async def test_figures_that_are_shown_or_left_open_come_back(runtime):
    result = (await runtime.run(CHARTS)).raise_for_error()
    assert backgrounds(result) == [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    assert (result.stderr, result.files) == ("", {})
    assert len(json.loads(result.model_dump_json())["images"]) == 3
    html = result._repr_html_()
    assert (html.count('src="data:image/png;base64,iVBOR'), "<b>" in html) == (3, False)


@pytest.mark.parametrize("provider", ["local", "no-bubblewrap"], indirect=True)
async def test_preloaded_packages_are_there_at_once_with_fresh_seeds(provider):
    code = """
import random, sys, tempfile, os
loaded = 'pandas' in sys.modules
import numpy, pandas
frame = pandas.DataFrame({'k': ['a', 'b'], 'x': [1.0, None]})
frame.plot()
[loaded, tempfile.gettempdir() == os.environ['TMPDIR'], frame, frame.describe().head(1),
 numpy.ones((99, 99)) @ numpy.ones(99) > 0, numpy.random.rand(), random.random()]
"""
    async with Runtime(
        provider, preload=["pandas", "numpy.random", "matplotlib.pyplot"]
    ) as runtime:
        first, second = [(await runtime.run(code)).raise_for_error() for _ in range(2)]
        async with runtime.session() as session:
            bare = "from matplotlib.figure import Figure\nf = Figure()\nf.gca()\nf"
            counts = [
                len((await session.run(step)).images) for step in (code, "1", bare, code + "1/0")
            ]
            again = await session.run("f = frame.plot().figure"), await session.run("f")
            broken = await session.run("frame.plot(title='$\\\\nope$'); frame.plot(); 7")
        capped = await runtime.run(code, limits=Limits(files_bytes=100))
    assert first.value[:4] == [
        True,
        True,
        [{"k": "a", "x": 1.0}, {"k": "b", "x": None}],
        [{"index": "count", "x": 1.0}],
    ]
    assert first.value[-1] != second.value[-1]
    assert first.value[-2] != second.value[-2]
    assert [len(result.images) for result in (*again, broken)] == [1, 1, 1]
    assert (broken.value, "could not be drawn" in broken.stderr) == (7, True)
    assert counts == [1, 0, 1, 1]
    assert (capped.images, list(capped.skipped_files)) == ([], ["<image 1>"])


async def test_a_package_that_cannot_be_preloaded_is_a_set_up_error(monkeypatch):
    monkeypatch.setenv("REMOTE_RUNTIME_PRELOAD", "json, not_installed")
    async with Runtime() as runtime:
        result = await runtime.run("1")
    assert ending(result) == ("worker-exit", "setup")
    assert "preloading not_installed failed" in result.error.message
