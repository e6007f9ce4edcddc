"""The files that were left out of a transfer, each with its reason."""

from __future__ import annotations

from remote_runtime.protocol.names import MAX_FILES
from remote_runtime.protocol.values import well_formed

SUMMARY = "..."
"""The name under which is told whatever concerns no one file."""
MAX_NAME_CHARS = 1024
MAX_REASON_CHARS = 1024


class SkippedFiles:
    """Every file gets an entry of its own, or is counted in the summary. Its size is bounded."""

    def __init__(self, most: int = MAX_FILES - 1) -> None:
        self._most = most
        self._reasons: dict[str, str] = {}
        self._summaries: list[str] = []
        self._unlisted = 0

    def add(self, name: str, reason: str) -> None:
        if len(self._reasons) >= self._most:
            self._unlisted += 1
            return
        shown = well_formed(name)
        if len(shown) > MAX_NAME_CHARS:
            shown = f"{shown[: MAX_NAME_CHARS - 300]}...{shown[-280:]}"
        while shown in self._reasons or shown == SUMMARY:  # either change can make two names alike
            shown += f" ({len(self._reasons) + 1})"
        self._reasons[shown] = reason[:MAX_REASON_CHARS]

    def summarize(self, text: str) -> None:
        if len(self._summaries) < 10:
            self._summaries.append(text[:MAX_REASON_CHARS])

    def update(self, entries: dict[str, str]) -> None:
        """Add the entries of another list, whose summary stays a summary."""
        for name, reason in entries.items():
            self.summarize(reason) if name == SUMMARY else self.add(name, reason)

    def as_dict(self) -> dict[str, str]:
        summaries = [f"and {self._unlisted} more"] * bool(self._unlisted) + self._summaries
        return {**self._reasons, SUMMARY: "; ".join(summaries)} if summaries else {**self._reasons}


def merged(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    if not (first and second):
        return first or second
    both = SkippedFiles(most=len(first) + len(second))
    both.update(first)
    both.update(second)
    return both.as_dict()
