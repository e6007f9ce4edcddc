import asyncio


async def together(checks):
    """Run named checks at once, since a pod's life is mostly waiting. Report each that fails."""
    outcomes = await asyncio.gather(*checks.values(), return_exceptions=True)
    failures = []
    for name, outcome in zip(checks, outcomes, strict=True):
        if isinstance(outcome, BaseException):
            outcome.add_note(f"in the check {name}")
            failures.append(outcome)
    if failures:
        raise BaseExceptionGroup("some checks failed", failures)
