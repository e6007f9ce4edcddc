"""The arguments after `--`, which are the program's."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

_KEY = "remote_runtime.arguments"


class CommandWithArguments(TyperCommand):
    """Takes them off before parsing, since the parser does not tell where the `--` was."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = (each for each in self.params if isinstance(each, TyperOption))
        with_values = {flag for option in options if not option.is_flag for flag in option.opts}
        index = 0
        while index < len(args) and args[index] != "--":
            index += 2 if args[index] in with_values else 1  # a value may be `--` too
        ctx.meta[_KEY] = args[index + 1 :]
        return super().parse_args(ctx, args[:index])


def file_and_arguments(
    context: typer.Context, file: str | None, code: str | None
) -> tuple[str | None, list[str]]:
    """If no program came before `--`, the first word after it is the program's file."""
    words: list[str] = context.meta[_KEY]
    return (words[0], words[1:]) if file is None and code is None and words else (file, words)
