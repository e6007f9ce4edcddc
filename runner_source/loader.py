"""The head of the bundle. The host appends a call to `start` with every other module's source."""

from __future__ import annotations

import marshal
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

_NEEDED_LATER = ("runner_source/supervisor/", "runner_source/worker/")


class _Bundle:
    """Finds and loads modules from memory, so that nothing but the checked bytes can run."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources
        self._compiled: dict[str, CodeType] = {}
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
        code = self._compiled.pop(path) if path in self._compiled else self._compile(path)
        exec(code, vars(module))

    @contextmanager
    def compiling_ahead(self) -> Iterator[None]:
        """Have a child compile what is needed later, on another core, while the block runs."""
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.close(reader)
                paths = (path for path in self.paths.values() if path.startswith(_NEEDED_LATER))
                with open(writer, "wb") as pipe:
                    pipe.write(marshal.dumps({path: self._compile(path) for path in paths}))
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader, "rb") as pipe:
            yield
            with suppress(EOFError):  # it failed, and compiling here will say why
                self._compiled = marshal.loads(pipe.read())
        with suppress(ChildProcessError):  # if SIGCHLD is ignored
            os.waitpid(child, 0)

    def _compile(self, path: str) -> CodeType:
        return compile(self._sources[path], f"<runner>/{path}", "exec", dont_inherit=True)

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
        bundle._compiled.clear()
        for name in bundle.paths:
            sys.modules.pop(name, None)

    with bundle.compiling_ahead():
        main = import_module("runner_source.main").main
    main(sys.argv[-2], hide_bundle, is_resumable="--resumable" in sys.argv)
