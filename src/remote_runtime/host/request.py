"""The arguments of `run`, checked and copied before anything remote happens."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from remote_runtime.abort import AbortSignal
from remote_runtime.bindings import Bindings, BindingTable
from remote_runtime.host.uploads import Files, InputFiles, OverLimitError, too_large
from remote_runtime.languages.source import LANGUAGES, Source, unwrap
from remote_runtime.limits import Limits
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase
from remote_runtime.protocol.messages import MessageKind, message_pieces
from remote_runtime.protocol.pieces import Piece, join
from remote_runtime.protocol.skipped import merged
from remote_runtime.protocol.values import (
    TooLargeError,
    UncarryableError,
    decode_value,
    encode_pieces,
    well_formed,
)
from remote_runtime.results import LogEntry, Output

_VARIABLE_BYTES = 128 * 1024  # the most that Linux passes to a program

OnLog = Callable[[LogEntry], Awaitable[object] | object]
OnOutput = Callable[[Output], Awaitable[object] | object]
Stdin = str | bytes | bytearray | memoryview
Mode = Literal["function", "notebook", "script"]

_MODES = get_args(Mode)


@dataclass(frozen=True)
class Uploads:
    """The inputs and files that are sent ahead of a program. Each message is a list of pieces."""

    inputs: list[list[Piece]] = field(default_factory=list)
    files: list[list[Piece]] = field(default_factory=list)
    skipped_files: dict[str, str] = field(default_factory=dict)
    refusal: Failure | None = None
    """Set if they, or the program, are too large to be sent."""

    def __add__(self, later: "Uploads") -> "Uploads":
        if self is NO_UPLOADS:
            return later
        return Uploads(
            self.inputs + later.inputs,
            self.files + later.files,
            merged(self.skipped_files, later.skipped_files),
            self.refusal or later.refusal,
        )


NO_UPLOADS = Uploads()


@dataclass(frozen=True, kw_only=True)
class Request:
    code: str
    notes: tuple[str, ...]
    """What was left out of the source to give `code`."""
    prelude: str
    language: str
    mode: Mode
    stdin: bytes | None
    uploads: Uploads
    bindings: BindingTable
    limits: Limits
    signal: AbortSignal | None
    on_log: OnLog | None
    on_output: OnOutput | None
    strict: bool
    tenant: str | None


def prepare(
    code: str,
    *,
    limits: Limits,
    language: str = "python",
    mode: Mode = "function",
    stdin: Stdin | None = None,
    prelude: str = "",
    bindings: Bindings | BindingTable | None = None,
    inputs: Mapping[str, object] | None = None,
    files: Files | None = None,
    signal: AbortSignal | None = None,
    on_log: OnLog | None = None,
    on_output: OnOutput | None = None,
    strict: bool = False,
    tenant: str | None = None,
) -> Request:
    """Raise `TypeError` or `ValueError` for misuse. What is merely too large becomes an ending."""
    for name, value, fits, expected in (
        ("code", code, isinstance(code, str), "a str"),
        ("prelude", prelude, isinstance(prelude, str), "a str"),
        ("inputs", inputs, isinstance(inputs, Mapping | None), "a mapping"),
        ("files", files, isinstance(files, Mapping | None), "a mapping of names to contents"),
        ("signal", signal, isinstance(signal, AbortSignal | None), "an AbortSignal"),
        ("on_log", on_log, on_log is None or callable(on_log), "a function"),
        ("on_output", on_output, on_output is None or callable(on_output), "a function"),
        ("stdin", stdin, stdin is None or isinstance(stdin, Stdin), "text or bytes"),
        ("tenant", tenant, isinstance(tenant, str | None), "a str"),
    ):
        if not fits:
            raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
    if not isinstance(language, str) or language not in LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(LANGUAGES)}, not {language!r}")
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
    language = LANGUAGES[language]
    table = bindings if isinstance(bindings, BindingTable) else BindingTable(bindings)
    if language == "shell" and (table.descriptions or prelude):
        raise ValueError("a shell program can have neither bindings nor a prelude")
    table.check_inputs(inputs or (), language)
    source, stdin_bytes = Source(code), None
    try:
        if len(code) > limits.code_bytes or len(code.encode(errors="replace")) > limits.code_bytes:
            raise OverLimitError(too_large("the source is", "code_bytes", limits.code_bytes))
        encoded = [_encode_inputs(dict(inputs), language, limits, bool(strict))] if inputs else []
        given = InputFiles(files, limits)
        stdin_bytes = None if stdin is None else _encode_stdin(stdin, limits.message_bytes)
        source = unwrap(code, language)
        uploads = Uploads(encoded, given.messages, given.skipped.as_dict())
    except OverLimitError as error:
        uploads = Uploads(refusal=Failure(ErrorKind.INPUT_LIMIT, Phase.SETUP, str(error)))
    return Request(
        code=source.code,
        notes=source.notes,
        prelude=prelude,
        language=language,
        mode=mode,
        stdin=stdin_bytes,
        uploads=uploads,
        bindings=table,
        limits=limits,
        signal=signal,
        on_log=on_log,
        on_output=on_output,
        strict=bool(strict),
        tenant=tenant,
    )


def _encode_stdin(stdin: Stdin, max_bytes: int) -> bytes:
    if len(stdin) <= max_bytes:  # which spares copying one that is far too large
        data = well_formed(stdin).encode() if isinstance(stdin, str) else bytes(stdin)
        if len(data) <= max_bytes:
            return data
    raise OverLimitError(too_large("stdin is", "message_bytes", max_bytes))


def _encode_inputs(
    inputs: dict[str, object], language: str, limits: Limits, strict: bool
) -> list[Piece]:
    limit = limits.message_bytes
    try:
        body = encode_pieces(inputs, name="inputs", strict=strict, max_bytes=limit, envelope=1)
    except TooLargeError:
        raise OverLimitError(too_large("the inputs are", "message_bytes", limit)) from None
    except UncarryableError as error:
        raise ValueError(str(error)) from None
    if language == "shell":
        plain = decode_value(join(body), envelope=1)
        body = encode_pieces({name: _as_variable(name, value) for name, value in plain.items()})
    return message_pieces(MessageKind.INPUTS, body)


def _as_variable(name: str, value: object) -> str:
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except TypeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f"inputs[{name!r}]: a shell variable cannot hold bytes or NUL; use `files`"
        )
    if len(f"{name}={text}".encode()) >= _VARIABLE_BYTES:
        raise OverLimitError(
            f"the shell variable {name} is over {_VARIABLE_BYTES} bytes; use `files`"
        )
    return text
