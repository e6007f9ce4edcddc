"""Says what to install when a framework is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{error}. This integration needs an extra: pip install 'remote-runtime[{extra}]'",
            name=error.name,
        ) from error
