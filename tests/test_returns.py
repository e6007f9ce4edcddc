"""A top-level `return` does what it would in a function."""

import ast
import contextlib
import textwrap
import warnings

from hypothesis import example, given
from hypothesis import strategies as st

from runner_source.worker.returns import RETURNED, Returns

SHAPES = [
    "try:\n{0}\nfinally:\n{1}",
    "try:\n{0}\nexcept ZeroDivisionError:\n{1}",
    "try:\n{0}\nexcept ZeroDivisionError:\n{1}\nelse:\n{2}\nfinally:\n{3}",
    "with suppress(ZeroDivisionError):\n{0}",
    "with failing_exit():\n{0}",
    "for _ in range(2):\n{0}",
    "for _ in range(2):\n{0}\nelse:\n{1}",
    "if len(steps) % 2:\n{0}\nelse:\n{1}",
]
LEAVES = ["return len(steps)", "return", "return 1 / 0", "1 / 0", "break", "continue", "pass"]


def blocks(statements):
    return st.lists(statements, min_size=1, max_size=2).map("\nsteps.append(0)\n".join)


def compound(inner):
    def fill(shape, bodies):
        return shape.format(*(textwrap.indent(body, "  ") for body in bodies))

    return st.builds(fill, st.sampled_from(SHAPES), st.tuples(*[blocks(inner)] * 4))


@contextlib.contextmanager
def failing_exit():
    yield
    raise ZeroDivisionError


def outcome_of(run):
    names = {"steps": [], "suppress": contextlib.suppress, "failing_exit": failing_exit}
    try:
        with warnings.catch_warnings(action="ignore"):  # of a jump out of `finally`
            return run(names), len(names["steps"])
    except ZeroDivisionError:
        return "raised", len(names["steps"])


@given(blocks(st.recursive(st.sampled_from(LEAVES), compound, max_leaves=30)))
@example("try:\n  return 1\nfinally:\n  for _ in range(2):\n    if 0: return 2\n    steps += [0]")
@example("try:\n  return 1\nfinally:\n  with suppress():\n    if 0: return 2")
@example("try:\n  return 1\nfinally:\n  continue")
def test_it_agrees_with_a_function(body):
    source = f"for _ in range(2):\n{textwrap.indent(body, '  ')}\nreturn 'end'"

    def in_a_function(names):
        exec(f"def program():\n global steps\n{textwrap.indent(source, ' ')}", names)
        return names["program"]()

    def at_the_top_level(names):
        module, returns = ast.parse(source), Returns("program.py")
        returns.rewrite(module)
        names.update(dict.fromkeys(returns.hidden_names))
        exec(compile(module, "program.py", "exec"), names)
        return names[RETURNED][0]

    assert outcome_of(at_the_top_level) == outcome_of(in_a_function)
