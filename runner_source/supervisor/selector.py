"""The selector of the supervisor's event loop, which also serves the busiest descriptors itself.

Nearly all that the supervisor does is to pass bytes between the host and a worker. Through the
loop's own `add_reader` and `call_soon`, that would take two turns of the loop each time, and those
would cost more than the work. Here one turn reads, lets the tasks that it woke go on, and writes.
"""

from __future__ import annotations

import selectors
from collections.abc import Callable
from functools import cache

from runner_source import machine
from runner_source.supervisor.polling import Polling

READ, WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE


class Selector(selectors.DefaultSelector):
    """A descriptor may be watched either here or through the event loop, but not both."""

    def __init__(self) -> None:
        super().__init__()
        self.before_waiting: Callable[[], bool] = bool
        """Returns whether it has given the event loop more to do."""
        self.polling = Polling(machine.processors())
        self._callbacks: dict[int, dict[int, Callable[[], object]]] = {}

    def watch(self, descriptor: int, event: int, on_ready: Callable[[], object]) -> None:
        if (callbacks := self._callbacks.get(descriptor)) is None:
            self.register(descriptor, event)
            self._callbacks[descriptor] = {event: on_ready}
        elif event not in callbacks:
            self.modify(descriptor, READ | WRITE)
            callbacks[event] = on_ready

    def ignore(self, descriptor: int, events: int = READ | WRITE) -> None:
        if callbacks := self._callbacks.pop(descriptor, None):
            self.unregister(descriptor)
            for event, on_ready in callbacks.items():
                if not event & events:
                    self.watch(descriptor, event, on_ready)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        for_the_loop = []
        timeout = 0 if self.before_waiting() else timeout
        for key, events in self.polling.wait(super().select, timeout):
            if key.data is not None:
                for_the_loop.append((key, events))
                continue
            for event in (events & READ, events & WRITE):
                # It is looked up each time, because an earlier callback may have removed it.
                if event and (on_ready := self._callbacks.get(key.fd, {}).get(event)):
                    on_ready()
        return for_the_loop


selector = cache(Selector)
