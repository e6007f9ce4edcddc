"""Draws the comparison: a row for each kind of work, and a dot for each rival's median."""

from collections.abc import Mapping

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks import release
from benchmarks.peers import ENGINES, Ours
from benchmarks.timing import Times
from benchmarks.work import SKETCH_WITH_CHECKS

_BASELINE = "plain Python or Node"
_STYLES = zip(
    ["#d1342b", "#e89b96", "#2a6fbb", "#2e8b57", "#8a5fb0", "#c98a00", "#555555"],
    "o.sD^vx",
    strict=True,
)
_STYLE_OF = dict(zip([*(engine.name for engine in ENGINES), _BASELINE], _STYLES, strict=True))


def draw(results: Mapping[str, Mapping[str, Times]], path: str) -> None:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    points: dict[str, list[tuple[float, int]]] = {name: [] for name in _STYLE_OF}
    for row, rivals in enumerate(results.values()):
        for name, times in rivals.items():
            if name not in (release.NAME, "an empty session", SKETCH_WITH_CHECKS):
                points[name if name in points else _BASELINE].append((times.median, row))
    for name, (colour, marker) in _STYLE_OF.items():
        if points[name]:
            x, y = zip(*points[name], strict=True)
            size, layer = (90, 2) if name == Ours.name else (30, 3)
            axes.scatter(x, y, size, colour, marker=marker, label=name, zorder=layer)
    axes.set_yticks(range(len(results)), list(results))
    axes.set(xscale="log", xlabel="median, in milliseconds (further left is faster)")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.invert_yaxis()
    axes.grid(color="#e6e6e6")
    figure.legend(loc="outside upper center", ncols=4, frameon=False, columnspacing=0.8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)
