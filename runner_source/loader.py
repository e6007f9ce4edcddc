"""The head of the bundle. The host appends a call to `start` with every other module's source."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Bundle:
    """Finds and loads modules from memory, so that nothing but the checked bytes can run."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources
        self.paths = {
            path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
            for path in sources
            if path.endswith(".py")
        }

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self.paths:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=self.paths[name].endswith("/__init__.py"))

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = self.paths[module.__name__]
        code = compile(self._sources[path], f"<runner>/{path}", "exec", dont_inherit=True)
        exec(code, vars(module))

    def get_source(self, name: str) -> str:
        return self._sources[self.paths[name]]

    def read_folder(self, folder: str) -> dict[str, str]:
        return {
            path.removeprefix(folder): source
            for path, source in self._sources.items()
            if path.startswith(folder)
        }


def start(sources: dict[str, str]) -> None:
    bundle: Any = _Bundle(sources)
    sys.meta_path.insert(0, bundle)

    def hide_bundle() -> None:
        """A program that imports this library should get the real one, if it is installed."""
        sys.meta_path.remove(bundle)
        for name in bundle.paths:
            sys.modules.pop(name, None)

    main = import_module("runner_source.main").main
    main(sys.argv[-2], hide_bundle, is_resumable="--resumable" in sys.argv)
