"""Work that shows whether anything was lost, repeated or reordered on the way."""

import random

STEPS, CALLS_A_STEP = 10, 100

_STEP = """
import random
for n in range(done, done + count):
    reply = await fetch(n)
    assert reply == random.Random(n).randbytes(len(reply)) and len(reply) >= 50_000
    print("line", n)
done += count
done
"""


async def make_a_thousand_calls(runtime, on_call=lambda n: None):
    """In one session, make 1,000 calls with large replies and print 1,000 lines, and check them."""
    calls, streamed, results = [], [], []

    async def fetch(n):
        calls.append(n)
        on_call(n)
        return random.Random(n).randbytes(2_000_000 if n % 100 == 50 else 50_000)

    inputs = {"done": 0, "count": CALLS_A_STEP}
    async with runtime.session(bindings={"fetch": fetch}, inputs=inputs) as session:
        for _ in range(STEPS):
            result = await session.run(_STEP, on_log=lambda entry: streamed.append(entry.text))
            results.append(result.raise_for_error())

    total = STEPS * CALLS_A_STEP
    lines = "".join(f"line {n}\n" for n in range(total))
    assert calls == list(range(total))
    assert "".join(streamed) == "".join(result.stdout for result in results) == lines
    assert [result.value for result in results] == list(
        range(CALLS_A_STEP, total + 1, CALLS_A_STEP)
    )
    assert len({result.usage.sandbox_id for result in results}) == 1
