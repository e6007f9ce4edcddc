"""A run that keeps a file and listens, until the host lets it go on."""

import asyncio
import os
import select
import socket
from contextlib import suppress
from pathlib import Path


def main(name, hold):
    Path(name).write_text("secret")
    listeners = {}
    for label, address in (("path", "socket"), ("abstract", f"\0{name}")):
        with suppress(PermissionError):  # these walls allow it no unix socket
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(address)
            listener.listen()
            listeners[label] = listener
    asyncio.run(hold(os.getpid()))
    return [label for label, each in listeners.items() if select.select([each], [], [], 0)[0]]
