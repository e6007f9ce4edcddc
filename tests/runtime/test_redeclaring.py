"""What one step of a session declares, a later one can declare again."""

import pytest

from tests.support.node import needs_node

pytestmark = pytest.mark.shares_runtimes

DECLARATIONS = {
    "const": "const rate: number = {}",
    "let": "let rate = {}",
    "var": "var rate = {}",
    "pattern": "export const {{ a: [rate] }} = {{ a: [{}] }}, other = 0",
    "import": "import rate from 'data:text/javascript,export default {}'",
}


async def values(runtime, *steps):
    async with runtime.session(language="typescript") as session:
        results = [await session.run(step) for step in steps]
    return [result.error.message if result.error else result.value for result in results]


@needs_node
@pytest.mark.parametrize("first", DECLARATIONS)
async def test_earlier_functions_see_the_new_value_at_once(local, first):
    steps = [f"{DECLARATIONS[first].format(0)}\nfunction read() {{ return rate }}\nread()"]
    for number, declaration in enumerate(DECLARATIONS.values(), 1):
        steps += [f"{declaration.format(number)}\nread()", "[read(), rate]"]
    expected = [0, 1, [1, 1], 2, [2, 2], 3, [3, 3], 4, [4, 4], 5, [5, 5]]
    assert await values(local, *steps) == expected


@needs_node
async def test_a_variable_stays_one_variable(local):
    assert await values(
        local,
        "let count = 5, unset; const bump = () => ++count; class Kind { static n = 1 }",
        "let count = 0\nbump(); bump(); count += 10; [bump(), count, unset]",
        "function kind() { return Kind.n }",
        "class Kind { static n = 2 }\nkind()",
        "const kind = () => 'arrow'; const call = () => kind()",
        "function kind() { return 'function' }\n[call(), bump.name]",
        "var cache = null, seen = typeof later; function load() { cache = [1] }\nvar later = 1",
        "var cache = null, later\nload(); for (var i = 0; i < 2; i++); [cache, seen, later, i]",
    ) == [None, [13, 13, None], None, 2, None, ["function", "bump"], None, [[1], "undefined", 1, 2]]


@needs_node
async def test_a_constant_is_still_constant(local):
    results = await values(
        local,
        "const a = 1; a = 2",
        "a = 3",
        "const a = missing(), b = 1",
        "[a, typeof b]",
        "const c = c",
        "let d; let d",
        "const e;",
    )
    kinds = [result.partition(":")[0] if isinstance(result, str) else result for result in results]
    assert kinds == [
        *("TypeError", "TypeError", "ReferenceError", [1, "undefined"]),
        *("ReferenceError", "SyntaxError", "SyntaxError"),
    ]


async def test_a_future_import_lasts_only_through_its_session(local):
    step = "def f(x: Missing): pass\nf.__annotations__"
    async with local.session() as session:
        await session.run("from __future__ import annotations")
        await session.run("1 / 0")
        assert (await session.run(step)).value == {"x": "Missing"}
    assert "NameError" in (await local.run(step)).error.message
