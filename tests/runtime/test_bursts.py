"""The supervisor polls through a burst from the host, and sleeps at any other time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner_source import machine as this_machine
from runner_source.supervisor import polling

MILLISECOND = 0.001
POLL_SECONDS = 0.0001


class Machine:
    """A clock that moves only in a wait, in which nothing ever happens."""

    def __init__(self, patch, processors=2):
        self.now, self.held_up_seconds, self.polled_seconds = 1000.0, 0, 0
        patch.setattr(polling, "monotonic", lambda: self.now)
        patch.setattr(polling.os, "sched_yield", self._give_way)
        self.polling = polling.Polling(processors)

    def hear_host(self, *gaps_seconds):
        """Return how long the wait of a second that follows spends in polling."""
        for gap_seconds in gaps_seconds:
            self.now += gap_seconds
            self.polling.note_host_heard()
        self.polled_seconds = 0
        self.polling.wait(self.select, 1)
        return self.polled_seconds

    def select(self, seconds):
        assert seconds >= 0
        self.now += seconds
        return []

    def _give_way(self):
        self.now += POLL_SECONDS + self.held_up_seconds
        self.polled_seconds += POLL_SECONDS


@pytest.mark.parametrize(
    ("processors", "gaps_ms", "polled_ms"),
    [(2, [0], 0), (2, [0, 6, 6], 0), (2, [0, 4], 2), (2, [0, 1, 1, 6], 0), (1.5, [0, 1, 1], 0)],
)
def test_it_polls_only_in_a_burst(monkeypatch, processors, gaps_ms, polled_ms):
    seconds = Machine(monkeypatch, processors).hear_host(*(gap * MILLISECOND for gap in gaps_ms))
    assert seconds == pytest.approx(
        polled_ms * MILLISECOND, abs=1.5 * POLL_SECONDS * bool(polled_ms)
    )


def test_a_busy_machine_is_left_alone_for_a_while(monkeypatch):
    machine = Machine(monkeypatch)
    machine.held_up_seconds = 5 * MILLISECOND
    machine.polling.note_host_heard()
    machine.polling.note_host_heard()
    machine.polling.wait(machine.select, MILLISECOND)
    machine.held_up_seconds = 0
    assert machine.hear_host(0, MILLISECOND) == 0
    assert machine.hear_host(0, MILLISECOND) > 0  # a second later


def test_what_comes_during_a_poll_is_returned_at_once(monkeypatch):
    machine, answers = Machine(monkeypatch), iter([[], [], ["ready"]])
    machine.polling.note_host_heard()
    machine.polling.note_host_heard()
    assert machine.polling.wait(lambda _: next(answers), None) == ["ready"]
    assert machine.polled_seconds == 2 * POLL_SECONDS


@pytest.mark.parametrize(
    ("files", "processors"),
    [
        ({}, 8),
        ({"pod/cpu.max": "max 100000\n"}, 8),
        ({"pod/cpu.max": "1600000 100000\n"}, 8),
        ({"pod/cpu.max": "max 100000\n", "cpu.max": "50000 100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/pod/cpu.cfs_quota_us": "150000\n", "cpu/pod/cpu.cfs_period_us": "100000\n"}, 1.5),
    ],
)
def test_a_quota_counts_as_fewer_processors(monkeypatch, files, processors):
    texts = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    texts["/proc/self/cgroup"] = "3:cpu,cpuacct:/pod\n0::/pod\n"
    monkeypatch.setattr(this_machine, "read", lambda path: texts.get(path, "").encode())
    monkeypatch.setattr(this_machine.os, "sched_getaffinity", lambda _: range(8))
    assert this_machine.processors() == processors


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.floats(0, 0.004)), max_size=20))
def test_a_wait_is_as_long_as_was_asked(waits):
    with pytest.MonkeyPatch.context() as patch:
        machine = Machine(patch)
        for is_heard, seconds in waits:
            if is_heard:
                machine.polling.note_host_heard()
            began = machine.now
            assert machine.polling.wait(machine.select, seconds) == []
            assert -1e-9 <= machine.now - began - seconds <= POLL_SECONDS + 1e-9
