"""Reads and changes a shell's state item by item.

The shell itself does both, in a child process, so nothing here has to parse its quoting. An item's
name says what it is: `total`, `greet()`, `alias ll`, `shopt extglob` or `the umask`.
"""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple, Optional, Union

from runner_source.worker.shell_state import DECLARATION, ShellState

Value = Union[str, dict[str, str], None]


class Item(NamedTuple):
    value: Value
    """An array is a map. `None` is for a variable that is declared and has no value."""
    attributes: str = ""
    """The letters that `declare` takes."""


Changes = Mapping[str, Optional[Item]]
"""`None` removes the item."""

FOLDER = "PWD"
UMASK = "the umask"
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_EXPORT = re.compile(rb"^export (\w+)", re.MULTILINE)
_RUNNER_FUNCTIONS = ("__save", "__leave_functions", "trap")
_PRINT = r"builtin printf '%s\0'"
_PRINT_THE_REST = r"""
builtin umask; builtin printf '\0'; builtin shopt -p; builtin printf '\0'
builtin printf '%s\0' "${#BASH_ALIASES[@]}" "${!BASH_ALIASES[@]}" "${BASH_ALIASES[@]}"
builtin declare -F >|"$0.names"
while IFS=' ' builtin read -r _ __level __name; do
    builtin printf '%s\0' "$__name" "$__level"; builtin declare -f -- "$__name"; builtin printf '\0'
done <"$0.names"
"""
# Functions are defined with these as they are when a step's state is loaded.
_PARSING_OPTIONS = {"shopt extglob": Item("on"), "shopt expand_aliases": Item("off")}


class ShellItems:
    """`scratch` is a folder that this may fill."""

    def __init__(self, shell: str, state: ShellState, scratch: str) -> None:
        self._shell = shell
        self._state = state
        self._script = f"{scratch}/script"

    def read(self) -> dict[str, Item]:
        state = self._state
        if not state.records:
            self._run_as_step([])
        items = self._read_bash() if state.is_bash else self._read_posix()
        return {**items, **{name: Item(text, "x") for name, text in state.inputs.items()}}

    def change(self, changes: Changes, current: Mapping[str, Item]) -> None:
        """A change that the shell refuses is passed over, so read the state again to find out."""
        # The folder goes first, since `cd` sets OLDPWD.
        names = sorted(changes, key=lambda name: (name != FOLDER, name.startswith("shopt ")))
        ordered = [(name, changes[name]) for name in names]
        if not self._state.is_bash:
            self._run_as_step([_posix_command(*change) for change in ordered])
            return
        last = [(name, changes.get(name) or current[name]) for name in _PARSING_OPTIONS]
        commands = (_bash_command(*each) for each in (*_PARSING_OPTIONS.items(), *ordered, *last))
        self._run_as_step([f"builtin eval {_quote(command)}" for command in commands])

    def _read_bash(self) -> dict[str, Item]:
        declarations = filter(None, map(DECLARATION.match, self._state.records))
        variables = [(it[2].decode(), it[1].decode().strip("-"), it[3]) for it in declarations]
        commands = [
            f"{_PRINT} {_expansion(name, attributes)}"
            for name, attributes, has_value in variables
            if has_value
        ]
        fields = self._fields_printed_by([*commands, _PRINT_THE_REST])
        items = {}
        for name, attributes, has_value in variables:
            take = _take_array if "a" in attributes.lower() else next
            items[name] = Item(take(fields) if has_value else None, "".join(sorted(attributes)))
        items[UMASK] = Item(next(fields).strip())
        for switch, name in re.findall(r"shopt -([su]) (\w+)", next(fields)):
            items[f"shopt {name}"] = Item("on" if switch == "s" else "off")
        items.update({f"alias {name}": Item(text) for name, text in _take_array(fields).items()})
        for name, attributes, text in zip(fields, fields, fields):
            if name not in _RUNNER_FUNCTIONS:
                items[f"{name}()"] = Item(text, "x" * ("x" in attributes))
        return items

    def _read_posix(self) -> dict[str, Item]:
        # A line inside a value can look like an `export`, so the shell says which names are set.
        found = _EXPORT.findall(b"\n".join(self._state.records))
        names = [*filter(VARIABLE.fullmatch, map(bytes.decode, found))]
        fields = self._fields_printed_by([f'printf "%s\\0" "${{{it}+=}}${it}"' for it in names])
        return {
            name: Item(field[1:], "x")
            for name, field in zip(names, fields)
            if field and name not in ("_", "__state", "SHLVL")
        }

    def _fields_printed_by(self, commands: list[str]) -> Iterator[str]:
        """The braces have it all parsed before the state can define any alias."""
        self._state.script_for("")
        output = f"{self._script}.out"
        lines = ['{ . "$__state"', *commands, f"}} >{_quote(output)}"]
        self._run([self._script], lines)
        with open(output, "rb") as file:
            return map(os.fsdecode, file.read().split(b"\0")[:-1])

    def _run_as_step(self, commands: list[str]) -> None:
        self._run(["-c", self._state.script_for(""), self._script], ["{ :", *commands, "}"])
        if not self._state.load_saved():
            raise OSError("the shell ended before it had written its state")

    def _run(self, arguments: list[str], lines: list[str]) -> None:
        with open(self._script, "wb") as file:
            file.write(os.fsencode("\n".join(lines) + "\n"))
        silence = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
        argv, environment = [self._shell, *arguments], self._state.environment({})
        pid = os.posix_spawn(self._shell, argv, environment, file_actions=silence)
        try:
            status = os.waitpid(pid, 0)[1]
        except KeyboardInterrupt:
            os.kill(pid, signal.SIGKILL)
            raise
        if os.WIFSIGNALED(status):
            raise OSError(f"the shell was killed by signal {os.WTERMSIG(status)}")


