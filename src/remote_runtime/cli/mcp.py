"""`remote-runtime mcp`."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, NoReturn

import typer

from remote_runtime import ConfigurationError
from remote_runtime.cli.signals import status_after_signal
from remote_runtime.cli.status import MISUSE


def mcp(
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="MCP servers for programs to call, as mcpServers JSON."),
    ] = None,
) -> None:
    """Serve a code sandbox to an MCP client, over stdio."""
    # From here on, whatever else prints, such as a plug-in or its children, goes to stderr.
    with open(os.dup(1), "w", encoding="utf-8", newline="\n", closefd=False) as protocol:
        os.dup2(2, 1)
        logging.basicConfig(format="remote-runtime: %(message)s")
        try:
            from remote_runtime.integrations.mcp import Config, read_config, serve

            settings = Config() if config is None else read_config(config)
            mode = settings.code_mode()
        except (ImportError, ConfigurationError) as error:
            typer.echo(f"remote-runtime: {error}", err=True)
            raise typer.Exit(MISUSE) from None
        for note in settings.notes:
            typer.echo(f"remote-runtime: {note}", err=True)
        asyncio.run(_until_stopped(serve(mode, stdout=protocol), mode))


async def _until_stopped(
    work: Coroutine[Any, Any, None], resources: AbstractAsyncContextManager[object]
) -> None:
    loop = asyncio.get_running_loop()
    signalled: asyncio.Future[int] = loop.create_future()

    def stop(number: int) -> None:
        if not signalled.done():
            signalled.set_result(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            loop.add_signal_handler(number, stop, number)
    async with resources:
        serving = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [serving, signalled]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    if not serving.done():
        _exit_now(status_after_signal(signalled.result()))
    try:
        serving.result()
    except* BrokenPipeError:  # the client has gone
        _exit_now(status_after_signal(signal.SIGPIPE))


def _exit_now(status: int) -> NoReturn:
    """The SDK reads stdin on a thread that cannot be stopped, and a normal exit would join it."""
    sys.stderr.flush()
    os._exit(status)
