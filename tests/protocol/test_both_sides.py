"""The host's side and the supervisor's side, driven against each other through cuts.

Hypothesis chooses who moves next, how many bytes get through, and when and how the transport is
cut. Whatever it chooses, each side must hear everything once and in order, and the two state
tables must agree on whether the program ran.
"""

import itertools

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from remote_runtime import Limits
from remote_runtime.protocol import events, wire
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase
from remote_runtime.protocol.frames import CHUNK_BYTES, FrameDecoder, FrameError, FrameType
from remote_runtime.protocol.host_side import Call, HostRun
from remote_runtime.protocol.messages import MessageDecoder, MessageKind, encode_message
from remote_runtime.protocol.state import HOST, SUPERVISOR, HostState, SupervisorState
from remote_runtime.protocol.supervisor_side import SupervisedRun, SupervisorCore
from remote_runtime.protocol.wire import Wire, line
from tests.protocol.sides import start_event

LIMITS = Limits().model_dump()
SECRET = "secret"
ABORT = Failure(ErrorKind.ABORT, Phase.ABORT, "stop")
WINDOW = 100_000
ACTS = ["print"] * 3 + ["call"] * 3 + ["finish", "exceed", "reject"]
sizes = st.sampled_from([0, 10, 400_000])
choices = st.integers(0, 10)


