"""The head of the bundle, which imports the runner from the rest of it.

After a NUL comes a JSON object with every other module's source. After another may come bytecode.
"""

from __future__ import annotations

import _imp
import builtins
import gc
import json
import marshal
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType, ModuleType
from typing import Any

_NEEDED_LATER = ("runner_source/supervisor/", "runner_source/worker/")


class _Bundle:
    """Finds and loads modules from memory, so that nothing but the checked bytes can run."""

    def __init__(self, sources: bytes, bytecode: bytes = b"") -> None:
        self._sources: dict[str, str] = json.loads(sources)
        self._compiled: dict[bytes, bytes] = {}
        """Marshalled code, by the hash of its source."""
        if bytecode.startswith(MAGIC_NUMBER):
            self._compiled = marshal.loads(bytecode[len(MAGIC_NUMBER) :])
        self._hidden: dict[str, ModuleType] = {}
        # The runner's own, which no program can change, and through which it imports once hidden.
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._paths = {
            path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
            for path in self._sources
            if path.endswith(".py")
        }

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._paths:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=self._paths[name].endswith("/__init__.py"))

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = self._paths[module.__name__]
        compiled = self._compiled.pop(self._hash(path), None)
        code = marshal.loads(compiled) if compiled else self._compile(path)
        # The host's code names the host's files, and tracebacks know the runner's frames by name.
        vars(_imp)["_fix_co_filename"](code, f"<runner>/{path}")
        vars(module)["__builtins__"] = self._builtins
        exec(code, vars(module))

    def hide(self) -> None:
        """A program that imports this library should get the real one, if it is installed."""
        finder: Any = self
        sys.meta_path.remove(finder)
        self._compiled.clear()
        self._hidden = {name: sys.modules.pop(name) for name in self._paths if name in sys.modules}

    def _import(
        self, name: str, outer: Any = None, inner: Any = None, names: Any = (), level: int = 0
    ) -> ModuleType:
        """Serve `from a.module import names`, so that what few programs need can load late."""
        if not self._hidden or name not in self._paths:
            return __import__(name, outer, inner, names, level)
        module = self._load_hidden(name)
        for part in names:
            if f"{name}.{part}" in self._paths:
                setattr(module, part, self._load_hidden(f"{name}.{part}"))
        return module

    def _load_hidden(self, name: str) -> ModuleType:
        if name not in self._hidden:
            module = ModuleType(name)
            vars(module)["__loader__"] = self
            self.exec_module(module)
            self._hidden[name] = module  # only now, since an interrupt could have cut it short
        return self._hidden[name]

    @contextmanager
    def compiling_ahead(self) -> Iterator[None]:
        """Have a child compile what is needed later, on another core, while the block runs."""
        if self._compiled:
            yield
            return
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.close(reader)
                paths = (path for path in self._paths.values() if path.startswith(_NEEDED_LATER))
                compiled = {self._hash(path): marshal.dumps(self._compile(path)) for path in paths}
                with open(writer, "wb") as pipe:
                    pipe.write(marshal.dumps(compiled))
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader, "rb") as pipe:
            yield
            with suppress(EOFError):  # it failed, and compiling here will say why
                self._compiled = marshal.loads(pipe.read())
        os.waitpid(child, 0)

    def _compile(self, path: str) -> CodeType:
        return compile(self._sources[path], f"<runner>/{path}", "exec", dont_inherit=True)

    def _hash(self, path: str) -> bytes:
        return source_hash(self._sources[path].encode())

    def get_source(self, name: str) -> str:
        return self._sources[self._paths[name]]

    def read_folder(self, folder: str) -> dict[str, str]:
        return {
            path.removeprefix(folder): source
            for path, source in self._sources.items()
            if path.startswith(folder)
        }


def start(parts: list[bytes]) -> None:
    gc.disable()  # Importing makes little garbage. Each process turns it on once it has its own.
    bundle: Any = _Bundle(*parts)
    parts.clear()
    sys.meta_path.insert(0, bundle)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, children's statuses are lost
    folder = os.path.dirname(os.path.realpath(sys.argv[-2]))
    import_module("runner_source.redirect.library").restart_with_it_if_needed(folder)
    with bundle.compiling_ahead():
        main = import_module("runner_source.main").main
    main(folder, bundle.hide, is_resumable="--resumable" in sys.argv)
