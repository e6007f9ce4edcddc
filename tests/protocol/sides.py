"""Drives the host's side of one run with raw frames."""

from remote_runtime.protocol import events
from remote_runtime.protocol.flow import Lane, Outbox
from remote_runtime.protocol.frames import Frame
from remote_runtime.protocol.host_side import HostRun


def start_event(limits, session=None):
    return events.Start("python", session, limits, node_heap_bytes=0, given_bytes=0)


def sent_run(limits):
    """A run whose program has left the host."""
    run, outbox = HostRun(limits), Outbox()
    run.send(Lane(outbox, 1), start_event(limits), [], [b"program"])
    outbox.take()
    return run


def give(run, frame_type, payload):
    event = events.decode(Frame(frame_type, 1, payload))
    return [] if event is None else list(run.receive(event))
