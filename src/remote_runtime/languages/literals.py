"""Finds the fence markers that are outside a language's strings, comments and here-documents.

This runs on the event loop, so regular expressions do the walking and never backtrack. Python
takes a step only where things nest, and the steps are counted.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

MARKER = re.compile(r"```+|~~~+")

_MAX_STEPS = 20_000
_MAX_MARGIN = 16
_SPARE_CHARACTERS = 256 * 1024  # since a wrong guess means reading a part again


class ScanLimitError(Exception):
    """Reading on would hold up the event loop."""


class UnterminatedError(Exception):
    def __init__(self, start: int) -> None:
        self.start = start
        """Where the string, comment or here-document that never ends begins."""


def _any_of(*patterns: str) -> str:
    # Before Python 3.11.5, a possessive repeat loses its place unless its body is atomic.
    return f"(?:(?>{'|'.join(patterns)}))*+"


def _text(stops: str, *others: str) -> str:
    """Anything up to one of `stops` that is neither escaped nor part of one of `others`."""
    return _any_of(rf"[^{stops}\\]++", r"\\[\s\S]?", *others)


def _quoted(quote: str) -> str:
    return quote + _text(quote + r"\n") + quote


_SHORT_STRING = _quoted("'") + "|" + _quoted('"')
_TILDES = "~~?+(?!~)"


def _python_string(quote: str) -> str:
    """From Python 3.12, the fields of an f-string can hold strings with the same quotes."""
    field = r"\{\{|\{" + _any_of(r"""[^{}'":\n]++|:(?:['"][<>^])?""", _SHORT_STRING)
    formatted = "(?:(?<=[fF].)|(?<=[fF][rR].))" + _text(quote + r"\n{", field)
    plain = _text(quote + r"\n") + quote
    return f"{quote}(?!{quote * 2})(?:{formatted}{quote}?|{plain}|)"


_LONG_STRING = "|".join(q * 3 + _text(q, f"{q}(?!{q}{q})") + q * 3 for q in "'\"")
_PYTHON = (
    _python_string("'"),
    _python_string('"'),
    "#.*",
    r"!(?:(?<![\w)]!)(?!=).*)?",  # a notebook's `!command`
    r"`(?!``)(?:[^`\n]*+`(?!`))?",  # never Python, but prose has inline code
    _TILDES,
)

_AFTER_KEYWORD = "|".join(
    f"(?<={word} /)|(?<={word}/)" for word in ("return", "case", "typeof", "yield", "else")
)
_DIVISION = rf"""(?<=\s/)(?<![=(,:&|] /) |(?:(?<=[\w)\]"'`+]/)|(?<=[\w\]] /))(?!{_AFTER_KEYWORD})"""
_REGULAR_EXPRESSION = _text(r"/\[\n", r"\[" + _text(r"\]\n")) + "/?"
_TYPESCRIPT = (
    rf"/(?:/.*|\*(?s:.*?)\*/|(?!\*)(?:{_DIVISION}|{_REGULAR_EXPRESSION}))",
    _SHORT_STRING,
    "['\"]",
    # In tag```text` the marker is an empty template, and the start of another.
    r"``(?<=\S``)(?=`[^`]*+`(?:[\s;),]|\Z))",
    r"``(?=`[^`\n]*+`[^`\n]*+$|`[^`]*+`[^`]*+\Z)",
    "`(?!``)" + _text("`$", r"\$(?!\{)", r"\$\{[\w. ]*+\}") + "`",
    _TILDES,
)

_PARAMETER = r"""\$\{[^{}'"`\n]*+\}"""
_IN_DOUBLE_QUOTES = (_PARAMETER, r"\$(?![({])")
_SHELL = (
    # An apostrophe, or the inches in 5", opens no string that could hide a fence.
    r"'(?<=[a-zA-Z]')(?=(?:s|t|d|m|ll|re|ve)[\s,.:!?]| )" + _any_of("[^'`]++", "`(?!``)") + "'?",
    r'"(?<=\d")(?= [^"`]*+```)',
    "'[^']*+'",
    '"' + _text('"$', *_IN_DOUBLE_QUOTES) + '"',
    r"#(?:(?<![^\s;&|(]#).*)?",
    r"\$'" + _text("'") + "'",
    _PARAMETER,
    r"\$\$?",
    r"```(?:(?<==```)|(?<=echo ```))[^`\n]++```(?!`)",  # a substitution between two empty ones
    "`(?!``)(?:" + _text("`") + r"`(?:(?!``)|(?<=\S`)(?=```)))?",
    r"\(\(" + _any_of(r"[^()`]++", r"\([^()`]*+\)") + r"\)\)",  # in arithmetic, << is a shift
    r"<(?:<<|(?!<))",
    _TILDES,
)
_HERE_DOCUMENT = (
    r"""<<(?P<tabs>-)?[ \t]*+\\?(?P<quote>['"])?"""
    r"""(?P<word>(?(quote)[^'"\n]{1,80}+|[^\s'"`;&|<>()\]]{1,80}+(?!\])))"""
)


