"""Reads a source as a model's reply, and finds the blocks that hold its program.

Prose has no strings, so there any marker in the right place opens a block. A block of code ends
at the first marker that is outside its strings, comments and here-documents.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from remote_runtime.languages import prose
from remote_runtime.languages.literals import MARKER, Scanner, UnterminatedError
from remote_runtime.languages.prose import EXAMINED_CHARS, LineKind

_NAMES = {
    "python": "python python3 python2 py py3 ipython ipython3",
    "typescript": "typescript ts tsx mts cts javascript js jsx mjs cjs node nodejs",
    "shell": "shell sh bash zsh ksh dash shellscript shell-script",
    "console": "console terminal",
    "output": "output stdout",
    "text": "text txt plaintext json",
}
_LABELS = {name: label for label, names in _NAMES.items() for name in names.split()}

_STEPS_PER_MARKER = 5

_OUTER_OPENING = re.compile(r"(`{3,}+|~{3,}+)([^`]*)")
_INFO = re.compile(r"[ \t]*+\{?\.?(?P<name>(?:[A-Za-z][\w-]*+)?)(?:\.?\d)*+\}?[ \t]*+(?P<rest>.*)")
_MARGIN = re.compile(r"[ \t>]*+(?:(?:[-*+]|\d++[.)]) +)?")
_CLOSED_ON_ITS_LINE = re.compile(r".*?```")
_NO_MORE_CODE = re.compile(r"\s*+(?:```++[ \t]*+(?:\n|\Z)|\Z)")
_MARKER_ENDING_A_LINE = re.compile(r"```(?<=[^\s`]```)`*+(?=[ \t]*+$)", re.MULTILINE)
_CELL_MAGIC = re.compile(r"[ \t]*+%%(bash|sh|writefile)\b")

Marker = re.Match[str]
Span = tuple[int, int]


class Block(NamedTuple):
    """The code is `source[start:end]`, and with its fences it is `source[opens:closes]`."""

    opens: int
    start: int
    end: int = 0
    closes: int = 0
    label: str = ""
    margin: str = ""
    """What Markdown puts before each line, as under a list item."""
    is_final: bool = False
    """Whether it would swallow any code that came after it."""


def outer_block(source: str) -> Block | None:
    """The lines between a first that opens a fence and a last that closes it."""
    opening, _, rest = source.strip().partition("\n")
    body, _, closing = rest.rpartition("\n")
    fence = _OUTER_OPENING.fullmatch(opening)
    closing = closing.strip()
    if fence is None or not closing.startswith(fence[1]) or closing.strip(fence[1][0]):
        return None
    if not body.strip() or prose.is_code(_read_info(fence[2])[1]):
        return None
    start = len(source) - len(source.lstrip()) + len(opening)
    return Block(0, start, start + 1 + len(body), len(source))


def _read_info(info: str) -> tuple[str, str]:
    """Split what follows a marker into a known label, if there is one, and the rest."""
    parts = _INFO.match(info)
    label = parts and _LABELS.get(parts["name"].lower())
    if parts and label and not parts["rest"].startswith((".", "(", "=")):  # as in console.log(1)
        return label, parts["rest"]
    return "", info.lstrip()


class Reply:
    def __init__(self, source: str, language: str) -> None:
        self._source = source
        self._language = language
        self._scanner = Scanner(source)
        self._unclosed = (len(source), len(source))

    def program(self) -> list[Block] | None:
        """The blocks to run, or None if the source is a bare program."""
        outer = outer_block(self._source)
        if outer and self._is_one_block(outer):
            return [outer]
        first = self._first_fence()
        if first is None:
            return None
        leading = self._leading_code(first)
        if leading and self._closes_leading_code(first):
            leading = leading._replace(closes=first.end())
            return self._best([leading, *self._blocks_from(first.end())])
        blocks = list(self._blocks_from(first.start()))
        if best := self._best(blocks):
            return best
        if leading and prose.kind_of(self._first_line(leading.start, leading.end)) == LineKind.CODE:
            return [leading]
        if len(blocks) == 1 and blocks[0].label != "output":
            return [self._closed(blocks[0]._replace(label=""))]
        return []

    def _best(self, blocks: list[Block]) -> list[Block]:
        """Beside blocks that name the language, those that name none tend to show output."""
        for label in (self._language, "", *["console"] * (self._language == "shell")):
            if best := [block for block in blocks if block.label == label]:
                finals = (count for count, block in enumerate(best, 1) if block.is_final)
                return best[: next(finals, None)]
        return []

    def _is_one_block(self, outer: Block) -> bool:
        language = self._body_language(outer.start, outer.end)
        if language == "text":
            return self._end_of_file_body(outer.start, "```")[0] >= outer.end
        if not MARKER.search(self._source, outer.start, outer.end):
            return True
        try:
            markers = self._scanner.markers(language, outer.start, len(self._source))
            fence = next(filter(self._is_fence, markers), None)
            return fence is None or fence.start() > outer.end
        except UnterminatedError as error:
            return not MARKER.search(self._source, error.start, outer.end)

    def _first_fence(self) -> Marker | None:
        end = len(self._source)
        language, line = self._body_language(0, end), self._first_line(0, end)
        if language == "text":
            return None
        if not prose.is_sentence(line):
            try:
                return next(filter(self._is_fence, self._scanner.markers(language, 0, end)), None)
            except UnterminatedError:
                if not prose.is_introduction(line):
                    return None  # a broken program, whose own error says most
        return next(self._fences_from(0), None)

    def _leading_code(self, first: Marker) -> Block | None:
        """What comes before the first fence, less any opening sentences, if it can be code."""
        end = first.start()
        if self._line_above(first).endswith(":"):
            return None
        for place, line in enumerate(prose.TEXT_LINE.finditer(self._source, 0, end)):
            self._scanner.spend(_STEPS_PER_MARKER)
            beginning = self._first_line(line.start(), line.start() + EXAMINED_CHARS)
            if prose.kind_of(beginning) != LineKind.PROSE:
                start = line.start() if place else 0
                is_final = self._body_language(start, end) != self._language
                return Block(start, start, end, end, self._language, is_final=is_final)
        return None

    def _closes_leading_code(self, first: Marker) -> bool:
        """Whether the opening fence is missing, as it is when a prompt ended with one."""
        if self._is_labelled(first) or _CLOSED_ON_ITS_LINE.match(self._source, first.end()):
            return False
        before, after = self._before(first), self._after(first).strip()
        if not _MARGIN.fullmatch(before):
            return not (after and before.endswith(" "))
        if after:
            return False
        is_unpaired, end = True, len(self._source)
        for marker in self._fences_from(first.end()):
            end = min(end, marker.start())
            if self._is_labelled(marker):
                break
            is_unpaired = not is_unpaired
        above = min(prose.kind_of(self._line_above(first)), LineKind.WORDS)
        return is_unpaired and prose.kind_of(self._first_line(first.end(), end)) > above

    def _blocks_from(self, position: int) -> Iterator[Block]:
        previous = ""
        while marker := next(self._fences_from(position), None):
            block = self._opened(marker)
            if block is None:
                position = marker.end()
                continue
            block = self._closed(block)
            if previous and not block.label:
                is_stray = block.end == len(self._source) and marker[0] != previous
                if is_stray or prose.announces_output(self._line_above(marker)):
                    block = block._replace(label="output")
            if block.label or self._source[block.start : block.end].strip():
                previous = marker[0]
                yield block
            position = block.closes

    def _opened(self, marker: Marker) -> Block | None:
        """The block that `marker` opens, with no end yet. None if prose only mentions it."""
        before, info = self._before(marker), self._after(marker)
        label, rest = _read_info(info)
        starts_line = _MARGIN.fullmatch(before)
        start = marker.end() + len(info) - len(rest)
        if _CLOSED_ON_ITS_LINE.match(self._source, marker.end()):
            is_alone = starts_line and (
                len(info) == EXAMINED_CHARS or info.rstrip().endswith("```")
            )
            return Block(marker.start(), start, label=label or ("" if is_alone else "inline"))
        if not (starts_line or before.rstrip().endswith(":") or (label and not rest)):
            return None
        if (line_end := self._source.find("\n", start)) < 0:
            line_end = len(self._source)
        if not (prose.is_code(rest) or _NO_MORE_CODE.match(self._source, line_end)):
            start, label = line_end, label or rest.partition(" ")[0]
        margin = re.sub(r"[^\t>]", " ", before) if starts_line else ""
        return Block(marker.start(), start, label=label, margin=margin)

    def _closed(self, block: Block) -> Block:
        opening = MARKER.findall(self._source, block.opens, block.start)[0]
        if block.label not in (self._language, "", "console"):
            end, closes = self._end_of_text(block.start, opening)
            return block._replace(end=end, closes=closes)
        following = MARKER.search(self._source, block.start)
        language = self._body_language(block.start, following.start() if following else None)
        is_final = language != self._language
        try:
            if language == "text":
                end, closes = self._end_of_file_body(block.start, opening)
            else:
                end, closes = self._end_of_code(block, opening, language)
        except UnterminatedError as error:
            (end, closes), is_final = self._end_of_text(error.start, opening[:3]), True
        return block._replace(end=end, closes=closes, is_final=is_final)

    def _end_of_code(self, block: Block, opening: str, language: str) -> Span:
        source, end = self._source, len(self._source)
        for marker in self._scanner.markers(language, block.start, end, len(block.margin)):
            if self._is_fence(marker) or (opening[0] == "~" and not self._after(marker).strip()):
                is_inner = marker[0] != opening and not source[block.start : marker.start()].strip()
                if not (is_inner or self._is_labelled(marker)):
                    return marker.span()
                end = marker.start()
                break
        # The block was not closed, unless by a marker that ends a comment.
        if hidden := _MARKER_ENDING_A_LINE.search(source, block.start, end):
            self._scanner.spend(0, hidden.end() - block.start)
            with suppress(UnterminatedError):
                if not any(self._scanner.markers(language, block.start, hidden.end())):
                    return hidden.span()
        return end, end

    def _end_of_text(self, start: int, opening: str) -> Span:
        is_one_line = _CLOSED_ON_ITS_LINE.match(self._source, start)
        for marker in self._fences_from(start):
            if marker[0].startswith(opening) and (is_one_line or not self._after(marker).strip()):
                return marker.span()
        return self._unclosed

    def _end_of_file_body(self, start: int, opening: str) -> Span:
        """A file may have blocks of its own, so its end is the first fence that has no partner."""
        is_inside, closing = False, None
        for marker in self._fences_from(start):
            if marker[0].startswith(opening) and not self._before(marker).strip():
                is_bare = not self._after(marker).strip()
                if closing and not is_bare:
                    break
                closing = marker if is_bare and not is_inside else None
                is_inside = not is_inside
        return closing.span() if closing else self._unclosed

    def _body_language(self, start: int, end: int | None) -> str:
        """What follows a cell magic is not Python."""
        if self._language == "python" and (cell := _CELL_MAGIC.match(self._first_line(start, end))):
            return "text" if cell[1] == "writefile" else "shell"
        return self._language

    def _fences_from(self, position: int) -> Iterator[Marker]:
        return filter(self._is_fence, MARKER.finditer(self._source, position))

    def _is_fence(self, marker: Marker) -> bool:
        """Tildes are operators too, so they need a line of their own, and a known label if any."""
        self._scanner.spend(_STEPS_PER_MARKER)
        if marker[0][0] == "`":
            return True
        label, rest = _read_info(self._after(marker))
        return bool(_MARGIN.fullmatch(self._before(marker)) and (label or not rest))

    def _is_labelled(self, marker: Marker) -> bool:
        """Whether it opens a block, as opposed to closing one with prose after it."""
        info = self._after(marker).rstrip()
        is_a_name = info.isalnum() and info.islower() and not self._before(marker).strip()
        return is_a_name or bool(_read_info(info)[0])

    def _first_line(self, start: int, end: int | None) -> str:
        return prose.first_line(self._source[start:end])

    def _line_above(self, marker: Marker) -> str:
        return prose.last_line(self._text_up_to(marker))

    def _before(self, marker: Marker) -> str:
        return self._text_up_to(marker).rpartition("\n")[2]

    def _text_up_to(self, marker: Marker) -> str:
        return self._source[max(0, marker.start() - EXAMINED_CHARS) : marker.start()]

    def _after(self, marker: Marker) -> str:
        return self._source[marker.end() : marker.end() + EXAMINED_CHARS].partition("\n")[0]
