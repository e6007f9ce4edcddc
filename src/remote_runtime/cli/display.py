"""What the person at the command sees of a run."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from remote_runtime import LogEntry, Phase, RunResult
from remote_runtime.cli.streams import Stream

# The control characters that JSON leaves bare.
_BARE_CONTROLS = re.compile(r"[\x7f-\x9f]")


class Display:
    def __init__(self, stdout: Stream, stderr: Stream) -> None:
        self._stdout = stdout
        self._stderr = stderr

    @property
    def can_spin(self) -> bool:
        return self._stderr.is_terminal

    @contextmanager
    def spinner(self, label: str) -> Iterator[None]:
        from rich.console import Console
        from rich.text import Text

        console = Console(stderr=True)
        with console.status(Text(label), spinner="line" if console.options.ascii_only else "dots"):
            yield

    def log(self, entry: LogEntry) -> None:
        (self._stdout if entry.stream == "stdout" else self._stderr).write(entry.text)

    def ending(self, result: RunResult) -> None:
        """The value as one line of JSON on stdout, and the error on stderr."""
        if result.value is not None or self._stdout.is_terminal:
            self._stdout.end_line()
        if result.value is not None:
            value = result.model_dump(mode="json", include={"value"})["value"]
            self._write_json(json.dumps(value, ensure_ascii=False))
        if self._stderr.is_terminal:
            self._stderr.end_line()
        if (error := result.error) is None or error.phase is Phase.ABORT:
            return  # whoever aborted the run says why
        if error.traceback:
            self._stderr.end_line()
            self._stderr.write(error.traceback.rstrip("\n") + "\n")
        else:
            self.complain(f"{error.kind} ({error.phase}): {error.message}")

    def whole_result(self, result: RunResult) -> None:
        self._write_json(result.model_dump_json())

    def complain(self, message: str) -> None:
        self._stderr.end_line()
        self._stderr.write(f"remote-runtime: {message.rstrip()}\n")

    def remark(self, message: str) -> None:
        """One line that is safe even in a pipe to a terminal, whatever the sandbox put in it."""
        self.complain("".join(c if c.isprintable() else ascii(c)[1:-1] for c in message))

    def _write_json(self, text: str) -> None:
        text = _BARE_CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)
        self._stdout.write_bytes(f"{text}\n".encode())
