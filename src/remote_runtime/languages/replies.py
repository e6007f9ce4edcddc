"""Takes the program out of a model's reply in Markdown, and keeps its line numbers."""

from remote_runtime.languages.fences import Block, Reply, outer_block
from remote_runtime.languages.literals import ScanLimitError, dedent_python
from remote_runtime.languages.prose import first_line

_MAX_NOTES = 5
_QUOTED_CHARACTERS = 60
_SCAN_LIMIT_NOTE = (
    "Nothing was run: the source has too many fences or nested quotes to find its code in."
    " Send it with no fences, and give any Markdown that it needs as a file."
)


def program_in(source: str, language: str) -> tuple[str, tuple[str, ...]]:
    """Return the code, and notes on what was left out."""
    try:
        blocks = Reply(source, language).program()
    except ScanLimitError:
        outer = outer_block(source)
        blocks = [outer] if outer else None
        # The other languages refuse a stray fence, but a shell would run it.
        if language == "shell" and "```" in (source[outer.start : outer.end] if outer else source):
            return "exit 2\n", (_SCAN_LIMIT_NOTE,)
    if blocks is None:
        return source, ()
    return _code(source, blocks, language), _notes(source, blocks)


def _code(source: str, blocks: list[Block], language: str) -> str:
    parts: list[str] = []
    position = 0
    for block in blocks:
        code = source[block.start : block.end]
        if block.margin:
            code = code.replace(f"\n{block.margin.rstrip()}\n", "\n\n")
            code = code.replace(f"\n{block.margin}", "\n")
        if language == "python" and len(blocks) > 1:
            line = first_line(code)
            code = dedent_python(code, line.removesuffix(line.lstrip()))
        gap = "\n" * source.count("\n", position, block.start)
        shares_a_line = parts and not (gap or parts[-1].endswith("\n") or code.startswith("\n"))
        parts += ["; " if shares_a_line else gap, code]
        position = block.end
    return "".join(parts) + "\n"


def _notes(source: str, blocks: list[Block]) -> tuple[str, ...]:
    """One note for each stretch that holds more than markers, outside the blocks."""
    starts = [0, *(block.closes for block in blocks)]
    ends = [*(block.opens for block in blocks), len(source)]
    notes: list[str] = []
    for start, end in zip(starts, ends, strict=True):
        stretch = source[start:end].lstrip()
        if not stretch.strip("`~> \t\n"):
            continue
        first, text = source.count("\n", 0, end - len(stretch)) + 1, stretch.rstrip()
        if len(notes) == _MAX_NOTES:
            return (*notes, f"More was left out in the same way, from line {first} on.")
        last = first + text.count("\n")
        lines = f"Line {first} was" if first == last else f"Lines {first} to {last} were"
        quote = text[:_QUOTED_CHARACTERS] + "..." * (len(text) > _QUOTED_CHARACTERS)
        notes.append(f"{lines} left out and not run, being outside the code's fences: {quote!r}.")
    return tuple(notes)
