"""Carrying out a plan. Nothing is deleted until all that is new is safely on the disk."""

import posixpath
from collections.abc import Mapping

from remote_runtime.cli.out_folder import File, Link, draft_name, paths_to
from remote_runtime.cli.plan import Plan, is_git


def apply(plan: Plan) -> dict[str, str]:
    """Return the names at which it failed, each with the reason."""
    failures: dict[str, str] = {}
    _write(plan, plan.writes, failures)
    # What replaces a thing of another kind is built beside it, and takes its name once it has gone.
    drafts = {old: posixpath.join(posixpath.dirname(old), draft_name()) for old in plan.swaps}
    for old, draft in drafts.items():
        _write(plan, plan.swaps[old], failures, old, draft)
    if failures:
        plan.cancel_deletions()
    _delete(plan, failures)
    for old, contents in plan.swaps.items():
        try:
            plan.out.rename(drafts[old], posixpath.basename(old))
            del drafts[old]
        except OSError as error:
            failures |= dict.fromkeys(contents, str(error.strerror))
    for draft in drafts.values():
        plan.out.discard_draft(draft)
    return failures


def _write(
    plan: Plan,
    contents: Mapping[str, File | Link],
    failures: dict[str, str],
    old: str = "",
    draft: str = "",
) -> None:
    for name, content in contents.items():
        place = draft + name.removeprefix(old)
        try:
            plan.out.write(place, content)
            if f"/{name}".endswith("/.git/HEAD"):
                # Empty folders do not come back, and git knows no repository without these.
                for needed in ("objects", "refs"):
                    plan.out.make_folder(place.removesuffix("HEAD") + needed)
        except OSError as error:
            failures[name] = str(error.strerror)


def _delete(plan: Plan, failures: dict[str, str]) -> None:
    folders = set(plan.old_folders)
    for name in list(plan.deletions):
        try:
            plan.out.remove(name)
        except FileNotFoundError:
            pass
        except OSError as error:
            failures[name] = str(error.strerror)
            del plan.deletions[name]
        if not any(map(is_git, name.split("/"))):  # git needs some of its empty folders
            folders.update(paths_to(name)[:-1])
    for folder in sorted(folders, reverse=True):  # each after those in it
        plan.out.remove_if_empty(folder)
