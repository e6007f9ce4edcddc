"""`--out`: saving what comes back, or showing it as a diff, and saying what became of it."""

import os
import tempfile
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress

from remote_runtime import RunResult
from remote_runtime.cli.apply import apply
from remote_runtime.cli.diff import patch
from remote_runtime.cli.display import Display
from remote_runtime.cli.out_folder import File, Link, OutFolder, draft_name, is_folder
from remote_runtime.cli.plan import Destination, Plan
from remote_runtime.cli.rich_outputs import named_images, named_rich_outputs
from remote_runtime.cli.sent import SentFiles
from remote_runtime.cli.status import MisuseError

_LISTED_NAMES = 20


def destination_from(
    out: str | None, *, delete: bool, write_git: bool, dry_run: bool, is_for_session: bool
) -> Destination | None:
    """Make the folder and prove that it takes a file, while there is nothing yet to lose."""
    if out is None:
        flags = {"--delete": delete, "--write-git": write_git, "--dry-run": dry_run}
        if flag := next(filter(flags.get, flags), None):
            raise MisuseError(f"{flag}: there is no folder that it could apply to; add --out DIR")
        return None
    path = os.path.expanduser(out)
    try:
        if not dry_run:
            with suppress(FileExistsError):  # opening it says better what is wrong
                os.makedirs(path)
            OutFolder(path).write(trial := draft_name(), File(b"", 0o600))
            OutFolder(path).remove(trial)
        elif not path or os.path.lexists(path):
            os.scandir(path).close()
    except OSError as error:
        raise MisuseError(f"--out: cannot write to {path!r}: {error.strerror}") from None
    return Destination(path, delete, write_git, dry_run, is_for_session)


def deliver(
    result: RunResult, sent: SentFiles, destination: Destination | None, display: Display
) -> bool:
    """Save what came back, and say what became of it. Return false if some could not be done."""
    for name, reason in result.skipped_files.items():
        if destination is None or name not in result.links:
            display.remark(f"skipped {name!r}: {reason}")
    images, rich_outputs = named_images(result), named_rich_outputs(result)
    kinds = {"file": result.files, "image": images, "rich output": rich_outputs}
    if destination is None:
        if amount := _amount(kinds):
            display.remark(f"the program made {amount}; add --out DIR to save its output")
        return True
    if names := [*images, *rich_outputs]:
        display.remark(f"what it displayed is named {_listed(names)}")
    files = {
        name: File(data, result.file_modes.get(name, 0o666) & 0o777)
        for name, data in (result.files | images | rich_outputs).items()
    }
    plan = Plan(result, files, sent, destination)
    failures = _show_diff(plan, display) if destination.dry_run else apply(plan)
    _explain(plan, display)
    failures = plan.refused | failures
    for name, reason in failures.items():
        verb = "write" if name in files or name in result.links else "delete"
        verb = "compare" if destination.dry_run and name not in plan.refused else verb
        display.remark(f"cannot {verb} {name!r} in {destination.path}: {reason}")
    unsaved = {name: files[name] for name in [*failures, *plan.left_out] if name in files}
    if unsaved and not destination.dry_run:
        _save_to_temporary_folder(unsaved, display)
    if not failures:
        _summarize(plan, {**kinds, "link": result.links}, destination, display)
    return not (failures or plan.cancelled_deletions)


def _new_contents(plan: Plan) -> dict[str, File | Link]:
    return plan.writes | {name: new for swap in plan.swaps.values() for name, new in swap.items()}


def _show_diff(plan: Plan, display: Display) -> dict[str, str]:
    """Return the names that could not be read, each with the reason."""
    os.umask(umask := os.umask(0o077))
    failures = {}
    changes: dict[str, File | Link | None] = {**plan.deletions, **_new_contents(plan)}
    for name, new in sorted(changes.items()):
        if isinstance(new, File) and new.replaces is None:
            new = File(new.data, new.mode & ~umask)
        try:
            found = plan.out.find(name)
            old = None if found is None or is_folder(found) else plan.out.read(name)
        except OSError as error:
            failures[name] = str(error.strerror)
        else:
            display.diff(patch(name, old, new, is_brief=display.is_diff_on_terminal))
    return failures


def _explain(plan: Plan, display: Display) -> None:
    for git, names in plan.in_git.items():
        display.remark(
            f"skipped {_amount({'change': names})} to {git!r}, which was already there "
            f"({_listed(names, 5)}); add --write-git to allow that"
        )
    for name, reason in plan.skipped.items():
        display.remark(f"skipped {name!r}: {reason}")
    if names := plan.left_out:
        display.remark(
            f"skipped {_amount({'file': names})} that would replace what was ignored or excluded "
            f"({_listed(names)})"
        )
    if names := plan.unasked_deletions:
        display.remark(
            f"skipped {_amount({'deletion': names})} ({_listed(names)}); add --delete to allow that"
        )
    if plan.cancelled_deletions:
        display.remark(
            f"skipped {_amount({'deletion': range(plan.cancelled_deletions)})}, since not all that "
            "the program wrote can be saved, and a deleted file may have been moved"
        )


def _summarize(
    plan: Plan,
    kinds: Mapping[str, Mapping[str, object]],
    destination: Destination,
    display: Display,
) -> None:
    written = _new_contents(plan).keys()
    saved = _amount({noun: written & things.keys() for noun, things in kinds.items()})
    deleted = _amount({"file": plan.deletions})
    verbs = ("would save", "would delete") if destination.dry_run else ("saved", "deleted")
    if parts := [f"{verb} {n}" for verb, n in zip(verbs, (saved, deleted), strict=True) if n]:
        display.remark(f"{', and '.join(parts)} in {destination.path}")
    elif destination.dry_run:
        display.remark(f"would change nothing in {destination.path}")


def _amount(kinds: Mapping[str, Sized]) -> str:
    counts = {noun: len(things) for noun, things in kinds.items()}
    amounts = [f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n]
    return " and ".join(filter(None, [", ".join(amounts[:-1]), *amounts[-1:]]))


def _listed(names: Sequence[str], most: int = _LISTED_NAMES) -> str:
    return ", ".join(names[:most]) + f", and {len(names) - most} more" * (len(names) > most)


def _save_to_temporary_folder(files: Mapping[str, File], display: Display) -> None:
    """The run may not be repeatable, so what `--out` would not take goes to a new folder."""
    try:
        spare = OutFolder(tempfile.mkdtemp(prefix="remote-runtime-out-"))
    except OSError as error:
        display.remark(f"cannot write to a temporary folder either: {error.strerror}")
        return
    is_used = False
    for name, file in files.items():
        try:
            spare.write(name, file)
            is_used = True
        except OSError as error:
            display.remark(f"cannot write {name!r} in {spare.path}: {error.strerror}")
    if is_used:
        display.remark(f"saved instead in {spare.path}")
