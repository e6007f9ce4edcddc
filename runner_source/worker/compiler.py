"""Compiles a program so that it has a result. Only its syntax tree changes, never its text."""

from __future__ import annotations

import ast
import linecache
from types import CodeType
from typing import Any, NamedTuple

RETURNED = "<returned>"
"""The global that holds `(value,)` after a top-level `return`. No program can spell it."""

_INDENT_HEADER = "if 1:\n"
_BUFFER_BYTES = 4096  # Given a size, `open` does not ask whether the file is a terminal.


class Compiled(NamedTuple):
    body: CodeType
    last_expression: CodeType | None
    may_return: bool


def compile_program(source: str, path: str) -> Compiled:
    """Compile `source`, and save it at `path` for the child interpreters that import it."""
    lines = [line + "\n" for line in source.split("\n")]
    first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
    indented = first.startswith((" ", "\t"))
    with open(path, "wb", buffering=_BUFFER_BYTES) as file:
        file.write((_INDENT_HEADER + source if indented else source).encode())
    linecache.cache[path] = (len(source), None, lines, path)
    try:
        statements = _parse_indented(source, path) if indented else ast.parse(source, path).body
        return _compile(statements, path, may_return="return" in source)
    except SyntaxError as error:
        if error.lineno is not None and 0 < error.lineno <= len(lines):
            error.text = lines[error.lineno - 1]
        raise


def _parse_indented(source: str, path: str) -> list[ast.stmt]:
    """Parse it as a block: removing the indentation would change its multi-line strings."""
    try:
        block, *unindented = ast.parse(_INDENT_HEADER + source, path).body
    except SyntaxError as error:
        for field in ("lineno", "end_lineno"):
            if line := getattr(error, field, None):
                setattr(error, field, line - 1)
        raise
    if unindented or not isinstance(block, ast.If) or block.orelse:
        return ast.parse(source, path).body  # not uniform after all: let Python say so
    return ast.increment_lineno(block, -1).body


def _compile(statements: list[ast.stmt], path: str, *, may_return: bool) -> Compiled:
    def to_code(tree: ast.Module | ast.Expression, mode: str) -> CodeType:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code: CodeType = compile(tree, path, mode, flags, dont_inherit=True)
        return code

    last = statements[-1] if statements else None
    expression = None
    if isinstance(last, ast.Expr):
        expression, statements = last.value, statements[:-1]
    module = ast.Module(statements, [])
    returns = _Returns(path)
    if may_return:
        returns.rewrite(module)
    body = to_code(module, "exec")
    value = to_code(ast.Expression(expression), "eval") if expression else None
    return Compiled(body, value, returns.count > 0)


class _Returns(ast.NodeTransformer):
    """Turns a top-level `return` into a `break` out of a loop around the whole program.

    A function around it would make its globals local, and an exception could be caught.
    """

    def __init__(self, path: str) -> None:
        self.count = 0
        self._path = path
        self._loop_depth = 0

    def rewrite(self, module: ast.Module) -> None:
        for place, statement in enumerate(module.body):
            rewritten = self._block([statement])
            if self.count:
                rest = rewritten + self._block(module.body[place + 1 :])
                loop = ast.While(ast.Constant(True), [*rest, ast.Break()], [])
                module.body[place:] = [ast.copy_location(loop, statement)]
                ast.fix_missing_locations(module)
                return

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.expr, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            return node
        if isinstance(node, (ast.Break, ast.Continue)) and self._loop_depth == 0:
            where = (self._path, node.lineno, node.col_offset + 1, None)
            raise SyntaxError(f"'{type(node).__name__.lower()}' outside loop", where)
        if isinstance(node, ast.Return):
            self.count += 1
            value = ast.Tuple([node.value or ast.Constant(None)], ast.Load())
            return [ast.copy_location(part, node) for part in (_store(value), ast.Break())]
        before = self.count
        if isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            self._loop_depth += 1
            node.body = self._block(node.body)
            self._loop_depth -= 1
            node.orelse = self._block(node.orelse)
            leave = ast.If(ast.Name(RETURNED, ast.Load()), [ast.Break()], [])
            return [node, ast.copy_location(leave, node)] if self.count > before else node
        self.generic_visit(node)
        if isinstance(node, ast.Try) and self.count > before:
            for handler in node.handlers:  # an exception on the way out cancels the return
                handler.body.insert(0, _store(ast.Constant(None)))
        if isinstance(node, (ast.With, ast.AsyncWith)) and self.count > before:
            return [node, _store(ast.Constant(None))]  # it may have swallowed such an exception
        return node

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block = ast.Module(statements, [])
        self.generic_visit(block)
        return block.body


def _store(value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(RETURNED, ast.Store())], value)
