"""Makes a top-level `return` work, by turning it into a `break` out of a loop around the program.

A function around the program would make its globals local, and an exception could be caught. The
value waits in a global until the loop has been left. It is taken back wherever Python would give up
on a `return` that is under way: at an exception, and at a jump out of a `finally` block.
"""

from __future__ import annotations

import ast
from typing import Any

RETURNED = "<returned>"
"""The global that holds `(value,)` after a top-level `return`. No program can spell it."""

_TRY = (ast.Try, getattr(ast, "TryStar", ast.Try))


class Returns(ast.NodeTransformer):
    def __init__(self, path: str) -> None:
        self.hidden_names: list[str] = []
        """The globals that the rewritten program uses. They must start as `None`."""
        self._count = 0
        self._path = path
        self._loop_depth = 0

    def rewrite(self, module: ast.Module) -> None:
        for place, statement in enumerate(module.body):
            rewritten = self._block([statement])
            if self._count:
                rest = rewritten + self._block(module.body[place + 1 :])
                loop = ast.While(ast.Constant(True), [*rest, ast.Break()], [])
                module.body[place:] = [ast.copy_location(loop, statement)]
                ast.fix_missing_locations(module)
                self.hidden_names.append(RETURNED)
                return

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.expr, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            return node
        if isinstance(node, (ast.Break, ast.Continue)) and self._loop_depth == 0:
            where = (self._path, node.lineno, node.col_offset + 1, None)
            raise SyntaxError(f"'{type(node).__name__.lower()}' outside loop", where)
        if isinstance(node, ast.Return):
            self._count += 1
            value = ast.Tuple([node.value or ast.Constant(None)], ast.Load())
            return [ast.copy_location(part, node) for part in (_store(value), ast.Break())]
        before = self._count
        if isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            self._loop_depth += 1
            node.body = self._block(node.body)
            self._loop_depth -= 1
            node.orelse = self._block(node.orelse)
            leave = ast.If(_load(RETURNED), [ast.Break()], [])
            return [node, ast.copy_location(leave, node)] if self._count > before else node
        self.generic_visit(node)
        if isinstance(node, _TRY) and self._count > before:
            self._guard(node)
        if isinstance(node, (ast.With, ast.AsyncWith)) and self._count > before:
            return [node, _cancel()]  # It may have swallowed an exception.
        return node

    def _guard(self, node: Any) -> None:
        for handler in node.handlers:
            handler.body.insert(0, _cancel())
        if node.finalbody:
            # The value is set aside, so it comes back only if the block runs to its end.
            aside = f"<returned {len(self.hidden_names)}>"
            self.hidden_names.append(aside)
            set_aside = [_store(_load(RETURNED), aside), _cancel()]
            node.finalbody = [*set_aside, *node.finalbody, _store(_load(aside))]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block = ast.Module(statements, [])
        self.generic_visit(block)
        return block.body


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _store(value: ast.expr, name: str = RETURNED) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _cancel() -> ast.stmt:
    return _store(ast.Constant(None))
