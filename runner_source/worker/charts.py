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
        """Send what is still open, and a figure that is the result but that pyplot never had."""
        figure_class = getattr(sys.modules.get("matplotlib.figure"), "Figure", ())
        value: Any = last_value
        is_unmanaged = isinstance(value, figure_class) and not hasattr(value, "number")
        self._show_all()
        if is_unmanaged:
            self._show(value)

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
        if pyplot := sys.modules.get(_PYPLOT):
            for number in pyplot.get_fignums():
                self._show(pyplot.figure(number))

    def _show(self, figure: Any) -> None:
        image = io.BytesIO()
        try:
            if figure.axes or len(figure.get_children()) > 1:  # more than its background
                figure.savefig(image, format="png", bbox_inches="tight")
                self._send(image.getvalue())
        finally:
            if pyplot := sys.modules.get(_PYPLOT):
                pyplot.close(figure)
