"""The states of a run, as each side sees them.

A state changes on an event that the side sends or receives, or on a `Local` happening that the
other side cannot see. Whatever a state does not list leaves it as it is: a `Stop` can cross an
`End` on the wire, and a sandbox may send anything at all. Output, data and files change no state,
and may flow until the state is final.

The host's table answers one question: could the program have run? That decides `may_have_run`,
and whether the run may be tried again in another sandbox. The supervisor's table says what is left
to do before it can send `End`.
"""

from __future__ import annotations

from enum import Enum, auto

from remote_runtime.protocol.events import End, Rejected, Start, Started, Stop


class _Key(Enum):
    """Hashed in C. `Enum.__hash__` is in Python, and each event looks several of these up."""

    __hash__ = object.__hash__


class Local(_Key):
    PROGRAM_SENT = auto()
    """The last byte of the program has left the host's outbox."""
    CONNECTION_LOST = auto()
    """The host has given up on the sandbox, so no `End` will come."""
    FAULT = auto()
    """The supervisor has found a reason to end the run: a limit, or a failure to set it up."""
    PROGRAM_OVER = auto()
    """The program has finished, or its process has exited."""


class HostState(_Key):
    UNSENT = auto()
    SENDING = auto()
    """The supervisor will hear of the run, but it cannot have the whole program."""
    SENT = auto()
    RUNNING = auto()
    NOT_RUN = auto()
    MAY_HAVE_RUN = auto()
    RAN = auto()


class SupervisorState(_Key):
    RECEIVING = auto()
    CANCELLED = auto()
    """The program is not to start, though its process may have read it already."""
    RUNNING = auto()
    STOPPING = auto()
    """The program must be interrupted or killed."""
    FINISHED = auto()
    """What remains is to stop its processes, and to send its last output and its files."""
    ENDED = auto()


HOST: dict[HostState, dict[object, HostState]] = {
    HostState.UNSENT: {
        Start: HostState.SENDING,
    },
    HostState.SENDING: {
        Local.PROGRAM_SENT: HostState.SENT,
        End: HostState.NOT_RUN,
        Rejected: HostState.NOT_RUN,
        Local.CONNECTION_LOST: HostState.NOT_RUN,
    },
    HostState.SENT: {
        Started: HostState.RUNNING,
        Rejected: HostState.NOT_RUN,
        End: HostState.MAY_HAVE_RUN,
        Local.CONNECTION_LOST: HostState.MAY_HAVE_RUN,
    },
    HostState.RUNNING: {
        End: HostState.RAN,
        Rejected: HostState.RAN,
        Local.CONNECTION_LOST: HostState.RAN,
    },
    HostState.NOT_RUN: {},
    HostState.MAY_HAVE_RUN: {},
    HostState.RAN: {},
}

SUPERVISOR: dict[SupervisorState, dict[object, SupervisorState]] = {
    SupervisorState.RECEIVING: {
        Started: SupervisorState.RUNNING,
        Stop: SupervisorState.CANCELLED,
        Local.FAULT: SupervisorState.CANCELLED,
        Local.PROGRAM_OVER: SupervisorState.CANCELLED,
    },
    SupervisorState.CANCELLED: {
        Started: SupervisorState.STOPPING,
        End: SupervisorState.ENDED,
        Rejected: SupervisorState.ENDED,
    },
    SupervisorState.RUNNING: {
        Stop: SupervisorState.STOPPING,
        Local.FAULT: SupervisorState.STOPPING,
        Local.PROGRAM_OVER: SupervisorState.FINISHED,
    },
    SupervisorState.STOPPING: {
        Local.PROGRAM_OVER: SupervisorState.FINISHED,
        End: SupervisorState.ENDED,  # its process would not die, which `End` then says
    },
    SupervisorState.FINISHED: {
        End: SupervisorState.ENDED,
    },
    SupervisorState.ENDED: {},
}
