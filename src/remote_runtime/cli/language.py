"""Which language a program is in."""

import re
from pathlib import PurePath

from remote_runtime.cli.status import MisuseError

_NAMES = ("python", "typescript", "javascript", "shell")
_BY_EXTENSION = {
    ".py": "python",
    **dict.fromkeys([".ts", ".mts", ".cts", ".js", ".mjs", ".cjs"], "typescript"),
    **dict.fromkeys([".sh", ".bash"], "shell"),
}
_BY_INTERPRETER = {
    **dict.fromkeys(["python", "pypy"], "python"),
    **dict.fromkeys(["node", "nodejs", "tsx", "ts-node", "deno", "bun"], "typescript"),
    **dict.fromkeys(["sh", "bash", "dash"], "shell"),
}


def language_of(flag: str | None, file: str | None, head: str) -> str:
    """By `--language`, else the extension, else the shebang that `head` starts with."""
    if flag is not None:
        if (name := flag.strip().lower()) not in _NAMES:
            raise MisuseError(f"--language: expected one of {', '.join(_NAMES)}, not {flag!r}")
        return name
    return _BY_EXTENSION.get(PurePath(file or "").suffix.lower()) or _by_shebang(head) or "python"


def _by_shebang(head: str) -> str | None:
    shebang = re.match(r"#!([^\r\n]*)", head)
    # Any word may be the interpreter, since `env` and its options can come first.
    for word in shebang[1].split() if shebang else ():
        if language := _BY_INTERPRETER.get(PurePath(word).name.rstrip("0123456789.")):
            return language
    return None
