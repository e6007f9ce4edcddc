"""What a worker does for each step: its bindings, its open files, and its replies."""

import pytest

from remote_runtime import Limits
from tests.support.node import TYPESCRIPT, needs_node

both = pytest.mark.parametrize("language", ["python", TYPESCRIPT])


async def value_of(session, code, **options):
    return (await session.run(code, **options)).raise_for_error().value


async def echo(value):
    return value


@pytest.mark.parametrize(
    ("language", "damage"),
    [
        ("python", "f = shop = None"),
        ("python", "del f, shop"),
        ("python", "type(shop).echo = None"),
        ("python", "del type(shop).__getattr__"),
        pytest.param("typescript", "const f = 0, shop = 0", marks=needs_node),
        pytest.param("typescript", "delete globalThis.f; shop = null", marks=needs_node),
        pytest.param("typescript", "Reflect.set(shop, 'echo', null)", marks=needs_node),
    ],
)
async def test_unchanged_bindings_are_put_back(local, language, damage):
    bindings = {"f": echo, "shop": {"echo": echo}}
    async with local.session(language=language, bindings=bindings) as session:
        for _ in range(2):
            await value_of(session, damage)
            assert await value_of(session, "[await f(1), await shop.echo(2)]") == [1, 2]


@both
async def test_a_stub_follows_the_settings_of_the_step_that_calls_it(local, language):
    unusual = "(1,)" if language == "python" else "new Set([1])"
    async with local.session(language=language, bindings={"f": echo}) as session:
        assert await value_of(session, f"await f({unusual})") == [1]
        assert "strict" in (await session.run(f"await f({unusual})", strict=True)).error.message
        small = await session.run(f"await f('{'x' * 2000}')", limits=Limits(message_bytes=1000))
        assert "arguments are over the limit of 1000 bytes" in small.error.message
        assert await value_of(session, f"await f([{unusual}, '{'x' * 2000}'])") == [[1], "x" * 2000]


@both
async def test_the_bindings_of_a_step_that_failed_serve_the_next(local, language):
    async with local.session(language=language) as session:
        await value_of(session, "1")
        assert not (await session.run("missing", bindings={"f": echo})).ok
        await value_of(session, "f = 0", bindings={"f": echo})
        assert await value_of(session, "await f(3)", bindings={"f": echo}) == 3
