"""The message that ends a run. It holds the program's value, or says why it failed."""

from __future__ import annotations

import gc
from types import CoroutineType
from typing import NamedTuple

from remote_runtime.protocol.messages import MessageKind, Program
from remote_runtime.protocol.pieces import Piece
from remote_runtime.protocol.values import (
    TooLargeError,
    UnserializableError,
    UnsupportedTypeError,
    encode_pieces,
    encode_with,
)
from runner_source.worker import tracebacks
from runner_source.worker.display import Display
from runner_source.worker.link import Link
from runner_source.worker.result_encoder import ResultEncoder
from runner_source.worker.rich_forms import has_rich_form

LastMessage = tuple[MessageKind, list[Piece]]

NO_VALUE: LastMessage = (MessageKind.RESULT, [])

_VALUE_CHARS = 100_000
"""The most text for a value that is also sent as data, or was refused as data."""


class Outcome(NamedTuple):
    value: object = None
    is_last_expression: bool = False
    is_hidden: bool = False
    """The last expression is followed by a semicolon."""
    error: BaseException | None = None


class LastMessageBuilder:
    """Turns the way that a Python program ended into its last message, and shows its result."""

    def __init__(self, link: Link, display: Display, work_folder: str) -> None:
        self._link = link
        self._display = display
        self._work_folder = work_folder

    def build(self, outcome: Outcome, program: Program) -> LastMessage:
        if outcome.error is not None:
            return error_message(outcome.error)
        if outcome.value is None:
            return NO_VALUE
        if program.mode == "notebook" and outcome.is_last_expression:
            if isinstance(outcome.value, CoroutineType):
                self._link.note("The last expression is a coroutine that never ran; add `await`.")
                outcome.value.close()
            self._show(outcome, program.output_bytes // 2, is_thorough=False)
            return NO_VALUE
        try:
            return self._give_value(outcome, program)
        except MemoryError:
            return failure(limit="memory_bytes")

    def _give_value(self, outcome: Outcome, program: Program) -> LastMessage:
        value = outcome.value
        encoder = ResultEncoder(
            program.strict,
            program.output_bytes,
            allows_non_finite=program.mode == "notebook" and not program.strict,
            own_folder=None if outcome.is_last_expression else self._work_folder,
        )
        try:
            message = MessageKind.RESULT, _encode(encoder, value)
        except TooLargeError:
            message = failure(limit="output_bytes")
        except UnserializableError as error:
            is_not_data = isinstance(error, UnsupportedTypeError) and not program.strict
            if is_not_data and outcome.is_last_expression:
                return self._print(outcome, program.output_bytes)
            if isinstance(value, CoroutineType):
                value.close()  # Otherwise Python warns that it was never awaited.
            message = failure(kind="invalid-output", message=str(error), exit_code=0)
        else:
            if encoder.lost_floats:
                self._link.note("The value has None in place of NaN or infinity.")
            if encoder.renamed_columns:
                self._link.note("The value has numbers after repeated column names, as in `a.1`.")
            if not (encoder.lost_labels or has_rich_form(value)):
                return message
        self._show(outcome, min(_VALUE_CHARS, program.output_bytes // 2), is_thorough=True)
        return message

    def _print(self, outcome: Outcome, max_chars: int) -> LastMessage:
        """What becomes of a last expression that is not data, in the default mode."""
        from runner_source.notebook.text import text_of

        if not outcome.is_hidden:
            try:
                text, _ = text_of(outcome.value, max_chars)
                print(text)
            except BaseException as error:
                return error_message(error)
            self._display.show_result(outcome.value, text)
        return NO_VALUE

    def _show(self, outcome: Outcome, max_chars: int, *, is_thorough: bool) -> None:
        from runner_source.notebook.text import text_of

        if outcome.is_hidden:
            return
        name = type(outcome.value).__name__
        try:
            text, is_whole = text_of(outcome.value, max_chars, is_thorough=is_thorough)
        except Exception as error:
            self._link.note(f"The {name} could not be shown as text: {error!r:.200}.")
            text, is_whole = object.__repr__(outcome.value), True
        if not is_whole:
            self._link.note(f"The text of the {name} was cut after {max_chars} characters.")
        self._display.show_result(outcome.value, text)


def failure(**fields: object) -> LastMessage:
    return MessageKind.FAILURE, encode_pieces(fields)


def error_message(error: BaseException) -> LastMessage:
    if isinstance(error, MemoryError):
        return failure(limit="memory_bytes", traceback=tracebacks.describe(error)[1])
    status = exit_status(error)
    if status == 0:
        return NO_VALUE
    message, traceback = tracebacks.describe(error)
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        message = f"SystemExit: the program exited with status {status}"
    return failure(kind="exception", message=message, traceback=traceback, exit_code=status)


def exit_status(error: BaseException | None) -> int:
    if not isinstance(error, SystemExit):
        return 0 if error is None else 1
    if isinstance(error.code, int):
        return int(error.code) if abs(error.code) < 2**31 else 1
    return 0 if error.code is None else 1


def _encode(encoder: ResultEncoder, value: object) -> list[Piece]:
    was_collecting = gc.isenabled()
    gc.disable()  # Encoding copies every list, which would set off collections in vain.
    try:
        return encode_with(encoder, value, name="result")
    finally:
        if was_collecting:
            gc.enable()