def _expansion(name: str, attributes: str) -> str:
    if "a" in attributes.lower():
        return f'"${{#{name}[@]}}" "${{!{name}[@]}}" "${{{name}[@]}}"'
    return f'"${{!{name}}}"' if "n" in attributes else f'"${name}"'


def _take_array(fields: Iterator[str]) -> dict[str, str]:
    keys = list(islice(fields, int(next(fields))))
    return dict(zip(keys, fields))


def _bash_command(name: str, item: Item | None) -> str:
    value, attributes = item or Item(None)
    kind, _, word = name.partition(" ")
    if name.endswith("()"):
        if item is None:
            return f"builtin unset -f -- {_quote(name[:-2])}"
        export = f"builtin export -f -- {_quote(name[:-2])}" if attributes else ""
        # With the keyword, a function can have the name of a reserved word.
        return f"function {str(value).removeprefix('function ')}\n{export}"
    if kind == "alias" and word:
        return f"builtin {'alias' if item else 'unalias'} -- {_quote(word)}" + _assignment(value)
    if kind == "shopt" and word:
        return f"builtin shopt -{'s' if value == 'on' else 'u'} -- {_quote(word)}"
    if name == UMASK or (name == FOLDER and item):
        return f"builtin {'cd' if name == FOLDER else 'umask'} -- {_quote(str(value))}"
    unset = f"builtin unset -v {name}"
    if item is None:
        return unset
    declare = f"{unset}; builtin declare -{attributes or '-'} {name}"
    if not isinstance(value, dict):
        return declare + _assignment(value)
    elements = " ".join(f"[{_quote(key)}]={_quote(text)}" for key, text in value.items())
    return f"{declare}; {name}=({elements})"


def _posix_command(name: str, item: Item | None) -> str:
    """`sh` keeps only what is exported, and its folder."""
    if item is None or not (isinstance(item.value, str) and "x" in item.attributes):
        return ":"
    if name == FOLDER:
        return f"cd -- {_quote(item.value)}"
    return f"command export {name}={_quote(item.value)}" if VARIABLE.fullmatch(name) else ":"


def _assignment(value: object) -> str:
    return f"={_quote(value)}" if isinstance(value, str) else ""


def _quote(text: str) -> str:
    """Unlike `shlex.quote`, this leaves no word bare."""
    return "'" + text.replace("'", "'\\''") + "'"
