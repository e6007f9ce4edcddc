"""How a session's run is stopped without losing its state: one `KeyboardInterrupt`.

It is raised only in the program's own code, and never while a message is half written or read.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds slow conversions to enums.
from _thread import get_ident
from collections.abc import Callable, Iterator, Sequence
from types import FrameType


class _State:
    main_thread = 0
    signals: Sequence[int] = [number for number in range(1, 32) if number != _signal.SIGINT]
    """Those that may arrive during a run. We send SIGINT only to a session."""
    other_handler: object = None
    is_allowed = False
    is_pending = False
    has_fired = False


def arm() -> None:
    """Call before each run, since a program may have replaced the handler."""
    _State.main_thread = get_ident()
    _State.is_allowed = _State.is_pending = _State.has_fired = False
    _State.signals = range(1, 32)
    _signal.signal(_signal.SIGINT, _on_signal)


def program_has_handlers() -> bool:
    """Whether a signal could run the program's code, at a moment that `Allowed` cannot choose."""
    handlers = filter(callable, map(_signal.getsignal, _State.signals))
    return any(each is not _on_signal and each is not _State.other_handler for each in handlers)


def handle(number: int, handler: Callable[..., None]) -> None:
    """Set a handler that never raises, and so need not be avoided as a program's must be."""
    _State.other_handler = handler
    _signal.signal(number, handler)


class Allowed:
    """A stretch of code that may, or may not, be interrupted."""

    def __init__(self, is_allowed: bool) -> None:
        self._is_allowed = is_allowed
        self._is_main = get_ident() == _State.main_thread  # Handlers run on no other thread.
        self._was_allowed = _State.is_allowed

    def __enter__(self) -> bool:
        """Return whether interrupts were allowed before."""
        self._switch(self._is_allowed)
        return self._was_allowed

    def __exit__(self, *_: object) -> None:
        self._switch(self._was_allowed)

    def _switch(self, is_allowed: bool) -> None:
        if self._is_main:
            _State.is_allowed = is_allowed
            if _State.is_pending:
                _fire_if_due()


def has_fired() -> bool:
    return _State.has_fired


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _on_signal(_: int, frame: FrameType | None) -> None:
    # A package that is cut off amid its import stays broken. The signal will come again.
    if not any(f.f_code.co_filename.startswith("<frozen importlib") for f in frames_from(frame)):
        _State.is_pending = True
        _fire_if_due()


def _fire_if_due() -> None:
    if _State.is_pending and _State.is_allowed and not _State.has_fired:
        _State.has_fired = True
        raise KeyboardInterrupt
