"""The `remote-runtime` command."""

import sys

from remote_runtime.cli.signals import Interrupted, raising_interrupted


def main() -> None:
    try:
        with raising_interrupted():
            from remote_runtime.cli.app import app

            app(prog_name="remote-runtime")
    except Interrupted as interruption:
        sys.exit(interruption.status)
