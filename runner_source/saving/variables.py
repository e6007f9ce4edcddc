"""Saves a Python session's variables as files in a folder, and restores them.

`index.json` lists the variables, each with the names of its files and what its pickle refers to.
This is a stored format: a later release must still read it.
"""

from __future__ import annotations

import errno
import gc
import io
import json
import linecache
import os
import pickle
import re
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from runner_source.saving import DAMAGED, FROM_LATER_RELEASE
from runner_source.saving.pickling import Reference, SharedState, VariablePickler
from runner_source.saving.reductions import VariableError
from runner_source.worker.stubs import Stubs

_INDEX = "index.json"
_MODULE_ATTRIBUTE = re.compile(
    "__(name|doc|package|loader|spec|file|builtins|warningregistry|annotate|.*annotations)__"
)
_CANNOT_PICKLE = re.compile(r"cannot pickle '([\w.]+)' (object|instances)")
_REASON_CHARS = 300
_THREADS_HELD_SECONDS = 2


class SavedVariables:
    def __init__(self, namespace: dict[str, Any], stubs: Stubs, work: str) -> None:
        self._namespace = namespace
        self._stubs = stubs
        self._work = work
        self._sizes: dict[str, int] = {}
        """The bytes that each variable took when it was last saved."""

    def save(self, folder: str) -> dict[str, str]:
        """Return the variables that were left out, with the reasons."""
        shared = SharedState(self._namespace, self._stubs, self._work, folder)
        picklers: dict[str, VariablePickler] = {}
        skipped = {}
        variables = self._variables_in_order()
        with _without_warnings_or_gc():
            for number, (name, value) in enumerate(variables):
                try:
                    picklers[name] = _pickle(shared, str(number), value)
                except (Exception, SystemExit) as error:
                    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG):
                        raise
                    skipped[name] = _why_unsaved(error, value)
            for pickler in picklers.values():
                pickler.dump_lent()
        self._sizes = {name: pickler.size_bytes for name, pickler in picklers.items()}
        code_files = {path for pickler in picklers.values() for path in pickler.code_files}
        index = {
            "python": _python_version(),
            "variables": {name: pickler.describe() for name, pickler in picklers.items()},
            "submodules": _submodules(value for _, value in variables),
            "sources": {path: text for path in sorted(code_files) if (text := _source_of(path))},
            "search_path": [*filter(None, map(self._relative, sys.path))],
            "folder": self._relative(_current_folder()),
        }
        shared.owners.clear()  # a cycle, which would keep deleted variables in memory
        Path(folder, _INDEX).write_text(json.dumps(index))
        return skipped

    def restore(self, folder: str, only: Sequence[str] | None) -> dict[str, str]:
        """Return the variables that could not be restored, with the reasons."""
        try:
            index = json.loads(Path(folder, _INDEX).read_text())
        except FileNotFoundError:
            raise ValueError(DAMAGED) from None
        self._restore_paths_and_sources(index, changes_folder=only is None)
        loader = _Loader(folder, index, self._namespace, self._stubs, self._work)
        saved = index["variables"]
        wanted = [name for name in (saved if only is None else only) if name in saved]
        failed: dict[str, str] = {}
        with _without_warnings_or_gc():
            # Twice, since loading an object can run code that needs a later variable.
            for name in wanted * 2:
                try:
                    if name not in self._namespace:
                        self._namespace[name] = loader.value_of(name)
                        self._sizes[name] = saved[name]["size"]
                    failed.pop(name, None)
                except (Exception, SystemExit) as error:
                    failed[name] = _why_unrestored(error)
            for module in index["submodules"]:
                with suppress(Exception, SystemExit):
                    if module.partition(".")[0] in sys.modules:
                        import_module(module)
        return failed

    def _variables_in_order(self) -> list[tuple[str, object]]:
        """A shared object is written by the first variable that holds it.

        Definitions go first, so that they need nothing else. Large variables go next, so that
        their bytes stay the same however the small ones change.
        """

        def rank(variable: tuple[str, object]) -> tuple[bool, int]:
            name, value = variable
            is_definition = issubclass(type(value), (ModuleType, type, FunctionType))
            return not is_definition, 0 if is_definition else -self._sizes.get(name, 0)

        variables = [
            (name, value)
            for name, value in list(self._namespace.items())
            if isinstance(name, str) and not _MODULE_ATTRIBUTE.fullmatch(name)
            if self._stubs.name_of(value) != name
        ]
        return sorted(variables, key=rank)

    def _relative(self, path: object) -> str:
        """Return "" for a path that is outside the working folder."""
        if not isinstance(path, str) or not path:
            return ""
        relative = os.path.relpath(os.path.join(_current_folder() or "/", path), self._work)
        return "" if relative.partition("/")[0] in (".", "..") else relative

    def _restore_paths_and_sources(self, index: dict[str, Any], *, changes_folder: bool) -> None:
        added = (os.path.join(self._work, path) for path in index["search_path"])
        sys.path[:0] = [path for path in added if path not in sys.path]
        invalidate_caches()
        with suppress(OSError):
            if changes_folder:
                os.chdir(os.path.join(self._work, index["folder"]))
        for path, text in index["sources"].items():
            linecache.cache.setdefault(path, (len(text), None, text.splitlines(True), path))


