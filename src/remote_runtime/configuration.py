"""Settings from arguments and `REMOTE_RUNTIME_*` variables, with errors that name their source."""

import logging
import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TypeVar

from pydantic import BaseModel, ValidationError

_PREFIX = "REMOTE_RUNTIME_"

Model = TypeVar("Model", bound=BaseModel)


class ConfigurationError(ValueError):
    """A setting has a value that cannot be used."""


def configure(model: type[Model], arguments: Mapping[str, object], *, group: str = "") -> Model:
    """Build `model`. A field comes from its argument, else its variable, else its default.

    The variable of a field is `REMOTE_RUNTIME_<GROUP>_<FIELD>`. `None` and empty mean unset.
    """
    prefix = f"{_PREFIX}{group.upper()}_" if group else _PREFIX
    # Sorted backwards, so that the upper-case spelling wins when there are two.
    variables = {
        name.upper(): text.strip()
        for name, text in sorted(os.environ.items(), reverse=True)
        if text.strip()
    }
    values = {name: value for name, value in arguments.items() if value is not None}
    sources: dict[str, str] = {}
    for field in model.model_fields.keys() - values.keys():
        variable = prefix + field.upper()
        if variable in variables:
            values[field], sources[field] = variables[variable], variable
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [
            # The value is left out: it may be a secret.
            f"{sources.get(field, field)}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
            for field in map(str, problem["loc"][:1] or [model.__name__])
        ]
    raise ConfigurationError("; ".join(problems))


def warn_of_misspellings(fields: Iterable[str]) -> None:
    """A misspelled limit would limit nothing. Other unknown variables may be a plug-in's."""
    known = [field.upper() for field in fields]
    endings = tuple(f"_{field}" for field in known)
    for name in map(str.upper, os.environ):
        if name.startswith(_PREFIX) and not name.endswith(endings):
            for meant in get_close_matches(name.removeprefix(_PREFIX), known, 1, cutoff=0.85):
                logger = logging.getLogger("remote_runtime")
                logger.warning("%s is not a setting. Did you mean %s%s?", name, _PREFIX, meant)
