"""What the result of a later step must say of a session's saved state or its packages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Its fields are added to those of a `RunResult`. `+` joins two, without repeating a note."""

    notes: tuple[str, ...] = ()
    state_notes: tuple[str, ...] = ()
    state_lost: bool = False
    files_lost: bool = False

    def __add__(self, later: "Notice") -> "Notice":
        if later is NO_NOTICE:
            return self
        return Notice(
            tuple(dict.fromkeys(self.notes + later.notes)),
            tuple(dict.fromkeys(self.state_notes + later.state_notes)),
            self.state_lost or later.state_lost,
            self.files_lost or later.files_lost,
        )


NO_NOTICE = Notice()
