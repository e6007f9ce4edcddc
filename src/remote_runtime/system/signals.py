"""The signals that ask a host to stop, and waiting in ways that they can interrupt."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:  # The command imports this before it can take Ctrl-C, so it must load quickly.
    import asyncio
    import queue

_Item = TypeVar("_Item")
_POLL_SECONDS = 0.1


def stopping_signals() -> list[signal.Signals]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    elif signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    return numbers


def call_on_stopping_signals(
    loop: "asyncio.AbstractEventLoop", handler: Callable[[int], None]
) -> None:
    def hand_to_loop(number: int, _frame: object) -> None:
        with suppress(RuntimeError):  # The loop has closed, so the process is ending anyway.
            loop.call_soon_threadsafe(handler, number)

    for number in stopping_signals():
        if sys.platform == "win32":
            signal.signal(number, hand_to_loop)
        else:
            loop.add_signal_handler(number, handler, number)


def take_from(items: "queue.SimpleQueue[_Item]") -> _Item:
    """As `items.get()`, during which Windows would run no signal's handler."""
    if sys.platform == "win32":
        from queue import Empty

        while True:
            with suppress(Empty):
                return items.get(timeout=_POLL_SECONDS)
    return items.get()
