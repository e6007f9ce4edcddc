"""The command's stdout and stderr, made fit to carry untrusted text."""

import io
import os
import re
import sys

from remote_runtime.cli.signals import status_after_signal
from remote_runtime.cli.status import INFRASTRUCTURE_FAILED
from remote_runtime.cli.stop import Stop
from remote_runtime.system.linux_numbers import SIGPIPE
from remote_runtime.system.pipes import is_reader_gone, write_some

# Every control character but tab and newline. C1 too: U+009B alone opens an escape sequence.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STALL_SECONDS = 1


class Stream:
    """Unbuffered and never raising. On a terminal, control characters are shown, not obeyed."""

    def __init__(self, descriptor: int, encoding: str, stop: Stop, *, stops_on_error: bool) -> None:
        self.is_terminal = os.isatty(descriptor)
        self._descriptor = descriptor
        self._encoding = encoding if self.is_terminal else "utf-8"
        self._stop = stop
        self._stops_on_error = stops_on_error
        self._is_broken = False
        self._is_mid_line = False
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)

    def write(self, text: str) -> None:
        if text:
            self._is_mid_line = not text.endswith("\n")
        if self.is_terminal:
            text = _CONTROLS.sub(_escape_control, self._newlines.decode(text))
        self.write_bytes(text.encode(self._encoding, "backslashreplace"))

    def end_line(self) -> None:
        if self._is_mid_line:
            self.write("\n")

    def write_bytes(self, data: bytes) -> None:
        # In pieces, so that a reader who has stalled cannot hold off a signal.
        rest = memoryview(data)
        while rest and not self._is_broken:
            try:
                if (count := write_some(self._descriptor, rest, _STALL_SECONDS)) is not None:
                    rest = rest[count:]
                elif self._stop.status is not None:
                    self._is_broken = True
            except OSError as error:
                self._mark_broken(error)

    def _mark_broken(self, error: OSError) -> None:
        self._is_broken = True
        if not self._stops_on_error:
            return
        if is_reader_gone(error):
            self._stop.request(status_after_signal(SIGPIPE), None)  # silently, as for `head`
        else:
            self._stop.request(INFRASTRUCTURE_FAILED, f"cannot write to stdout: {error.strerror}")


def claim_streams(stop: Stop) -> tuple[Stream, Stream]:
    """Return stdout and stderr. From now on, whatever else this process prints goes to stderr.

    It is done at the descriptors, so that it holds for a tool's C code and children too.
    """
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # started with one of them closed
        os.set_inheritable(spare, True)
    os.close(spare)
    stdout = os.dup(1)
    encoding = getattr(sys.stdout, "encoding", "utf-8")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return Stream(stdout, encoding, stop, stops_on_error=True), Stream(
        2, encoding, stop, stops_on_error=False
    )


def printable(text: str) -> str:
    """With an escape in place of each character that is not printable, including newlines."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _escape_control(control: re.Match[str]) -> str:
    return f"\\x{ord(control[0]):02x}"
