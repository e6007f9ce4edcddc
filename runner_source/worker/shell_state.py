"""What a session's shell keeps from step to step: variables, functions, aliases and its folder.

Each step is a shell of its own, so `exit`, `set -e` and traps cannot outlast it. It begins by
sourcing what the last one saved, and saves its own state as it exits.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from string import ascii_letters

_INPUT_PREFIX = "__input_"

# `$__state` is where the state is kept. Its records end in NULs, which no variable can hold.
_BASH = r"""
__save() {
    { set +euvx; builtin trap - ERR DEBUG RETURN; } 2>/dev/null
    local __name
    {
        builtin shopt -p; builtin printf '\0'
        for __name in NAMES; do builtin declare -p -- "$__name"; builtin printf '\0'; done
        unset -f __save __exit trap
        builtin declare -f; builtin alias -p; builtin umask -p
        builtin printf 'builtin cd -- %q; OLDPWD=%q\0' "$PWD" "${OLDPWD-}"
    } 2>/dev/null >|"$__state.new"
}
{ . "$__state"; } 2>/dev/null
for __name in "${!__input_@}"; do export "${__name#__input_}=${!__name}"; unset "$__name"; done
export -n __state
builtin trap '{ __save; } 2>/dev/null' EXIT
""".replace("NAMES", " ".join(f'"${{!{letter}@}}"' for letter in f"_{ascii_letters}"))
# A program's own EXIT trap would take the place of ours, so it is chained to it.
_CHAINING_TRAPS = r"""
trap() {
    builtin trap "$@" || return
    [[ $BASHPID == "$$" && $1 != -[lp] && $# != 0 ]] || return 0
    eval "set -- $(builtin trap -p EXIT)"
    [[ ${3-} == *__save* || ${3-} == __exit ]] || __own_exit=${3-}
    builtin trap __exit EXIT
}
__exit() {
    local __status=$?
    (__save)
    (exit "$__status") && :
    eval "$__own_exit"
}
"""
_POSIX = r"""
. "$__state"
__save() { { export -p; printf 'cd "$PWD"\n'; } >"$__state.new"; }
trap __save EXIT
"""
_DECLARATION = re.compile(rb"declare -([-\w]+) (\w+)")
_SHELLS_OWN = re.compile(
    rb"_|__(state|name|status|own_exit|input_\w+)|BASH(OPTS|PID|_(?!ENV$)\w+)?|COMP_WORDBREAKS"
    rb"|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME|GROUPS|HISTCMD|LINENO|OPTIND|PIPESTATUS"
    rb"|PPID|S?RANDOM|SECONDS|SHELLOPTS|SHLVL"
)


class ShellState:
    def __init__(self, folder: str, is_bash: bool) -> None:
        self._path = f"{folder}/.shell-{os.getpid()}"
        self._is_bash = is_bash
        self._saved = b""
        self._inputs: dict[str, str] = {}
        """Those that no step has saved yet."""

    def script_for(self, code: str) -> str:
        """Save the state where the shell will find it. Return a script that runs `$0` in it."""
        driver = _BASH if self._is_bash else _POSIX
        # A RETURN trap would go off as our `trap` function returned.
        if self._is_bash and "trap" in code and "RETURN" not in code:
            driver += _CHAINING_TRAPS
        with suppress(FileNotFoundError):  # A step that was stopped may have saved too late.
            os.unlink(f"{self._path}.new")
        for path, content in ((self._path, self._saved), (f"{self._path}.sh", driver.encode())):
            with open(path, "wb") as file:
                file.write(content)
        return '. "$__state.sh"; . "$0"'

    def environment(self, inputs: Mapping[str, str]) -> dict[str, str]:
        """Once there is a state, that has the whole environment, so that `unset` lasts too."""
        prefix = _INPUT_PREFIX if self._is_bash else ""
        given = {prefix + name: text for name, text in {**self._inputs, **inputs}.items()}
        inherited = {} if self._saved and self._is_bash else os.environ
        return {**inherited, **given, "__state": self._path}

    def note_inputs(self, inputs: Mapping[str, str]) -> None:
        self._inputs.update(inputs)

    def take_in(self) -> bool:
        """Take what the step saved. Return false if it saved nothing."""
        try:
            with open(f"{self._path}.new", "rb") as file:
                saved = file.read()
        except OSError:
            return False
        if saved.endswith(b"\0" if self._is_bash else b"\n"):
            self._saved, self._inputs = b"\n".join(map(_restorable, saved.split(b"\0"))), {}
            return True
        return False


def _restorable(record: bytes) -> bytes:
    """A constant is not kept constant, so that a step which declares it can be run again."""
    declaration = _DECLARATION.match(record)
    if declaration is None:
        return record
    if _SHELLS_OWN.fullmatch(declaration[2]):
        return b""
    attributes = declaration[1].replace(b"r", b"") or b"-"
    return b"declare -" + attributes + record[declaration.end(1) :]
