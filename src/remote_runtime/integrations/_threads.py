"""Calls between an agent's thread or event loop and those of a `SyncRuntime`."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Function = Callable[..., Awaitable[Any]]


async def awaited(outcome: object) -> Any:
    """The value of a call to one of the application's functions, which may be plain or async."""
    return await outcome if inspect.isawaitable(outcome) else outcome


def waited_for(outcome: object) -> Any:
    """As `awaited`, from synchronous code."""
    if not inspect.isawaitable(outcome):
        return outcome
    # On another thread, since this one may be inside an event loop, as in a notebook.
    with ThreadPoolExecutor(1, "remote-runtime-adapter") as thread:
        context = contextvars.copy_context()
        return thread.submit(context.run, asyncio.run, awaited(outcome)).result()


def on_loop(function: Function, loop: asyncio.AbstractEventLoop) -> Function:
    """Wrap a tool to run on the agent's event loop, to which its clients and locks belong."""

    async def call(*args: Any, **kwargs: Any) -> Any:
        async def on_that_loop() -> Any:
            try:
                return await function(*args, **kwargs)
            except SystemExit as error:  # which would stop that loop
                raise RuntimeError(f"a tool tried to exit with {error.code!r}") from error

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_that_loop(), loop))

    return call


def on_a_thread(function: Callable[[], Any]) -> asyncio.Future[Any]:
    # Not the loop's own executor: programs would fill it, and then wait on tools that need it.
    thread = ThreadPoolExecutor(1, "remote-runtime-adapter")
    try:
        return asyncio.wrap_future(thread.submit(contextvars.copy_context().run, function))
    finally:
        thread.shutdown(wait=False)