class Program(SupervisedRun):
    """A run in the supervisor, which remembers what it said and heard."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.messages = MessageDecoder(dict.fromkeys(MessageKind, float("inf")))
        self.heard, self.printed, self.calls, self.began = [], "", 0, False

    def take_chunk(self, chunk):
        self.lane.acknowledge(len(chunk.data))
        self.heard += [(m.kind, m.call_id) for m in self.messages.feed(chunk.data)]

    def on_change(self):
        pass


class Supervisor(SupervisorCore):
    def __init__(self):
        super().__init__(Wire(lambda: None, is_resumable=True), SECRET)
        self.programs = {}

    def start_run(self, run_id, start):
        assert run_id not in self.programs, "a run was started twice"
        self.programs[run_id] = Program(self, run_id, start)

    def start_request(self, request_id, request):
        raise AssertionError("none is sent")

    def handle(self, event):
        pass


class Transport:
    """The bytes in flight each way. The supervisor reads them only once it has admitted it."""

    def __init__(self):
        self.up, self.down = bytearray(), bytearray()
        self.first_line = None


class BothSides(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(wire, "UNACKNOWLEDGED_BYTES", WINDOW)  # so that it is often full
        self.host, self.supervisor = Wire(lambda: None, is_resumable=True), Supervisor()
        self.runs, self.lanes, self.calls = {}, {}, {}
        self.ids = itertools.count(1)
        self.abandoned = []
        self.host.ask_to_resume(SECRET)
        # The first transport is the runner's own stdio.
        self.hosts = self.supervisors = Transport()

    # The host.

    @precondition(lambda self: len(self.runs) < 4)
    @rule(size=sizes)
    def start_a_run(self, size):
        run_id = next(self.ids)
        self.runs[run_id], self.calls[run_id] = HostRun(LIMITS), []
        lane = self.lanes[run_id] = self.host.open_lane(run_id)
        program = encode_message(MessageKind.PROGRAM, bytes(size))
        self.runs[run_id].send(lane, start_event(LIMITS), [], [program])

    @precondition(lambda self: self.runs)
    @rule(choice=choices)
    def abort_a_run(self, choice):
        run_id = choice % len(self.runs) + 1
        run = self.runs[run_id]
        if run.ending is None:
            run.fail(ABORT)
            self.lanes[run_id].discard()
            if run.state is not HostState.UNSENT:
                self.host.send(run.stop_request(), run_id)

    @rule()
    def ping(self):
        self.host.ping()

    # The supervisor and its programs.

    @precondition(lambda self: self.supervisor.runs)
    @rule(choice=choices, act=st.sampled_from(ACTS), size=sizes)
    def let_a_program_move(self, choice, act, size):
        programs = list(self.supervisor.runs.values())
        self.move(programs[choice % len(programs)], act, size)

    def move(self, program, act, size=0):
        state = program.state
        may_start = state in (SupervisorState.RECEIVING, SupervisorState.CANCELLED)
        if state is SupervisorState.RECEIVING and act == "reject":
            program.reject("no", is_spawn_failure=True)
        elif may_start and program.heard and (state is SupervisorState.RECEIVING or act == "print"):
            program.began = True
            program.program_started()
        elif state in (SupervisorState.CANCELLED, SupervisorState.FINISHED):
            program.end(events.End(is_clean=True))
        elif state is SupervisorState.RECEIVING:
            return
        elif act == "print":
            text = f"{len(program.printed)}{'.' * size}\n"
            program.printed += text
            program.lane.send(FrameType.STDOUT, text)
        elif act == "call":
            program.calls += 1
            program.lane.send(FrameType.DATA, encode_message(MessageKind.CALL, b"", program.calls))
        elif act == "exceed":
            program.exceed("cpu_seconds")
        else:
            program.lane.send(FrameType.DATA, encode_message(MessageKind.RESULT))
            program.program_over()

    # The transport.

    @rule(size=st.sampled_from([1, 7, 40, 100_000, 10**9]))
    def carry_up(self, size):
        transport = self.hosts
        transport.up += b"".join(iter(self.host.take, b""))
        if transport is not self.supervisors and transport.first_line is None:
            transport.first_line, transport.up = bytes(transport.up), bytearray()
            self.offer(transport)
        if self.supervisors is not None:
            data = bytes(self.supervisors.up[:size])
            del self.supervisors.up[:size]
            self.supervisor.receive(data)

    @rule(size=st.sampled_from([1, 7, 40, 100_000, 10**9]))
    def carry_down(self, size):
        if self.supervisors is not None:
            self.supervisors.down += b"".join(iter(self.supervisor.wire.take, b""))
        data = bytes(self.hosts.down[:size])
        del self.hosts.down[:size]
        for run_id, event in self.host.receive(data):
            for item in self.runs[run_id].receive(event):
                if isinstance(item, Call):
                    self.calls[run_id].append(item.id)
                    reply = encode_message(MessageKind.REPLY, bytes(70_000), item.id)
                    self.lanes[run_id].send(FrameType.DATA, reply)
            if isinstance(event, events.Chunk):
                self.lanes[run_id].acknowledge(len(event.data))

    @rule(is_noticed=st.booleans(), reaches_the_sandbox=st.booleans())
    def cut(self, is_noticed, reaches_the_sandbox):
        """The host moves on. Unless it notices, the supervisor goes on with the old transport."""
        if is_noticed:
            self.supervisor.wire.disconnect()
            self.supervisors = None
        if not reaches_the_sandbox:
            self.host.ask_to_resume(SECRET)
            late = Transport()
            late.first_line = self.host.take().partition(b"\n")[0] + b"\n"
            self.abandoned.append(late)
        self.hosts = Transport()
        self.host.ask_to_resume(SECRET)

    @precondition(lambda self: self.abandoned)
    @rule()
    def let_an_abandoned_attempt_arrive(self):
        was_current = self.supervisors is self.hosts and self.hosts.first_line is not None
        self.offer(self.abandoned.pop(0))
        assert self.supervisors is self.hosts or not was_current

    @precondition(lambda self: self.supervisor.programs)
    @rule(guess=st.sampled_from(["", "secre", "\ud800"]))
    def let_a_program_knock(self, guess):
        received = self.host._received_bytes
        assert not self.supervisor.admit(line(events.Resume(received, 10**6, guess)))

    def offer(self, transport):
        first_line, newline, rest = transport.first_line.partition(b"\n")
        if self.supervisor.admit(first_line + newline):
            self.supervisors, transport.up = transport, bytearray(rest)

    # What must hold.

    @invariant()
    def nothing_is_repeated_or_out_of_order(self):
        for run_id, program in self.supervisor.programs.items():
            assert program.printed.startswith("".join(log.text for log in self.runs[run_id].logs))
            assert self.calls[run_id] == list(range(1, len(self.calls[run_id]) + 1))
            replies = [call_id for kind, call_id in program.heard if kind == MessageKind.REPLY]
            assert replies == self.calls[run_id][: len(replies)]

    @invariant()
    def the_host_never_denies_a_program_that_ran(self):
        for run_id, program in self.supervisor.programs.items():
            assert self.runs[run_id].may_have_run or not program.began

    @invariant()
    def what_is_kept_is_bounded(self):
        for side in (self.host, self.supervisor.wire):
            assert len(side._unacknowledged) < WINDOW + 4 * CHUNK_BYTES

    def teardown(self):
        try:
            self.settle()
        finally:
            self.patch.undo()

    def carry_everything(self):
        for _ in range(150):
            self.carry_up(10**9)
            self.carry_down(10**9)

    def settle(self):
        """Once the cuts stop, every run ends, and nothing has been lost."""
        self.carry_everything()
        for run_id, program in list(self.supervisor.runs.items()):
            if self.runs[run_id].ending is None and program.state is SupervisorState.RUNNING:
                assert len(program.heard) == 1 + program.calls, "a reply was lost"
            for act in ("print", "finish", "finish"):
                if program.state is not SupervisorState.ENDED:
                    self.move(program, act)
        self.carry_everything()
        for run_id, run in self.runs.items():
            if (program := self.supervisor.programs.get(run_id)) is None:
                assert (run.state, run.ending.failure) == (HostState.UNSENT, ABORT)
                continue
            assert (run.is_closed, program.state) == (True, SupervisorState.ENDED)
            assert (run.state is HostState.RAN) == program.began
            assert "".join(log.text for log in run.logs) == program.printed
            assert run.ending.failure is ABORT or len(self.calls[run_id]) == program.calls


TestBothSides = BothSides.TestCase
TestBothSides.settings = settings(max_examples=150, stateful_step_count=80)


@pytest.mark.parametrize(("table", "states"), [(HOST, HostState), (SUPERVISOR, SupervisorState)])
def test_every_state_can_be_reached_and_none_comes_twice(table, states):
    def paths(path):
        yield path
        for following in table[path[-1]].values():
            assert following not in path
            yield from paths([*path, following])

    assert {path[-1] for path in paths([next(iter(states))])} == set(states)


@pytest.mark.parametrize("claimed", [0, 10**9])
def test_an_acknowledgement_that_cannot_be_true_ends_the_stream(claimed):
    host = Wire(lambda: None, is_resumable=True)
    host.send(events.Goodbye())
    list(host.receive(line(events.Ack(len(host.take())))))
    with pytest.raises(FrameError, match="does not match"):
        list(host.receive(line(events.Ack(claimed))))


def test_an_acknowledgement_of_part_of_a_frame_ends_the_stream():
    host = Wire(lambda: None, is_resumable=True)
    host.send(events.Goodbye())
    with pytest.raises(FrameError, match="does not match"):
        list(host.receive(line(events.Ack(len(host.take()) - 1))))


def test_pings_do_not_pile_up_while_nothing_can_be_written():
    host = Wire(lambda: None, is_resumable=True)
    for _ in range(1000):
        host.ping()
    assert len(list(FrameDecoder().feed(host.take()))) == 1


def test_a_set_up_may_hold_any_number_of_brackets():
    setup = events.Setup(1, 5, 60, {"A": "[{" * 5000}, [], False, [], True, True, None, False)
    assert list(Wire(lambda: None).receive(line(setup))) == [(0, setup)]
