"""An alarm rings as a timer would that was made anew at each `set`."""

import asyncio
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from remote_runtime.waiter import Alarm

SECONDS = 3


class SteppedLoop(asyncio.SelectorEventLoop):
    now = 0

    def time(self):
        return self.now

    def advance(self):
        self.now += 1
        self.call_soon(self.stop)
        self.run_forever()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["set", "clear", "cancel", "wait", "wait", "wait"]), max_size=30))
def test_it_rings_once_at_its_latest_time(actions):
    loop, rings, expected, due_at = SteppedLoop(), [], [], None
    with mock.patch("asyncio.get_running_loop", return_value=loop):
        alarm = Alarm(SECONDS, lambda: rings.append(loop.now))
    try:
        for action in actions:
            if action == "wait":
                loop.advance()
                expected += [due_at] if due_at == loop.now else []
            else:
                getattr(alarm, action)()
                due_at = loop.now + SECONDS if action == "set" else None
    finally:
        loop.close()
    assert rings == expected
