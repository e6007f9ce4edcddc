"""Pickles one variable, in such a way that it neither depends on the others nor disturbs them.

One pickle of all the variables would keep their aliases, but any variable that failed would take
the rest with it, and a small change would move every later byte. So each has a pickle of its own,
which *refers* to whatever is better kept outside it:

- an object that an earlier variable holds too, which keeps aliases;
- a long text, or a long list of plain values, which gets a file that no other change can alter;
- the namespace, a binding, or a path in the working folder, all of which are new when restored.
"""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import IO, TYPE_CHECKING, Any

from runner_source.saving.reductions import PROTOCOL, Call, VariableError, reduce_specially
from runner_source.worker.stubs import Stubs

Reference = list[Any]
"""A kind, and then whatever `SavedVariables` needs to find the object again. It is JSON."""

_LIBRARY_NAME = "_remote_runtime_cloudpickle"  # Saved pickles name it, so it can never change.
_LONG_BYTES = 32 * 1024
_LONG_ITEMS = 2000
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_SINGLETONS = {
    "builtins": ["display"],
    "dataclasses": ["MISSING", "KW_ONLY"],
    "matplotlib": ["rcParams"],
    "os": ["environ"],
    "sys": ["modules", "path", "stdin", "stdout", "stderr"],
}


def _load_cloudpickle() -> ModuleType:
    """The host's copy, under a name of its own, since a program may import another version."""
    loader: Any = globals()["__loader__"]
    source = loader.read_folder("libraries/")["cloudpickle.py.txt"]
    library = sys.modules[_LIBRARY_NAME] = ModuleType(_LIBRARY_NAME)
    vars(library)["__builtins__"] = vars(sys.modules["builtins"])
    exec(compile(source, "<runner>/cloudpickle.py", "exec", dont_inherit=True), vars(library))
    return library


if TYPE_CHECKING:
    _CloudPickler: Any
else:
    _CloudPickler = _load_cloudpickle().Pickler


class SharedState:
    """What the picklers of one save have in common."""

    def __init__(self, namespace: dict[str, Any], stubs: Stubs, work: str, folder: str) -> None:
        self.namespace = namespace
        self.stubs = stubs
        self.work = work
        self.folder = folder
        self.owners: dict[int, VariablePickler] = {}
        """By id, the first pickler to have written each object whose identity matters."""
        self.references: dict[int, Reference] = {id(namespace): ["namespace"]}
        """By id, the objects that every pickle refers to in the same way."""
        self.cells: dict[int, tuple[object, object]] = {}
        """By id, a closure's cell, and the empty one that is filled when it is restored."""
        for module, names in _SINGLETONS.items():
            for name in names:
                if (singleton := getattr(sys.modules.get(module), name, None)) is not None:
                    self.references[id(singleton)] = ["attribute", module, name]


