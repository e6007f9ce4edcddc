"""Adapts a library if and when the program imports it, so that nothing is imported in advance."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class ImportHooks:
    def __init__(self) -> None:
        self._adapters: dict[str, Callable[[Any], None]] = {}
        finder: Any = self
        sys.meta_path.insert(0, finder)

    def add(self, name: str, adapt: Callable[[Any], None]) -> None:
        """Call `adapt` with the module once it has been imported, which it may be already."""
        self._adapters[name] = adapt
        if name in sys.modules:
            self._adapt(name, sys.modules[name])

    def find_spec(self, name: str, path: Any, _: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._adapters else None
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_adapt(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # an archive has one loader for all of its modules
                    self._adapt(name, module)

            loader.exec_module = load_and_adapt
        return spec

    def _adapt(self, name: str, module: ModuleType) -> None:
        with suppress(AttributeError):  # It only shares the library's name, and must still import.
            self._adapters[name](module)
