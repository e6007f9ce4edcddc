"""The packages that a program asks for in its own text: `%pip install`, or a PEP 723 header."""

import re
from collections.abc import Iterator

_MAX_HEADER_CHARACTERS = 16 * 1024

# These are compiled on first use, since most programs ask for nothing. None of them backtracks:
# a string that never ends is taken to run to the end of its line, or of the program.
_STRINGS = "|".join(
    rf"{q}{q}{q}(?:(?>[^{q}\\]++|\\[\s\S]?|{q}(?!{q}{q})))*+(?:{q}{q}{q})?"
    rf"|{q}(?:(?>[^{q}\\\n]++|\\[\s\S]?))*+{q}?"
    for q in "'\""
)
_PART_OF_PROGRAM = (
    r"(?m)^(?P<header># /// script[ \t]*+$(?:(?>\n#(?: .*+)?$))*+)"
    r"|^[ \t]*+(?:!!?(?!=)|%(?=[A-Za-z]))(?P<command>(?:(?>\\\n|.))*+)"
    rf"|#.*+|{_STRINGS}"
)
_CELL_OF_OTHER_TEXT = r"(?:(?>[ \t]*+(?:#.*+)?\n))*+[ \t]*+%%(?!time\b)\w"
_PART_OF_COMMAND = (
    r"#.*+|[\d&]?>>?+(?!=)(?:&\d|\s*+[^\s;|&]++)"  # a comment, or a redirection
    r"|(?P<separator>[;|&]++)"
    r"""|(?P<word>(?:(?>'[^']*+'|"[^"]*+"|[^\s;|&]))++)"""
)
_ONE_COMMAND = r"""(?:(?>'[^']*+'|"[^"]*+"|#.*+|&>|>&|[^;|&]))++"""
_PIP_INSTALL = r"(?:(?:python[\d.]*|\{sys\.executable\}) -m )?(?:uv )?pip[\d.]* (?:-\S+ )*install"
_HARMLESS_OPTION = (
    r"-[qUv]++|--(?:quiet|verbose|upgrade|user|system|no-cache|no-cache-dir|no-input|no-color"
    r"|prefer-binary|only-binary=:all:|break-system-packages|disable-pip-version-check"
    r"|no-warn-script-location|root-user-action=ignore|progress-bar=off)"
)


def asked_by(code: str, language: str) -> list[str]:
    """The unchecked words of a PEP 723 header's `dependencies`, and of `%pip install` lines.

    Raises `ValueError` if the header is malformed.
    """
    if language != "python" or ("pip" not in code and "# ///" not in code):
        return []
    code = code.replace("\r\n", "\n")
    if re.match(_CELL_OF_OTHER_TEXT, code):
        return []
    words: list[str] = []
    has_header = False
    for part in re.finditer(_PART_OF_PROGRAM, code):
        if part["command"] and "pip" in part["command"]:
            words += _installed_by(part["command"])
        elif part["header"] and (toml := _content_of(part["header"])) is not None:
            if has_header:
                raise ValueError("the program has two `# /// script` headers; merge them into one")
            words += _dependencies_in(toml)
            has_header = True
    return words


def without_installs(code: str) -> str:
    """The program with its `pip install` commands doing nothing. Its lines keep their numbers."""

    def replace_command(command: re.Match[str]) -> str:
        text = command[0]
        is_install = re.match(rf"\s*{_PIP_INSTALL}\b", " ".join(text.split()))
        return "true " if is_install else text

    def replace_part(part: re.Match[str]) -> str:
        if not (part["command"] and "pip" in part["command"]):
            return part[0]
        line = part["command"].replace("\\\n", " ")
        rest = re.sub(_ONE_COMMAND, replace_command, line)
        if rest == line:
            return part[0]
        indentation = part[0][: len(part[0]) - len(part[0].lstrip())]
        kept = "pass" if rest.strip() == "true" else f"!{rest}"
        return indentation + kept + "\n" * part[0].count("\n")

    if "pip" not in code or re.match(_CELL_OF_OTHER_TEXT, code := code.replace("\r\n", "\n")):
        return code
    return re.sub(_PART_OF_PROGRAM, replace_part, code)


def _content_of(comments: str) -> str | None:
    """PEP 723 ends a header at the last `# ///` of its comments, and ignores one with no end."""
    lines = [line[2:].rstrip() for line in comments.split("\n")[1:]]
    ends = [number for number, line in enumerate(lines) if line == "///"]
    return "\n".join(lines[: ends[-1]]) if ends else None


def _dependencies_in(toml: str) -> list[str]:
    import tomllib

    header, example = "the `# /// script` header", 'write `# dependencies = ["polars>=1"]`'
    if len(toml) > _MAX_HEADER_CHARACTERS:
        raise ValueError(f"{header} is over {_MAX_HEADER_CHARACTERS} characters; shorten it")
    try:
        listed = tomllib.loads(toml).get("dependencies", [])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{header} is not valid TOML ({error!s:.200}); {example}") from None
    if not isinstance(listed, list) or not all(isinstance(text, str) for text in listed):
        raise ValueError(f"`dependencies` in {header} is not a list of strings; {example}")
    return listed


def _installed_by(line: str) -> Iterator[str]:
    """Unlike a shell, this takes the `>=` of an unquoted `polars>=1` as it was meant."""
    commands: list[list[str]] = [[]]
    for part in re.finditer(_PART_OF_COMMAND, line.replace("\\\n", " ")):
        if part["separator"]:
            commands.append([])
        elif part["word"]:
            commands[-1].append(re.sub(r"""(['"])(.*?)\1""", r"\2", part["word"]))
    for words in commands:
        start = words.index("install") + 1 if "install" in words else 0
        if re.fullmatch(_PIP_INSTALL, " ".join(words[:start])):
            options = [word for word in words[:start] if word.startswith("-") and word != "-m"]
            for word in options + words[start:]:
                if not re.fullmatch(_HARMLESS_OPTION, word):
                    yield word
