"""What a model is told about its session's saved state."""

from itertools import islice

from remote_runtime.host.notices import Notice
from remote_runtime.protocol.archive import FILES
from remote_runtime.protocol.skipped import SUMMARY
from remote_runtime.protocol.values import well_formed
from remote_runtime.snapshots.state import Part

DAMAGED = "their saved data is damaged"

ON_INTERRUPTION = Notice(state_notes=("The run was interrupted. The session's state was kept.",))
ON_STAYING_UNSAVED = Notice(
    state_notes=(
        "The session still has this run's changes, and will save them when it can. "
        "Until then, a restart would lose them.",
    )
)
ON_BEING_UNDONE = Notice(
    state_notes=(
        "This run's changes to variables and files are gone, and the session goes on from its "
        "last saved step. Its calls to the host were made, and are not undone.",
    )
)
ON_LOSING_UNSAVED = Notice(
    state_notes=(
        "The session went on elsewhere, so the changes that could not be saved here are gone.",
    ),
    state_lost=True,
    files_lost=True,
)
ON_LOSING_JOBS = Notice(
    state_notes=(
        "The session went on elsewhere, so its background work here was ended, and what that had "
        "done since the last saved step is gone.",
    )
)
ON_DELETION = Notice(
    state_notes=(
        "The session was deleted or has expired, so earlier variables and files are gone.",
    ),
    state_lost=True,
    files_lost=True,
)
ON_DROPPING_HELD = Notice(
    notes=("The oldest of the saved things that cannot be restored are no longer kept.",)
)

_NAMES_SHOWN = 20
_PRINTED_CHARS = 500


def on_restoring(part: Part, failed: dict[str, str]) -> Notice:
    """Only what fails for the first time is a loss. A held part has been reported before."""
    things = "files" if part.kind == FILES else f"{part.kind} variables"
    notes = []
    if part.skipped:
        opening = f"The session was restored without these {things}, which could not be saved"
        notes.append(f"{opening}: {_listed(part.skipped)}.")
    if failed:
        notes.append(f"Some saved {things} could not be restored: {_listed(failed)}.")
    is_loss = bool(failed) and not part.is_held
    state_notes = [f"The session was restored, except for some of its {things}."] * is_loss
    return Notice(tuple(notes), tuple(state_notes), is_loss, is_loss and part.kind == FILES)


def on_rolling_back(reason: str, had_unsaved_steps: bool) -> Notice:
    note = (
        f"The session goes on from its last saved step, because {reason}. "
        "Later changes to its variables and files are gone, and nothing runs in its background."
    )
    return Notice((), (note,), had_unsaved_steps, had_unsaved_steps)


def on_exiting(language: str) -> Notice:
    note = (
        f"The session's process ended with this run. Its files were saved, and its {language} "
        "variables go on from the last saved step."
    )
    return Notice(state_notes=(note,))


def on_printing(text: str) -> Notice:
    shown = text.strip()[:_PRINTED_CHARS]
    return Notice(notes=(f"While the session was being saved, it printed: {shown}",) * bool(shown))


def _listed(reasons: dict[str, str]) -> str:
    named = {name: reason for name, reason in reasons.items() if name != SUMMARY}
    items = [f"`{name}` ({reason})" for name, reason in islice(named.items(), _NAMES_SHOWN)]
    if len(named) > _NAMES_SHOWN:
        items.append(f"and {len(named) - _NAMES_SHOWN} more")
    if SUMMARY in reasons:
        items.append(reasons[SUMMARY])
    return well_formed("; ".join(items))
