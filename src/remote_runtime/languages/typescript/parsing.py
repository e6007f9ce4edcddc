"""Gets from tree-sitter the tree that the official compiler would build.

Where the two disagree, a shadow of the source, of the same length, is changed to leave only the
right reading, and is parsed again. Output always comes from the real source, so a change that
falls in a string or a comment has no effect.
"""

import re

from remote_runtime.languages.typescript.edits import Edits
from remote_runtime.languages.typescript.misreadings import WORD_START, Corrector, plain_parameters
from remote_runtime.languages.typescript.program import SourceError
from remote_runtime.languages.typescript.syntax import Node, Reader

_MAX_PARSES = 12

_SOFT_KEYWORD = rb"(?:as|of|using|abstract|accessor|satisfies)(?![\w$])"
_AFTER_OPERAND = rb"(?: *+[-+*/%^&|<>=!?:;,.()\[\]}`]| ++(?:in|of|instanceof) (?![=<{]))"

# Valid code that the grammar rejects: the group is overwritten with the text, then the filler.
_WORKAROUNDS = [
    (re.compile(pattern), text, filler)
    for pattern, text, filler in (
        (rb"(\x00)", b"", b"_"),
        (rb"(\\[\\`$nrt])", b"", b"_"),
        (rb"\?(\.)\d", b"", b" "),
        (rb">(\?\.)\(", b"", b" "),
        # After `a <`, a number with a sign can only be a type to the grammar. A name can be either.
        (rb"[<,|&(\[?:] *+([-+] *+\.?\d(?:[eE][-+]\d|[\w.])*+)", b"", b"_"),
        (rb"\\(u(?![0-9a-fA-F]{4}|\{[0-9a-fA-F]+\})|x(?![0-9a-fA-F]{2}))", b"", b"_"),
        (rb"(?:[<,]|\*/)\s*+(in out|in|out)(?= ++[\w$]++ *+(?:[,>=\n]|extends\b))", b"", b" "),
        (rb"\n[ \t]*+(in out) (?=[A-Z])", b"", b" "),
        (rb"\bexport ++(type) *+\*", b"", b" "),
        (rb"""(\bimport\((?:"[\w@/.:-]*+"|'[\w@/.:-]*+')\))""", b"", b"_"),
        (rb"\b(abstract override|override abstract) ", b"abstract", b" "),
        (rb"\b(static declare) (?=[\w$#])", b"declare static", b" "),
        (rb"\n[ \t]*+(i)n(?:stanceof)?[\d_$]", b"", b"_"),
        (rb"\b(?:let|const|var) ++(?=" + _SOFT_KEYWORD + rb")(.)", b"", b"_"),
        (WORD_START + rb"(?=" + _SOFT_KEYWORD + rb" *+(?:[=;,:)\]}?]|\.[^\d]))(.)", b"", b"_"),
        (WORD_START + rb"(?=(?:using|abstract|accessor) *+(?:[(.+/<>&|!-]|\Z))(.)", b"", b"_"),
        (WORD_START + rb"(?=(?:using|interface)" + _AFTER_OPERAND + rb")(.)", b"", b"_"),
        (WORD_START + rb"(?=(?:abstract|undefined|yield) *+[-+*/%&|^]?=|abstract\[)(.)", b"", b"_"),
    )
]
_ACCESSOR = re.compile(rb"\baccessor ++[\w$#]")


def parse(reader: Reader, edits: Edits) -> Node:
    shadow = bytearray(edits.source)
    corrector = Corrector(reader, edits, shadow)
    tried_workarounds = False
    for _ in range(_MAX_PARSES):
        root, error = reader.read(bytes(shadow))
        if error is not None and not tried_workarounds:
            tried_workarounds = True
            if _apply_workarounds(shadow):
                continue
        if corrector.correct(root, failed=error is not None):
            continue
        if error is None:
            error = corrector.wrong_guess(root)
        if error is not None:
            raise _explain(reader, edits, bytes(shadow), error)
        return root
    raise SourceError("The program is too ambiguous to parse; add semicolons or parentheses", 1)


def _apply_workarounds(shadow: bytearray) -> bool:
    before = bytes(shadow)
    shadow[:] = plain_parameters(before)
    for pattern, text, filler in _WORKAROUNDS:
        for match in pattern.finditer(bytes(shadow)):
            start, end = match.span(1)
            shadow[start:end] = text.ljust(end - start, filler)
    return shadow != before


def _explain(reader: Reader, edits: Edits, shadow: bytes, offset: int) -> SourceError:
    if b"</" in shadow or b"/>" in shadow:
        root, error = reader.read(edits.source, jsx=True)
        element = next((node for node in root.walk() if node.kind.startswith("jsx_")), None)
        if element and error is None:
            return edits.unsupported(element, "JSX")
    line_start = edits.source.rfind(b"\n", 0, offset) + 1
    if _ACCESSOR.search(edits.source[line_start:].partition(b"\n")[0]):
        return edits.error(offset, "Unsupported syntax: `accessor` fields")
    near = edits.source[offset : offset + 40].partition(b"\n")[0].decode(errors="ignore").strip()
    if near:
        return edits.error(offset, f"Invalid syntax near `{near}`")
    return edits.error(offset, "Invalid syntax: something is missing at the end of the line")