class _Context(NamedTuple):
    skips: str
    """All that can be passed over without a step."""
    opens: dict[str, str]
    """The context that each token leads into."""
    closer: str = ""


_CONTEXTS = {
    "python": _Context(_text("'\"#!`~", *_PYTHON, _LONG_STRING), {}),
    "typescript": _Context(_text("'\"/`~", *_TYPESCRIPT), {"`": "template"}),
    "template": _Context(_text("`$", r"\$(?!\{)"), {"${": "field"}, "`"),
    "field": _Context(_text("'\"/`~{}", *_TYPESCRIPT), {"`": "template", "{": "field"}, "}"),
    "shell": _Context(_text("'\"#$`(<~", r"\(\({4,}+", *_SHELL, r"\("), {'"': "quotes"}),
    "quotes": _Context(_text('"$', *_IN_DOUBLE_QUOTES), {"$(": "command", "${": "default"}, '"'),
    "command": _Context(_text("'\"#$`()<~", *_SHELL), {'"': "quotes", "(": "command"}, ")"),
    "default": _Context(_text("\"'}", r"""'[^'"\n]*+'|'"'|'"""), {'"': "quotes"}, "}"),
}


@cache
def _next_token(name: str) -> re.Pattern[str]:
    """Compiled on first use, since most sources have no marker."""
    skips, opens, closer = _CONTEXTS[name]
    tokens = [re.escape(token) for token in (*opens, closer) if token]
    if name != "template":
        tokens[:0] = [MARKER.pattern, "<<"]
    return re.compile(f"{skips}({'|'.join(tokens)}|)", re.MULTILINE)


@cache
def _here_document(margin: int) -> re.Pattern[str]:
    indent = rf"[ \t>]{{0,{margin}}}(?(tabs)\t*+)"
    body = rf"(?P<body>\n(?s:.*?)^{indent}(?P=word)(?=$|```))?"
    return re.compile(f"{_HERE_DOCUMENT}.*+{body}", re.MULTILINE)


class Scanner:
    def __init__(self, source: str) -> None:
        self._source = source
        self._last_marker = max(source.rfind("```"), source.rfind("~~~"))
        self._steps = _MAX_STEPS
        self._characters = len(source) + _SPARE_CHARACTERS
        self._tokens: dict[tuple[str, int, int], re.Match[str]] = {}

    def spend(self, steps: int, characters: int = 0) -> None:
        self._steps -= steps
        self._characters -= characters
        if self._steps < 0 or self._characters < 0:
            raise ScanLimitError

    def markers(
        self, language: str, start: int, end: int, margin: int = 0
    ) -> Iterator[re.Match[str]]:
        """Yield the markers that are in code. Raise `UnterminatedError` if a literal never ends."""
        source, position = self._source, start
        stack = [(language, start)]
        limit = resume = end  # the bodies of this line's here-documents lie between these
        while position <= self._last_marker + 2:
            name = stack[-1][0]
            found = self._token(name, position, limit)
            token, at, position = found[1], found.start(1), found.end()
            if not token and limit < end:
                position, limit, resume = resume, end, end
            elif not token:
                if len(stack) > 1 or position < end:
                    raise UnterminatedError(stack[1][1] if len(stack) > 1 else position)
                return
            elif token == _CONTEXTS[name].closer:
                stack.pop()
            elif token in _CONTEXTS[name].opens:
                stack.append((_CONTEXTS[name].opens[token], at))
            elif marker := MARKER.match(source, at, position):
                yield marker
            elif document := _here_document(min(margin, _MAX_MARGIN)).match(source, at, end):
                self.spend(1, document.end() - position)
                if document["body"] is None:
                    raise UnterminatedError(at)
                resume = max(resume, document.end()) if limit < end else document.end()
                limit = document.start("body")

    def _token(self, context: str, start: int, end: int) -> re.Match[str]:
        """Tokens are kept, since a first block is read both as the whole program and as a part."""
        found = self._tokens.get((context, start, end))
        if found is None:
            found = _next_token(context).match(self._source, start, end)
            assert found is not None  # the pattern can match nothing
            self._tokens[context, start, end] = found
            self.spend(0, found.end() - start)
        self.spend(1)
        return found


def dedent_python(code: str, indent: str) -> str:
    """Take `indent` off each line that does not begin inside a string."""
    if not indent or not any(opener in code for opener in ("'''", '"""', "\\\n")):
        return code.replace("\n" + indent, "\n")
    pieces = re.findall("(" + _text("'\"#!`~", *_PYTHON) + rf")({_LONG_STRING}|(?s:.*))", code)
    return "".join([lines.replace("\n" + indent, "\n") + string for lines, string in pieces])