class _Loader:
    """Loads each pickle once, along with those that it borrows objects from."""

    def __init__(
        self, folder: str, index: dict[str, Any], namespace: dict[str, Any], stubs: Stubs, work: str
    ) -> None:
        self._folder = folder
        self._python = index["python"]
        self._variables = index["variables"]
        self._by_stem = {saved["stem"]: saved for saved in self._variables.values()}
        self._namespace = namespace
        self._stubs = stubs
        self._work = work
        self._loaded: dict[str, tuple[object, list[object]]] = {}
        self._long: dict[str, object] = {}

    def value_of(self, name: str) -> object:
        return self._load(self._variables[name]["stem"])[0]

    def _load(self, stem: str) -> tuple[object, list[object]]:
        if stem not in self._loaded:
            saved = self._by_stem[stem]
            if saved["has_code"] and self._python != _python_version():
                raise VariableError(
                    f"it holds code for Python {self._python}, and this is {_python_version()}"
                )
            objects = [self._find(reference) for reference in saved["references"]]
            with self._open(stem) as file:
                unpickler = _Unpickler(file, buffers=map(self._read_buffer, saved["buffers"]))
                unpickler.objects = objects
                self._loaded[stem] = (unpickler.load(), unpickler.load() if saved["lends"] else [])
        return self._loaded[stem]

    def _find(self, reference: Reference) -> object:
        kind, *details = reference
        if kind == "lent":
            return self._load(details[0])[1][details[1]]
        if kind == "long":
            if details[0] not in self._long:
                with self._open(details[0]) as file:
                    self._long[details[0]] = pickle.load(file)
            return self._long[details[0]]
        if kind == "binding":
            try:
                return self._stubs.find(details[0])
            except Exception:
                problem = f"it refers to the binding {details[0]}, which was not given again"
                raise VariableError(problem) from None
        if kind == "attribute":
            return getattr(import_module(details[0]), details[1])
        if kind in ("path", "text-path"):
            return (Path if kind == "path" else str)(self._work + details[0])
        if kind == "namespace":
            return self._namespace
        raise VariableError(FROM_LATER_RELEASE)

    def _read_buffer(self, name: str) -> bytearray:
        with self._open(name) as file:
            file.readinto(buffer := bytearray(os.fstat(file.fileno()).st_size))
        return buffer

    def _open(self, name: str) -> Any:
        try:
            return open(f"{self._folder}/{name}", "rb")
        except FileNotFoundError:
            raise VariableError(DAMAGED) from None


class _Unpickler(pickle.Unpickler):
    objects: list[object]

    def persistent_load(self, number: Any) -> object:
        return self.objects[int(number)]


def _pickle(shared: SharedState, stem: str, value: object) -> VariablePickler:
    """If another thread changes it meanwhile, it is pickled again with that thread held off."""

    def attempt(*, holds_back: bool) -> VariablePickler:
        pickler = VariablePickler(shared, stem, holds_back=holds_back)
        try:
            pickler.dump_variable(value)
        except BaseException:
            pickler.remove_files()
            raise
        return pickler

    try:
        return attempt(holds_back=False)
    except RuntimeError as error:
        if "during iteration" not in str(error):
            raise
    interval_seconds = sys.getswitchinterval()
    sys.setswitchinterval(_THREADS_HELD_SECONDS)
    try:
        time.sleep(0.001)  # A thread that is waiting already would keep to the old interval.
        return attempt(holds_back=True)
    finally:
        sys.setswitchinterval(interval_seconds)


@contextmanager
def _without_warnings_or_gc() -> Iterator[None]:
    """Collecting would only take time, since all that is pickled or loaded is alive."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


def _python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def _source_of(path: str) -> str:
    """A program's lines, which no file holds. Tracebacks and `inspect` need them."""
    cached: Any = linecache.cache.get(path, ())
    return "".join(cached[2]) if len(cached) == 4 and cached[1] is None else ""


def _submodules(values: Iterator[object]) -> list[str]:
    """`import xml.dom` sets the variable `xml`, and importing that alone does not bring `dom`."""
    modules = [value for value in values if type(value) is ModuleType]
    prefixes = tuple(f"{module.__name__}." for module in modules if "__path__" in vars(module))
    return [name for name in list(sys.modules) if name.startswith(prefixes) and "._" not in name]


def _why_unsaved(error: BaseException, value: object) -> str:
    what = str(error) if isinstance(error, VariableError) else None
    if isinstance(error, TypeError) and (match := _CANNOT_PICKLE.match(str(error))):
        what = f"a {match[1]} object"
    if what is None:
        return _describe(error)
    is_itself = issubclass(kind := type(value), io.IOBase) or f"{kind.__name__} object" in what
    return f"it {'is' if is_itself else 'holds'} {what}, which cannot be saved"


def _why_unrestored(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the module {error.name}, which is not installed here"
    return str(error) if isinstance(error, VariableError) else _describe(error)


def _describe(error: BaseException) -> str:
    text = type(error).__name__
    with suppress(Exception):
        text = f"{text}: {error}"
    return text[:_REASON_CHARS]
