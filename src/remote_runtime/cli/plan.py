"""What a result would change in `--out`. It is all decided before anything is written."""

import functools
import os
import stat
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from remote_runtime import RunResult
from remote_runtime.cli.links import LinkChecker
from remote_runtime.cli.out_folder import (
    IN_THE_WAY,
    File,
    Link,
    OutFolder,
    is_folder,
    is_plain_name,
    paths_to,
    problem_with_name,
)
from remote_runtime.cli.sent import SentFiles

_LINK_OR_SPECIAL = "it is a link or a special file"


class Destination(NamedTuple):
    path: str
    delete: bool = False
    write_git: bool = False
    dry_run: bool = False
    is_for_session: bool = False


class Plan:
    def __init__(
        self,
        result: RunResult,
        files: Mapping[str, File],
        sent: SentFiles,
        destination: Destination,
    ) -> None:
        self.out = OutFolder(destination.path)
        self.writes: dict[str, File | Link] = {}
        self.deletions: dict[str, None] = {}
        self.swaps: defaultdict[str, dict[str, File | Link]] = defaultdict(dict)
        """Writes that need a deletion first, by the name of the file or folder in their way."""
        self.old_folders: list[str] = []
        """The folders that those writes replace, and the folders in them."""
        self.refused: dict[str, str] = {}
        """Files that cannot be written, with the reason."""
        self.skipped: dict[str, str] = {}
        """Links that are not made and deletions that are not applied, with the reason."""
        self.left_out: list[str] = []
        """Files that would replace one that was kept from the program."""
        self.in_git: defaultdict[str, list[str]] = defaultdict(list)
        """Changes that need `--write-git`, by the `.git` that they are in."""
        self.unasked_deletions: list[str] = []
        """Deletions that need `--delete`."""
        self.cancelled_deletions = 0
        self._sent, self._destination = sent, destination
        self._has_git = functools.cache(self._lists_git)
        links = {name: target for name, target in result.links.items() if name not in files}
        for name in result.deleted_files:
            if name not in files and name not in links:
                self._add_deletion(name)
        for name, file in files.items():
            self._add_file(name, file, has_mode=name in result.file_modes)
        self._new_folders = {each for name in [*files, *links] for each in paths_to(name)[:-1]}
        self._links = LinkChecker(self.out, links)
        for name, target in links.items():
            self._add_link(name, target)
        if self.refused or _is_incomplete(result):
            self.cancel_deletions()

    def cancel_deletions(self) -> None:
        """A deleted file may have been moved, so none goes unless all that was written is here."""
        reason = "it replaces something deleted, and no deletion is applied"
        for contents in self.swaps.values():
            for name, content in contents.items():
                (self.refused if isinstance(content, File) else self.skipped)[name] = reason
        self.cancelled_deletions += len(self.deletions)
        self.swaps.clear()
        self.deletions.clear()
        self.old_folders.clear()

    def _add_deletion(self, name: str) -> None:
        # Only in a session can a program delete something that this command did not send.
        could_be_deleted = name in self._sent or (
            self._destination.is_for_session and is_plain_name(name)
        )
        if (
            not could_be_deleted
            or (old := self.out.find(name)) is None
            or self._is_protected_git(name)
        ):
            return
        if name not in self._sent:
            self.skipped[name] = "not deleted: it was not sent in with this step"
        elif not self._destination.delete:
            self.unasked_deletions.append(name)
        elif self._is_as_sent(name, old):
            self.deletions[name] = None
        else:
            self.skipped[name] = "not deleted: it differs from what was sent in"

    def _add_file(self, name: str, file: File, *, has_mode: bool) -> None:
        if problem := problem_with_name(name):
            self.refused[name] = problem
            return
        if self._is_protected_git(name):
            return
        old = self.out.find(name)
        if old is not None and stat.S_ISREG(old.st_mode):
            is_changed = has_mode and self._sent.has_new_mode(name, file.mode)
            if self._sent.was_left_out(name, old):
                self.left_out.append(name)
            else:
                mode = file.mode if is_changed else old.st_mode & 0o777
                self.writes[name] = File(file.data, mode, old)
        elif old is not None and not is_folder(old) and not self._is_as_sent(name, old):
            self.refused[name] = IN_THE_WAY
        elif problem := self._place(name, file):
            self.refused[name] = problem

    def _add_link(self, name: str, target: str) -> None:
        if not is_plain_name(name) or name in self._new_folders:
            problem: str | None = "its name cannot be used"
        elif self._is_protected_git(name):
            return
        elif sys.platform == "win32":
            problem = "Windows would read its target in another way"
        elif not self._links.stays_inside(name, target):
            problem = "it could lead out of the folder, or round in a circle"
        elif not self._may_become_link(name):
            problem = "something that was not sent in has its name"
        else:
            problem = self._place(name, Link(target))
        if problem:
            self.skipped[name] = f"the link to {target!r} is not made: {problem}"

    def _may_become_link(self, name: str) -> bool:
        old = self.out.find(name)
        if old is None or is_folder(old) or self._is_as_sent(name, old):
            return True
        if self._sent.was_left_out(name, old):
            return False
        try:  # as a file replaces a file, a link replaces one that a program could have made
            return self._links.stays_inside(name, os.readlink(self.out.path_of(name)))
        except OSError:
            return False

    def _place(self, name: str, content: File | Link) -> str | None:
        """Add a write, or return why something of another kind bars it."""
        hint = "; see --delete" * (not self._destination.delete)
        for parent in paths_to(name)[:-1]:
            if (found := self.out.find(parent)) is not None and not is_folder(found):
                if parent in self.deletions:
                    self.swaps[parent][name] = content
                    return None
                problem = "a file is in the way" if stat.S_ISREG(found.st_mode) else IN_THE_WAY
                return problem + hint * (parent in self._sent)
        old = self.out.find(name)
        if old is not None and stat.S_ISREG(old.st_mode):  # a link in its place deletes it too
            self.swaps[name][name] = content
        elif not is_folder(old):
            self.writes[name] = content
        elif self._destination.delete and (folders := self._folders_if_emptied(name)):
            self.swaps[name][name] = content
            self.old_folders += folders
        else:
            return f"a folder is in the way{hint}"
        return None

    def _folders_if_emptied(self, name: str) -> list[str]:
        """The folder and those in it, or none if the deletions would leave anything else there."""
        folders = [name]
        for folder in folders:
            try:
                names = [f"{folder}/{leaf}" for leaf in os.listdir(self.out.path_of(folder))]
            except OSError:
                return []
            for inner in names:
                if is_folder(self.out.find(inner)) and not self._is_protected_git(inner):
                    folders.append(inner)
                elif inner not in self.deletions:
                    return []
        return folders

    def _is_as_sent(self, name: str, old: os.stat_result) -> bool:
        return self._sent.is_same(name, self.out.path_of(name), old)

    def _is_protected_git(self, name: str) -> bool:
        """Whether it is, or is in, a `.git` that may not be changed. If so, it goes in `in_git`."""
        for path in () if self._destination.write_git else paths_to(name):
            folder, _, leaf = path.rpartition("/")
            if is_git(leaf) and (self.out.find(path) is not None or self._has_git(folder)):
                self.in_git[path].append(name)
                return True
        return False

    def _lists_git(self, folder: str) -> bool:
        if folder and not is_folder(self.out.find(folder)):
            return False
        try:
            return any(map(is_git, os.listdir(self.out.path_of(folder))))
        except OSError:
            return False


def is_git(leaf: str) -> bool:
    """Whether some disk takes it for `.git`: they overlook case, invisible marks or a last dot."""
    if not leaf.isascii():
        leaf = "".join(each for each in leaf if unicodedata.category(each) != "Cf")
    return leaf.casefold().rstrip(". ") in (".git", "git~1")


def _is_incomplete(result: RunResult) -> bool:
    """Whether the program wrote files that did not come back."""
    reasons = (
        reason for name, reason in result.skipped_files.items() if not name.startswith("<image ")
    )
    return any(not reason.startswith(("not sent", _LINK_OR_SPECIAL)) for reason in reasons)
