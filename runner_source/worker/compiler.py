"""Compiles a program so that it has a result. Its lines keep their numbers and their text."""

from __future__ import annotations
import __future__

import ast
import linecache
from types import CodeType
from typing import NamedTuple

from remote_runtime.protocol.messages import uncalled_functions_note
from runner_source.worker.returns import Returns

_INDENT_HEADER = "if 1:\n"
_BUFFER_BYTES = 4096  # Given a size, `open` does not ask whether the file is a terminal.
_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


class Compiled(NamedTuple):
    body: CodeType | None
    last_expression: CodeType | None
    ends_in_semicolon: bool
    hidden_names: list[str]
    has_magics: bool
    statements: list[ast.stmt]

    def note_on_uncalled_functions(self) -> str | None:
        """A decorator counts as a use, since it may have registered or called the function."""
        if self.has_magics:  # whose arguments may use any function
            return None
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
        names = {
            each: each.name
            for each in self.statements
            if isinstance(each, kinds) and not each.decorator_list
        }
        used = {
            node.id
            for statement in (self.statements if names else ())
            for node in ast.walk(statement)
            if isinstance(node, ast.Name) and node.id != names.get(statement)  # type: ignore[call-overload]
        }
        return uncalled_functions_note([name for name in names.values() if name not in used])


class Compiler:
    """Compiles a session's programs. What one imports from `__future__` holds for the rest."""

    def __init__(self) -> None:
        self._future_flags = 0

    def compile(self, source: str, path: str, is_script: bool) -> Compiled:
        """Compile `source`, and save it at `path` for the child interpreters that import it."""
        lines = [line + "\n" for line in source.split("\n")]
        first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
        header = _INDENT_HEADER if first.startswith((" ", "\t")) else ""
        with open(path, "wb", buffering=_BUFFER_BYTES) as file:
            file.write((header + source).encode())
        linecache.cache[path] = (len(source), None, lines, path)
        try:
            python, statements = self._parse_with_magics(source, header, path, is_script)
            return self._compile(statements, python, path, is_script, python is not source)
        except SyntaxError as error:
            error.filename = error.filename or path
            if error.lineno is not None and 0 < error.lineno <= len(lines):
                error.text = lines[error.lineno - 1]
            raise

    def _parse_with_magics(
        self, source: str, header: str, path: str, is_script: bool
    ) -> tuple[str, list[ast.stmt]]:
        """Return the source as plain Python, and its statements."""
        try:
            return source, self._parse(source, header, path)
        except SyntaxError as error:
            first_error = error
        from runner_source.notebook.syntax import translate

        if is_script or (python := translate(source)) == source:
            raise first_error
        return python, self._parse(python, header, path)

    def _parse(self, source: str, header: str, path: str) -> list[ast.stmt]:
        """Parse indented source as a block: dedenting would change its multi-line strings."""
        flags = ast.PyCF_ONLY_AST | self._future_flags
        try:
            module: ast.Module = compile(header + source, path, "exec", flags, dont_inherit=True)
        except SyntaxError as error:
            for field in ("lineno", "end_lineno") if header else ():
                if line := getattr(error, field, None):
                    setattr(error, field, line - 1)
            raise
        if not header:
            return module.body
        block, *unindented = module.body
        if unindented or not isinstance(block, ast.If) or block.orelse:
            return self._parse(source, "", path)  # not uniform after all: let Python say so
        return ast.increment_lineno(block, -1).body

    def _compile(
        self, statements: list[ast.stmt], source: str, path: str, is_script: bool, has_magics: bool
    ) -> Compiled:
        def to_code(tree: ast.Module | ast.Expression, mode: str) -> CodeType:
            flags = self._future_flags | (0 if is_script else ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            code: CodeType = compile(tree, path, mode, flags, dont_inherit=True)
            self._future_flags |= code.co_flags & _FUTURE_FLAGS
            return code

        last = statements[-1] if statements else None
        last = last if isinstance(last, ast.Expr) and not is_script else None
        module = ast.Module(statements[:-1] if last else statements[:], [])
        returns = Returns(path)
        if "return" in source and not is_script:
            returns.rewrite(module)
        return Compiled(
            body=to_code(module, "exec") if module.body else None,
            last_expression=to_code(ast.Expression(last.value), "eval") if last else None,
            ends_in_semicolon=last is not None and _is_followed_by_semicolon(last, source),
            hidden_names=returns.hidden_names,
            has_magics=has_magics,
            statements=statements,
        )


def _is_followed_by_semicolon(statement: ast.stmt, source: str) -> bool:
    if ";" not in source or statement.end_lineno is None:
        return False
    line = source.split("\n")[statement.end_lineno - 1].encode()
    return line[statement.end_col_offset :].lstrip().startswith(b";")
