"""What the person at the command sees of a run."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from remote_runtime import ErrorKind, LogEntry, Mode, Output, Phase, RunResult
from remote_runtime.cli.rich_outputs import is_only_a_picture, text_of
from remote_runtime.cli.streams import Stream, printable

# The control characters that JSON leaves bare.
_BARE_CONTROLS = re.compile(r"[\x7f-\x9f]")
_RESULT_CHARS = 8000


class Display:
    def __init__(self, stdout: Stream, stderr: Stream, *, is_stdout_for_diff: bool = False) -> None:
        # A program that shared a stream with the diff could add changes of its own making to it.
        self._stdout = stderr if is_stdout_for_diff else stdout
        self._stderr = stderr
        self._diff = stdout if is_stdout_for_diff else stderr

    @property
    def is_diff_on_terminal(self) -> bool:
        return self._diff.is_terminal

    def diff(self, patch: bytes) -> None:
        """Byte for byte, except on a terminal, where a carriage return is shown as an escape."""
        self._diff.end_line()
        if self._diff.is_terminal:
            self._diff.write(patch.decode(errors="backslashreplace").replace("\r", "\\r"))
        else:
            self._diff.write_bytes(patch)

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

    def output(self, output: Output, mode: Mode) -> None:
        """A display's text. It stays out of a script's stdout, and so does a picture's caption."""
        if output.is_result and mode == "function":
            return  # only the ending tells whether it has been printed already
        is_aside = mode == "script" or is_only_a_picture(output)
        self._write_lines(self._stderr if is_aside else self._stdout, text_of(output, sys.maxsize))

    def ending(self, result: RunResult, mode: Mode) -> None:
        """The value as one line of JSON on stdout; its display and the error on stderr."""
        if mode == "function" and (shown := _unprinted_result(result)):
            self._write_lines(self._stderr, text_of(shown, _RESULT_CHARS))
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
        # A failure that followed the program's own keeps that one's traceback.
        if not error.traceback or error.phase in (Phase.SAVE, Phase.CLEANUP):
            self.complain(f"{error.kind} ({error.phase}): {error.message}")

    def whole_result(self, result: RunResult) -> None:
        self._write_json(result.model_dump_json())

    def notes(self, result: RunResult) -> None:
        for note in filter(None, [*result.notes, result.state_note]):
            self.remark(f"note: {note}")

    def complain(self, message: str) -> None:
        self._stderr.end_line()
        self._stderr.write(f"remote-runtime: {message.rstrip()}\n")

    def remark(self, message: str) -> None:
        """One line that is safe even in a pipe to a terminal, whatever the sandbox put in it."""
        self.complain(printable(message))

    def _write_lines(self, stream: Stream, text: str) -> None:
        if not text:
            return
        for each in (self._stdout, self._stderr):
            if each is stream or each.is_terminal:
                each.end_line()
        stream.write(f"{text}\n")

    def _write_json(self, text: str) -> None:
        text = _BARE_CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)
        self._stdout.write_bytes(f"{text}\n".encode())


def _unprinted_result(result: RunResult) -> Output | None:
    """The display of the last expression, unless the program has printed it already."""
    refusals = (ErrorKind.INVALID_OUTPUT, ErrorKind.OUTPUT_LIMIT)
    if result.value is None and not (result.error and result.error.kind in refusals):
        return None
    for output in result.outputs:
        if output.is_result:
            # Pending work can pass the output limit after the result was printed.
            printed = "".join(entry.text for entry in result.logs)[: output.log_position]
            is_printed = printed.endswith(f"{output.data['text/plain']}\n")
            return None if is_printed else output
    return None
