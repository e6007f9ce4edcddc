"""Signals such as Ctrl-C. This imports little, so that it can act before the library loads."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from remote_runtime.system.signals import stopping_signals


class _Interrupted(BaseException):
    pass


def status_after_signal(number: int) -> int:
    return 128 + number


def exit_on_signals() -> None:
    """For the command's start and end, when there is nothing to clean up."""
    for number in stopping_signals():
        signal.signal(number, lambda got, _: os._exit(status_after_signal(got)))


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Raise an exception at a signal, so that cleanup runs, and then exit with its status."""
    status: int | None = None

    def interrupt(number: int) -> None:
        nonlocal status
        status = status or status_after_signal(number)
        raise _Interrupted

    def on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        # Python would print an exception that was raised in a finalizer, and then carry on.
        if status is not None and isinstance(unraisable.exc_value, _Interrupted):
            os._exit(status)
        earlier_hook(unraisable)

    earlier_hook, sys.unraisablehook = sys.unraisablehook, on_unraisable
    try:
        with handling_signals(interrupt):
            yield
    except BaseException:
        # Its class says nothing: an import that is interrupted may raise another in its place.
        if status is None:
            raise
    finally:
        sys.unraisablehook = earlier_hook
    if status is not None:
        sys.exit(status)


@contextmanager
def handling_signals(handler: Callable[[int], None]) -> Iterator[None]:
    earlier = {
        number: signal.signal(number, lambda got, _: handler(got)) for number in stopping_signals()
    }
    try:
        yield
    finally:
        for number, restored in earlier.items():
            signal.signal(number, restored)
