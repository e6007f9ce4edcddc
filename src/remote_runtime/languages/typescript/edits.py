"""Changes to the source, by byte offset, applied together so that no line moves."""

import re
from collections import defaultdict

from remote_runtime.languages.typescript.program import SourceError
from remote_runtime.languages.typescript.syntax import Node

_NOT_NEWLINE = re.compile(r"[^\n]")
_WORD = re.compile(r"[\w$]+")


class Edits:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self._replaced: dict[int, tuple[int, str]] = {}
        self._replaced_ends: set[int] = set()
        self._opened: defaultdict[int, list[str]] = defaultdict(list)
        self._closed: defaultdict[int, list[str]] = defaultdict(list)
        self._terminated: set[int] = set()
        self._types: list[tuple[int, int]] = []

    def text(self, node: Node) -> str:
        return self._slice(node.start, node.end)

    def error(self, offset: int, message: str) -> SourceError:
        return SourceError(message, self.source.count(b"\n", 0, offset) + 1)

    def unsupported(self, node: Node, what: str) -> SourceError:
        return self.error(node.start, f"Unsupported syntax: {what}")

    def replace(self, start: int, end: int, text: str = "") -> None:
        """Put `text`, of one line, over a span. Edits inside the span are dropped."""
        if end >= self._replaced.get(start, (start + 1, ""))[0]:
            self._replaced[start] = (end, text)
            self._replaced_ends.add(end)

    def erase(self, start: int, end: int, text: str = "") -> None:
        """Replace a span that holds only types."""
        self._types.append((start, end))
        self.replace(start, end, text)

    def open(self, offset: int, text: str) -> None:
        """Insert before what starts at `offset`, inside earlier insertions."""
        self._opened[offset].append(text)

    def close(self, offset: int, text: str) -> None:
        """Insert after what ends at `offset`, inside earlier insertions."""
        self._closed[offset].append(text)

    def terminate(self, offset: int) -> None:
        """Put a semicolon after what ends at `offset`, outside all other insertions."""
        self._terminated.add(offset)

    def changes_start(self, node: Node) -> bool:
        return node.start in self._replaced or node.start in self._opened

    def changes_end(self, node: Node) -> bool:
        return node.end in self._replaced_ends or node.end in self._closed

    def words_in_types(self) -> set[str]:
        return {word for span in self._types for word in _WORD.findall(self._slice(*span))}

    def render(self) -> str:
        parts: list[str] = []
        done = 0
        for offset in sorted({*self._replaced, *self._opened, *self._closed, *self._terminated}):
            if offset < done:
                continue
            parts.append(self._slice(done, offset))
            parts.extend(reversed(self._closed.get(offset, ())))
            if offset in self._terminated:
                parts.append(";")
            parts.extend(self._opened.get(offset, ()))
            done, text = self._replaced.get(offset, (offset, ""))
            # Padding keeps columns too, wherever the new text is no longer than the old.
            first, newline, rest = _NOT_NEWLINE.sub(" ", self._slice(offset, done)).partition("\n")
            parts.append(text.ljust(len(first)) + newline + rest)
        parts.append(self._slice(done, len(self.source)))
        return "".join(parts)

    def _slice(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="surrogatepass")
