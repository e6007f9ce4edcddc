"""Objects that pickle, or cloudpickle, would fail on or would bring back wrong in silence."""

from __future__ import annotations

import functools
import io
import sys
import typing
from collections.abc import Callable
from typing import Any

PROTOCOL = 5

_CACHED_FUNCTION = type(functools.lru_cache(len))


class VariableError(Exception):
    """A variable cannot be saved or restored. The message is a reason that is fit to be shown."""


class Call:
    """Is pickled as a call, so that a pickle needs no function of ours to be loaded."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._reduced = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced

    def __call__(self) -> None:
        """Pickle insists that whatever will be called looks callable."""


def reduce_specially(thing: Any) -> Any:
    """Return what `__reduce__` should have, or `None` if that will do as it is."""
    kind = type(thing)
    if kind is _CACHED_FUNCTION and thing.__module__ == "__main__":
        settings = thing.cache_parameters()
        decorator = Call(functools.lru_cache, settings["maxsize"], settings["typed"])
        return decorator, (thing.__wrapped__,)
    if kind is functools.cached_property:  # which holds a lock
        return kind, (thing.func,), {"attrname": thing.attrname}
    if kind is typing.NewType and thing.__module__ == "__main__":  # which goes by its name
        return kind, (thing.__name__, thing.__supertype__), {"__module__": "__main__"}
    if issubclass(kind, io.IOBase) and not issubclass(kind, (io.StringIO, io.BytesIO)):
        # cloudpickle would turn it into a string, and others would open it afresh.
        raise VariableError(f"a{' closed' if thing.closed else 'n open'} file")
    if kind is memoryview or issubclass(kind, _class_in("numpy", "memmap")):
        raise VariableError(f"a {kind.__name__} object")  # A copy would no longer write through.
    if issubclass(kind, BaseException) and kind.__module__ == "__main__":
        return _reduce_exception(thing)
    if issubclass(kind, _class_in("pandas.core.generic", "NDFrame")):
        return _reduce_frame(thing)
    return None


def _class_in(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


def _reduce_exception(error: BaseException) -> Any:
    """Pickle would call the class with `error.args`, which its own `__init__` may not take."""
    kind: Any = type(error)
    if kind.__reduce__ is not BaseException.__reduce__:
        return None
    return Exception.__new__, (kind, *error.args), vars(error)


def _reduce_frame(frame: Any) -> Any:
    """Frames share columns until one is written to, and a pickle keeps only the sharing."""
    make, arguments, state, *rest = frame.__reduce_ex__(PROTOCOL)
    if not (isinstance(state, dict) and "_mgr" in state):
        return None
    array = _class_in("numpy", "ndarray")
    apart = state["_mgr"].apply(
        lambda column: column.view() if type(column) is array else column.copy()
    )
    return (make, arguments, {**state, "_mgr": apart}, *rest)
