"""Turns matplotlib figures into PNG images, when they are shown or left open.

Nothing is imported for it: pyplot is patched if and when the program imports it.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_PYPLOT = "matplotlib.pyplot"


class Charts:
    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        if _PYPLOT in sys.modules:
            self._patch(sys.modules[_PYPLOT])
        else:
            finder: Any = self
            sys.meta_path.insert(0, finder)

    def finish(self, last_value: object) -> None:
        """Send what is still open, and any other figure that is the result."""
        figure_class = getattr(sys.modules.get("matplotlib.figure"), "Figure", ())
        figures = self._open_figures()
        if isinstance(last_value, figure_class) and last_value not in figures:
            figures.append(last_value)
        for figure in figures:
            try:
                self._show(figure)
            except Exception as error:  # the program has finished, and its result stands
                print(f"A figure could not be drawn: {error}", file=sys.stderr)

    def find_spec(self, name: str, path: Any, _: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _PYPLOT else None
        if spec is not None:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                load(module)
                self._patch(module)

            loader.exec_module = load_and_patch
        return spec

    def _patch(self, pyplot: Any) -> None:
        # Plain functions, since pyplot sets attributes on its `show`.
        pyplot.show = lambda *args, **kwargs: self._show_all()
        pyplot.Figure.show = lambda figure, *args, **kwargs: self._show(figure)

    def _show_all(self) -> None:
        for figure in self._open_figures():
            self._show(figure)

    def _open_figures(self) -> list[Any]:
        pyplot: Any = sys.modules.get(_PYPLOT)
        numbers = pyplot.get_fignums() if hasattr(pyplot, "get_fignums") else []
        return [pyplot.figure(number) for number in numbers]

    def _show(self, figure: Any) -> None:
        image = io.BytesIO()
        try:
            if figure.axes or len(figure.get_children()) > 1:  # more than its background
                figure.savefig(image, format="png", bbox_inches="tight")
                self._send(image.getvalue())
        finally:
            if pyplot := sys.modules.get(_PYPLOT):
                pyplot.close(figure)
