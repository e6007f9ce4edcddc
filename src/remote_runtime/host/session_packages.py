"""The packages that a session has."""

from dataclasses import dataclass, field

from remote_runtime.packages.requirements import Requirements, name_of


@dataclass
class SessionPackages:
    given: Requirements
    key: str | None
    """Its environment's key, or "" while it has none. `None` if it can never have one."""
    asked: Requirements = field(default_factory=Requirements)
    """What its programs have asked for."""
    unfetched: tuple[str, ...] = ()
    """What its saved state recorded, and could not be had just then."""
    refused: tuple[str, ...] = ()
    """What its saved state recorded, and is not allowed here."""

    def to_record(self, *, with_refused: bool) -> dict[str, tuple[str, ...]]:
        """The fields of a `SavedState`."""
        asked = self.asked.as_list()
        names = set(map(name_of, asked))
        lacking = self.unfetched + (self.refused if with_refused else ())
        asked += [text for text in lacking if name_of(text) not in names]
        return {"given_packages": tuple(self.given.as_list()), "asked_packages": tuple(asked)}
