"""TypeScript has no keyword arguments. Its programs pass one object instead."""

import inspect
from typing import Any

from remote_runtime.bindings import Function

_NEVER_A_MAP = {"str", "int", "float", "bool", "bytes", "list", "tuple", "set", "None", "Literal"}


def means_keywords(function: Function, args: list[Any]) -> bool:
    """Whether `args` is one object that `function` could not take as its first argument."""
    if len(args) != 1 or not isinstance(args[0], dict):
        return False
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return False
    try:
        (name,) = signature.bind(args[0]).arguments
    except TypeError:
        return True
    annotation = signature.parameters[name].annotation
    # Read as text, since that is all there is of a postponed annotation.
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    text = text.removeprefix("Optional[").rstrip("]")
    return all(part.partition("[")[0].strip() in _NEVER_A_MAP for part in text.split("|"))
