"""Turns Jupyter's `!command`, `%magic` and `%%magic` into calls on `Magics`, line for line."""

from __future__ import annotations

import re
import textwrap

MAGICS = "__magics__"
"""The built-in name through which translated code reaches `Magics`."""

_LINE_MAGICS = ("matplotlib", "time", "timeit", "cd", "env")
_CELL_MAGICS = {"bash": "bash", "sh": "bash", "timeit": "timeit", "writefile": "writefile"}
_ADVICE = {
    "pip conda uv mamba": "import a package that the sandbox already has",
    "load_ext reload_ext autoreload config precision xmode pylab": "leave it out",
    "ls cat cp mv rm mkdir rmdir pwd": "write `!{name}`",
    "system sx sc script perl ruby": "write `!command`, or use `subprocess.run`",
    "run load": "use `runpy.run_path(name)`, or import the file",
    "who whos who_ls": "use `dir()` or `globals()`",
    "reset reset_selective xdel": "use `del`",
    "pinfo pinfo2 pdoc psource pdef": "use `help()` or `inspect.getsource()`",
    "prun lprun": "use `cProfile.run()`",
    "memit mprun": "use `tracemalloc`",
    "capture": "use `contextlib.redirect_stdout`",
    "debug pdb tb": "use `traceback.print_exc()`",
    "html markdown latex svg": "call `display({{mime_type: text}}, raw=True)`",
    "python python3": "leave that line out",
    "set_env": "write `%env NAME=value`",
    "file": "write `%%writefile`",
    "sql": "use `sqlite3`, or the database's own driver",
    "bash sh writefile": "write `%%{name}` as the program's first line",
    " ".join(_LINE_MAGICS): "write `%{name}` on a line of its own",
}

_CELL = re.compile(r"(?:[ \t]*(?:#.*)?\n)*([ \t]*)%%(\w+)(.*)\n?")
_ESCAPED = re.compile(r"([ \t]*)(!!?(?!=)|%%?(?=[A-Za-z_]))((?:\\\n|.)*)")
_HELP = re.compile(r"[ \t]*(?:\?\??(?P<after>[\w.%*]+)|(?P<before>[\w.%*]+)\?\??)[ \t]*$", re.M)
_TOKEN = re.compile(
    r"""#.*|\\\n|[][(){}\n]|[-=<>!+*/%&|^@:]?="""
    r"""|'{3}(?:\\[\s\S]?|[^\\])*?(?:'{3}|\Z)|"{3}(?:\\[\s\S]?|[^\\])*?(?:"{3}|\Z)"""
    r"""|'(?:\\[\s\S]|[^\\'\n])*'?|"(?:\\[\s\S]|[^\\"\n])*"?"""
)


def translate(source: str) -> str:
    """Raise `SyntaxError` for a magic that is not supported. Anything else is left as it is."""
    parts, start = [], 0
    if cell := _CELL.match(source):
        name, arguments = cell[2], cell[3].strip()
        parts, start = [source[: cell.end(1)]], cell.end()
        if name in _CELL_MAGICS:
            body = textwrap.dedent(source[start:]) if cell[1] else source[start:]
            call = f"{MAGICS}.{_CELL_MAGICS[name]}({arguments!r}, {body!r})"
            return parts[0] + call + "\n" * source.count("\n", cell.end(1))
        if name != "time":
            raise _unsupported("%%", name, source, cell.start(2))
        if arguments and not arguments.startswith("#"):
            raise _error("`%%time` takes its code on the lines below it", source, cell.start(2))
        parts.append(f"{MAGICS}.time_the_rest()")
        start = cell.end(3)
    while start < len(source):
        if escaped := _ESCAPED.match(source, start):
            end = escaped.end()
            parts.append(_call_for(escaped) + "\n" * escaped[0].count("\n"))
        elif question := _HELP.match(source, start):
            name = question["before"] or question["after"]
            raise _error(f"`{name}?` is not supported; write `help({name})`", source, start)
        else:
            end = _end_of_python(source, start)
            parts.append(source[start:end])
        start = end
    return "".join(parts)


def _call_for(magic: re.Match[str]) -> str:
    space, escape, rest = magic[1], magic[2], magic[3].replace("\\\n", " ").strip()
    if escape.startswith("!"):
        is_captured = escape == "!!" or magic.string.endswith("=", 0, magic.start())
        return f"{space}{MAGICS}.{'capture' if is_captured else 'shell'}({rest!r})"
    name, *arguments = rest.split(None, 1)
    if escape == "%%" or name not in _LINE_MAGICS:
        raise _unsupported(escape, name, magic.string, magic.start())
    return f"{space}{MAGICS}.{name}({''.join(arguments)!r})"


def _end_of_python(source: str, start: int) -> int:
    """Find where a magic could next begin: after the statement, or after its first `=`.

    A line that goes on from an earlier one, in brackets or a string, is never a magic.
    """
    depth, has_assigned = 0, False
    for token in _TOKEN.finditer(source, start):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if depth <= 0 and token[0] == "\n":
            return token.end()
        if depth <= 0 and token[0] == "=" and not has_assigned:
            has_assigned = True
            if _ESCAPED.match(source, token.end()):
                return token.end()
    return len(source)


def _unsupported(escape: str, name: str, source: str, offset: int) -> SyntaxError:
    if escape == "%%" and (name == "time" or name in _CELL_MAGICS):
        problem = f"`%%{name}` must be the program's first line; run it as a program of its own"
        return _error(problem, source, offset)
    advice = next((text for names, text in _ADVICE.items() if name in names.split()), None)
    advice = advice.format(name=name) if advice else "write it as plain Python, or as `!command`"
    return _error(f"the magic `{escape}{name:.40}` is not supported; {advice}", source, offset)


def _error(message: str, source: str, offset: int) -> SyntaxError:
    return SyntaxError(message, (None, source.count("\n", 0, offset) + 1, 1, None))
