"""What a run or session has touched, and so which strict groups are closed to it.

A named session outlives the process and the policy that it began under, so it keeps this in its
tags. Those are on the host's side, and are committed together with the variables and files:

    codemode:group:NAME     a strict group that it has joined
    codemode:used:NAME      a server whose data it may hold, whether or not that was in a group
    codemode:closed:NAME    a server that was in another strict group at the time

The tags are read again at each use, since another process may have added to them. A session whose
tags do not fit today's policy is *sealed*: it can use no server, and can put nothing in the stash.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from remote_runtime import Session
from remote_runtime.codemode.errors import ToolError

_GROUP, _USED, _CLOSED = "codemode:group:", "codemode:used:", "codemode:closed:"


class Provenance(NamedTuple):
    """Where some data may have come from."""

    group: str | None = None
    servers: frozenset[str] = frozenset()


class Membership:
    """The servers and the strict group that a run, or a session with no name, has used."""

    _subject = "this program"

    def __init__(self) -> None:
        self._provenance = Provenance()

    def provenance(self) -> Provenance:
        return self._provenance

    def join(self, source: Provenance, what: str) -> None:
        """Call this before anything passes between a program and the source.

        It never waits, so of two concurrent calls exactly one comes first.
        """
        own = self.provenance()
        if source.group is not None and own.group not in (None, source.group):
            raise ToolError(
                f"{what} is closed to {self._subject}, "
                f"which has used the strict group {own.group!r}",
                code="group-closed",
            )
        group = source.group if own.group is None else own.group
        self._record(Provenance(group, own.servers | source.servers))

    def _record(self, provenance: Provenance) -> None:
        self._provenance = provenance


class StoredMembership(Membership):
    """The same for a named session, kept in its tags. `groups` maps servers to strict groups."""

    _subject = "this session"

    def __init__(
        self, session: Session, servers: Collection[str], groups: Mapping[str, str]
    ) -> None:
        self._session = session
        self._servers = servers
        self._groups = groups

    def provenance(self) -> Provenance:
        """Raise if the session is sealed."""
        tags, groups = self._session.tags, self._groups
        used = _names_in(tags, _USED)
        # A server may have been put in a group, or moved to another, since it was used.
        joined = groups_in(tags) | {groups[server] for server in used if server in groups}
        if gone := joined - set(groups.values()):
            raise _sealed(f"it has used the strict group {min(gone)!r}, which no longer exists")
        if len(joined) > 1:
            names = " and ".join(map(repr, sorted(joined)))
            raise _sealed(f"what it has used is in the strict groups {names}")
        group = next(iter(joined), None)
        for server in sorted(_names_in(tags, _CLOSED)):
            if server in self._servers and groups.get(server) in (None, group):
                raise _sealed(f"the server {server!r} was closed to it, and the policy has changed")
        return Provenance(group, used)

    def _record(self, provenance: Provenance) -> None:
        tags = [_USED + server for server in provenance.servers]
        if provenance.group is not None:
            closed = (server for server, group in self._groups.items() if group != provenance.group)
            tags += [_GROUP + provenance.group, *(_CLOSED + server for server in closed)]
        known = self._session.tags
        try:
            for tag in tags:
                if tag not in known:
                    self._session.add_tag(tag)
        except ValueError as error:
            problem = f"this session cannot record what it uses ({error}); run without a session"
            raise ToolError(problem, code="group-closed") from None


def groups_in(tags: Iterable[str]) -> frozenset[str]:
    """The strict groups that a session with these tags has joined."""
    return _names_in(tags, _GROUP)


def _names_in(tags: Iterable[str], prefix: str) -> frozenset[str]:
    return frozenset(tag.removeprefix(prefix) for tag in tags if tag.startswith(prefix))


def _sealed(reason: str) -> ToolError:
    return ToolError(
        f"every server and the stash are closed to this session, because {reason}; "
        "its variables and files can still be read, but use a new session for tools",
        code="group-closed",
    )
