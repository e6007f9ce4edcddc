"""Paths on the host, read as a shell would have read them.

A path that no shell has seen may still hold `~`, `$HOME` or quotes. Taken literally it would be a
relative path, and a folder with that name would be made without complaint.

| given as | what is done |
|---|---|
| a `PathLike` | `~` is expanded. |
| a string | Also, quotes and a line ending are taken off, and a leading `$NAME` is expanded. |
| a variable | Also, `$NAME` is expanded further in, unless the path exists as it is written. |

So an absolute path in an argument is never changed, and a result can be read again.
"""

import os
import re

from pydantic import ValidationInfo

from remote_runtime.variables import QUOTES, unquoted

_NAME = r"([A-Za-z_][A-Za-z0-9_]*)"
# Kubernetes writes $(NAME), and Windows %NAME%. A name such as `price$list` is left alone.
_REFERENCE = rf"\$\{{{_NAME}\}}|\$\({_NAME}\)|(?<![^/\\])(?:\${_NAME}|%{_NAME}%(?![^/\\]))"


def parse_path(value: object, field: ValidationInfo) -> object:
    """Expand the value of a field. `configure` gives as context the fields that variables set."""
    if isinstance(value, os.PathLike):
        return os.path.expanduser(value)
    if not isinstance(value, str):
        return value
    return expand_path(value, is_variable=field.field_name in (field.context or ()))


def expand_path(text: str, *, is_variable: bool) -> str:
    path = unquoted(text.rstrip("\r\n"))
    if os.path.isabs(path) and (not is_variable or os.path.lexists(path)):
        return path
    if text and not path:
        raise ValueError("the path is empty")
    if is_variable and re.search(r"\s#(\s|$)", path):
        raise ValueError("a comment has become part of the path; put it on a line of its own")
    if path.startswith(tuple(QUOTES)) or (is_variable and path.endswith('"')):
        raise ValueError("the path has a stray quote; remove it, or quote the whole path once")
    if path.startswith(("$", "%")) or (is_variable and _has_dollar_or_percent(path)):
        if "${" in re.sub(_REFERENCE, "", path):
            raise ValueError("only $NAME and ${NAME} are expanded; write the path in full")
        path = re.sub(_REFERENCE, _value_of, path)
    if (path := os.path.expanduser(path)).startswith("~"):
        raise ValueError(
            "the ~ names no home folder that is known here; write ~/NAME or the path in full"
        )
    return path


def refers_to_variable(text: str) -> bool:
    return _has_dollar_or_percent(text) and re.search(_REFERENCE, text) is not None


def _has_dollar_or_percent(text: str) -> bool:
    """Few values have one, and the rest are spared the time to compile the pattern."""
    return "$" in text or "%" in text


def _value_of(reference: re.Match[str]) -> str:
    name = next(filter(None, reference.groups()))
    # A shell would put nothing here, and so turn `$DATA/` into the root folder.
    if not (value := unquoted(os.environ.get(name, "").strip())):
        raise ValueError(
            f"the path refers to the variable {name}, which is not set; set it, or write the path "
            "in full"
        )
    return value


def default_state_folder() -> str:
    import platformdirs

    return platformdirs.user_state_dir("remote-runtime", appauthor=False)