class VariablePickler(_CloudPickler):  # type: ignore[misc]
    """Writes the file `stem`, and files for long values, whose names begin with it.

    With `holds_back`, the pickle is kept in memory until it is complete.
    """

    def __init__(self, shared: SharedState, stem: str, *, holds_back: bool = False) -> None:
        self._file = _Appender(f"{shared.folder}/{stem}", holds_back)
        self._long_files = long_files = _LongFiles(shared.folder, stem)
        super().__init__(self._file, PROTOCOL, buffer_callback=long_files.keep_buffer)
        self.code_files: set[str] = set()
        """Where the functions in it were defined."""
        self._stem = stem
        self._references: list[Reference] = []
        self._lent: list[object] = []
        """Those of its objects that later variables refer to."""
        self.globals_ref[id(shared.namespace)] = shared.namespace
        self._shared = shared
        self._owned: dict[int, object] = {}
        """By id, the objects that are written here, and that later variables may refer to."""
        self._numbers: dict[int, tuple[int, object]] = {}
        """By id, an object's position in `_references`. Holding it keeps its id from reuse."""
        self._own_references: dict[int, Reference] = {}
        self._lent_numbers: dict[int, int] = {}
        dtype = getattr(sys.modules.get("numpy"), "dtype", type)
        self._without_identity = (type, ModuleType, BuiltinFunctionType, FunctionType, dtype)

    def dump_variable(self, value: object) -> None:
        """Later variables can refer to its objects only if this succeeds."""
        self.dump(value)
        self._file.release()
        if type(value) not in _PLAIN and self._is_written_here(value):
            self._owned[id(value)] = value
        self._shared.owners.update(dict.fromkeys(self._owned, self))
        self._shared.references.update(self._own_references)

    def dump_lent(self) -> None:
        """A second pickle follows the first. It shares its memo, so it only points into it."""
        if self._lent:
            self.dump(self._lent)

    def remove_files(self) -> None:
        for path in (self._file.path, *self._long_files.paths):
            with suppress(FileNotFoundError):
                os.unlink(path)

    @property
    def size_bytes(self) -> int:
        return self._file.size_bytes + self._long_files.size_bytes

    def describe(self) -> dict[str, object]:
        """Its entry in the index."""
        return {
            "stem": self._stem,
            "size": self.size_bytes,
            "references": self._references,
            "buffers": self._long_files.buffers,
            "lends": bool(self._lent),
            "has_code": bool(self.code_files),
        }

    def lend(self, thing: object) -> Reference:
        """Return a reference by which a later variable can share an object of this one's."""
        if id(thing) not in self._lent_numbers:
            self._lent_numbers[id(thing)] = len(self._lent)
            self._lent.append(thing)
        return ["lent", self._stem, self._lent_numbers[id(thing)]]

    def persistent_id(self, thing: Any) -> int | None:
        kind = type(thing)
        if kind is str:  # This is called for every object, so the usual ones leave at once.
            if len(thing) < _LONG_BYTES and not thing.startswith(self._shared.work):
                return None
        elif kind in _PLAIN and (kind is not bytes or len(thing) < _LONG_BYTES):
            return None
        if (key := id(thing)) in self._owned:
            return None
        if key not in self._numbers:
            if (reference := self._reference_to(thing)) is None:
                return None
            self._numbers[key] = (len(self._references), thing)
            self._references.append(reference)
        return self._numbers[key][0]

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is CodeType:  # cloudpickle leaves out its file's name, which tracebacks need
            self.code_files.add(thing.co_filename)
            make, arguments = self.dispatch_table[CodeType](thing)
            name_file = methodcaller("replace", co_filename=thing.co_filename)
            return name_file, (Call(make, *arguments),)
        if (special := reduce_specially(thing)) is not None:
            return special
        reduced = super().reducer_override(thing)
        if kind is FunctionType and reduced is not NotImplemented:
            if thing.__globals__ is self._shared.namespace:
                # Its globals are saved for their own sake, and one that fails must not fail it.
                reduced[2][1]["__globals__"] = {}
            elif thing.__code__.co_filename.startswith("<runner>/runner_source"):
                raise VariableError("a part of the runner")
            *arguments, cells = reduced[1]
            if cells is not None:
                # cloudpickle gives each function new cells, which would split a `nonlocal` in two.
                pairs = zip(thing.__closure__, cells)
                cells = tuple(self._shared.cells.setdefault(id(it[0]), it)[1] for it in pairs)
                return (reduced[0], (*arguments, cells), *reduced[2:])
        return reduced

    def _reference_to(self, thing: Any) -> Reference | None:
        shared, kind = self._shared, type(thing)
        if (reference := shared.references.get(id(thing))) is not None:
            return reference
        if (owner := shared.owners.get(id(thing))) is not None:
            return owner.lend(thing)
        if kind is str and f"{thing[: len(shared.work) + 1]}/".startswith(f"{shared.work}/"):
            return ["text-path", thing[len(shared.work) :]]
        if kind in (str, bytes, list) and _is_long_and_plain(thing, shared.work):
            name = self._long_files.write(lambda file: pickle.dump(thing, file, PROTOCOL))
            self._own_references[id(thing)] = ["long", name]
            return ["long", name]
        if kind not in (dict, list, set, tuple) and (reference := self._special_reference(thing)):
            return reference
        if kind not in (str, tuple) and self._is_written_here(thing):
            self._owned[id(thing)] = thing
        return None

    def _special_reference(self, thing: Any) -> Reference | None:
        kind, work = type(thing), self._shared.work
        if kind is FunctionType or issubclass(kind, type) or type(kind) is not type:
            if (name := self._shared.stubs.name_of(thing)) is not None:
                return ["binding", name]
        elif kind is MethodType:
            # Such as `random.randint`, whose generator must stay the one that `random.seed` seeds.
            module, name = type(thing.__self__).__module__, getattr(thing, "__name__", "")
            if module != "__main__" and getattr(sys.modules.get(module), name, None) is thing:
                return ["attribute", module, name]
        elif issubclass(kind, PurePath) and f"{thing}/".startswith(f"{work}/"):
            return ["path", str(thing)[len(work) :]]
        return None

    def _is_written_here(self, thing: object) -> bool:
        """What is imported by name, or is the same by its value, ties no variable to another."""
        if issubclass(type(thing), self._without_identity):
            return getattr(thing, "__module__", None) == "__main__"
        return type(thing) is not pickle.PickleBuffer and id(thing) not in self._numbers


class _Appender:
    """Holds no descriptor between writes, since there is one for each variable.

    Writing lets other threads run, so it can hold back all that it is given until `release`.
    """

    def __init__(self, path: str, holds_back: bool) -> None:
        self._held = io.BytesIO() if holds_back else None
        self.path = path
        self.size_bytes = 0

    def write(self, data: bytes) -> None:
        if self._held is not None:
            self._held.write(data)
            return
        with open(self.path, "ab") as file:
            self.size_bytes += file.write(data)

    def release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            self.write(held.getvalue())


class _LongFiles:
    def __init__(self, folder: str, stem: str) -> None:
        self.paths: list[str] = []
        self.buffers: list[str] = []
        """The names of those that hold arrays' memory, in the order that the pickle needs them."""
        self.size_bytes = 0
        self._prefix = f"{folder}/{stem}"

    def keep_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        """Return whether it is to be inside the pickle."""
        if (view := buffer.raw()).nbytes < _LONG_BYTES:
            return True
        self.buffers.append(self.write(lambda file: file.write(view)))
        return False

    def write(self, fill: Callable[[IO[bytes]], object]) -> str:
        """Return the new file's name."""
        self.paths.append(path := f"{self._prefix}.{len(self.paths)}")
        with open(path, "wb") as file:
            fill(file)
            self.size_bytes += file.tell()
        return os.path.basename(path)


def _is_long_and_plain(thing: str | bytes | list[Any], work: str) -> bool:
    if not isinstance(thing, list):
        return len(thing) >= _LONG_BYTES
    if len(thing) < _LONG_ITEMS or not _PLAIN.issuperset(kinds := set(map(type, thing))):
        return False
    return str not in kinds or not any(type(it) is str and it.startswith(work) for it in thing)
