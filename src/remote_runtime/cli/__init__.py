"""The `remote-runtime` command.

Nothing is imported until `main` is under way, since until then Ctrl-C prints a traceback.
"""


def main() -> None:
    try:
        from remote_runtime.cli.signals import exit_on_signals, unwinding_on_signals

        exit_on_signals()
        from remote_runtime.cli.app import app

        with unwinding_on_signals():
            app(prog_name="remote-runtime")
    except KeyboardInterrupt:
        raise SystemExit(130) from None
