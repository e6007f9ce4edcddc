import subprocess
import sys
from pathlib import Path

import matplotlib.image

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_session_example_saves_a_chart(tmp_path):
    finished = subprocess.run(
        [sys.executable, EXAMPLES / "orders/chart.py"], cwd=tmp_path, capture_output=True, text=True
    )

    assert (finished.returncode, finished.stderr) == (0, "")
    # The same figures as orders/program.py reaches without pandas.
    assert finished.stdout.splitlines() == [
        "Loaded 400 orders",
        "Revenue: 27,879.49 EUR, led by Burr grinder",
        "Saved revenue.png",
    ]
    pixels = matplotlib.image.imread(tmp_path / "revenue.png")
    in_a_bar = pixels[..., 2] - pixels[..., 0] > 0.4
    column = in_a_bar[:, in_a_bar.sum(axis=0).argmax()]
    assert (column[1:] & ~column[:-1]).sum() == 6, "one blue bar for each product"
