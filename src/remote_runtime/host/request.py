"""The arguments of `run`, checked and copied before anything remote happens."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from types import NoneType
from typing import Any, Literal, get_args

from remote_runtime.abort import AbortSignal
from remote_runtime.bindings import Bindings, BindingTable
from remote_runtime.host.uploads import Files, InputFiles, OverLimitError, too_large
from remote_runtime.languages.source import LANGUAGES, Source, unwrap
from remote_runtime.limits import Limits
from remote_runtime.packages.requirements import Requirements
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase
from remote_runtime.protocol.messages import MessageKind, message_pieces
from remote_runtime.protocol.pieces import Piece, join
from remote_runtime.protocol.skipped import merged
from remote_runtime.protocol.values import (
    TooLargeError,
    UnserializableError,
    decode_value,
    encode_pieces,
    well_formed,
)
from remote_runtime.results import LogEntry, Output

_VARIABLE_BYTES = 128 * 1024  # the most that Linux passes to a program

OnLog = Callable[[LogEntry], Awaitable[object] | object]
OnOutput = Callable[[Output], Awaitable[object] | object]
Stdin = str | bytes | bytearray | memoryview
ReturnFiles = bool | str | Sequence[str]
Mode = Literal["function", "notebook", "script"]

_PATTERNS_BYTES = 128 * 1024  # they travel in one frame
_MODES = get_args(Mode)
_NO_PACKAGES = Requirements()
_MAPPING_OR_NONE: Any = (NoneType, dict, Mapping)  # An abstract class is slow to check against.
_FUNCTION_OR_NONE: Any = (NoneType, Callable)


@dataclass(frozen=True)
class Uploads:
    """The inputs and files that are sent ahead of a program. Each message is a list of pieces."""

    inputs: list[list[Piece]] = field(default_factory=list)
    files: list[list[Piece]] = field(default_factory=list)
    skipped_files: dict[str, str] = field(default_factory=dict)
    refusal: Failure | None = None
    """Set if they, or the program, are too large to be sent."""
    notes: tuple[str, ...] = ()

    def __add__(self, later: "Uploads") -> "Uploads":
        if self is NO_UPLOADS:
            return later
        return Uploads(
            self.inputs + later.inputs,
            self.files + later.files,
            merged(self.skipped_files, later.skipped_files),
            self.refusal or later.refusal,
            self.notes + later.notes,
        )


NO_UPLOADS = Uploads()


@dataclass(kw_only=True, slots=True)
class Request:
    """It is never changed. It is not frozen, since that makes each one slower to build."""

    code: str
    notes: tuple[str, ...]
    """What was left out of the source to give `code`."""
    prelude: str
    language: str
    mode: Mode
    stdin: bytes | None
    args: tuple[str, ...]
    input_values: list[Piece]
    """The inputs as one encoded map, for a session's other languages."""
    uploads: Uploads
    return_files: list[str] | None
    """Patterns. `None` means all."""
    background: bool
    keep_figures: bool
    bindings: BindingTable
    limits: Limits
    signal: AbortSignal | None
    on_log: OnLog | None
    on_output: OnOutput | None
    strict: bool
    tenant: str | None
    packages: Requirements
    """Those that the host gives it."""
    asked_packages: Requirements
    """Those that the program asks for, and may have."""


def prepare(
    code: str,
    *,
    limits: Limits,
    language: str = "python",
    mode: Mode = "function",
    stdin: Stdin | None = None,
    args: Sequence[str] = (),
    return_files: ReturnFiles = True,
    background: bool = False,
    keep_figures: bool = False,
    prelude: str = "",
    bindings: Bindings | BindingTable | None = None,
    inputs: Mapping[str, object] | None = None,
    files: Files | None = None,
    signal: AbortSignal | None = None,
    on_log: OnLog | None = None,
    on_output: OnOutput | None = None,
    strict: bool = False,
    tenant: str | None = None,
    packages: Requirements = _NO_PACKAGES,
    installable: bool | Sequence[str] = False,
) -> Request:
    """Raise `TypeError` or `ValueError` for misuse. What is merely too large becomes an ending."""
    for name, value, kind, expected in (
        ("code", code, str, "a str"),
        ("prelude", prelude, str, "a str"),
        ("inputs", inputs, _MAPPING_OR_NONE, "a mapping"),
        ("files", files, _MAPPING_OR_NONE, "a mapping of names to contents"),
        ("signal", signal, (NoneType, AbortSignal), "an AbortSignal"),
        ("on_log", on_log, _FUNCTION_OR_NONE, "a function"),
        ("on_output", on_output, _FUNCTION_OR_NONE, "a function"),
        ("stdin", stdin, (NoneType, Stdin), "text or bytes"),
        ("tenant", tenant, (NoneType, str), "a str"),
    ):
        if not isinstance(value, kind):
            raise _wrong_type(name, value, expected)
    if not _is_list_of_text(args):
        raise _wrong_type("args", args, "a list of str")
    if not (isinstance(return_files, (bool, str)) or _is_list_of_text(return_files)):
        raise _wrong_type("return_files", return_files, "True, False or a list of patterns")
    if "\0" in "".join(args):
        raise ValueError("args must not hold a NUL")
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
    language = language_named(language)
    table = bindings if isinstance(bindings, BindingTable) else BindingTable(bindings)
    if language == "shell" and (table.descriptions or prelude):
        raise ValueError("a shell program can have neither bindings nor a prelude")
    table.check_inputs(inputs or (), language)
    source, stdin_bytes, values, uploads = Source(code), None, [], NO_UPLOADS
    try:
        if len(code) > limits.code_bytes or len(code.encode(errors="replace")) > limits.code_bytes:
            raise OverLimitError(too_large("the source is", "code_bytes", limits.code_bytes))
        if sum(map(len, args)) > limits.code_bytes:
            raise OverLimitError(too_large("the arguments are", "code_bytes", limits.code_bytes))
        if inputs or files:
            values = _encode_inputs(dict(inputs), limits, bool(strict)) if inputs else []
            encoded = [_inputs_message(values, language)] if values else []
            given = InputFiles(files, limits)
            uploads = Uploads(encoded, given.messages, given.skipped.as_dict())
        stdin_bytes = None if stdin is None else _encode_stdin(stdin, limits.message_bytes)
        source = unwrap(code, language)
    except OverLimitError as error:
        uploads = Uploads(refusal=Failure(ErrorKind.INPUT_LIMIT, Phase.SETUP, str(error)))
    asked = _NO_PACKAGES
    if installable and language == "python" and uploads.refusal is None:
        try:
            source, asked = _take_installs(source, installable, packages)
        except ValueError as error:
            uploads = Uploads(refusal=Failure(ErrorKind.PACKAGE, Phase.SETUP, str(error)))
    return Request(
        code=source.code,
        notes=source.notes,
        prelude=prelude,
        language=language,
        mode=mode,
        stdin=stdin_bytes,
        args=tuple(args),
        input_values=values,
        uploads=uploads,
        return_files=_as_patterns(return_files),
        background=bool(background),
        keep_figures=bool(keep_figures),
        bindings=table,
        limits=limits,
        signal=signal,
        on_log=on_log,
        on_output=on_output,
        strict=bool(strict),
        tenant=tenant,
        packages=packages,
        asked_packages=asked,
    )


def language_named(name: object) -> str:
    if not isinstance(name, str) or name not in LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(LANGUAGES)}, not {name!r}")
    return LANGUAGES[name]


def inputs_for(language: str, first: Request) -> Uploads:
    """A session's first uploads, with its inputs as far as this language can take them."""
    if language == first.language or not first.uploads.inputs:
        return first.uploads
    if language != "shell":
        return replace(first.uploads, inputs=[_inputs_message(first.input_values, language)])
    variables, notes = {}, []
    for name, value in decode_value(join(first.input_values), envelope=1).items():
        try:
            variables[name] = _as_variable(name, value)
        except (ValueError, OverLimitError):
            notes.append(f"The input `{name}` is not set in shell, which has only short text.")
    message = message_pieces(MessageKind.INPUTS, encode_pieces(variables))
    return replace(first.uploads, inputs=[message], notes=tuple(notes))


def _take_installs(
    source: Source, installable: bool | Sequence[str], given: Requirements
) -> tuple[Source, Requirements]:
    """If one word is refused they all are, since it may be an option that the next belongs to."""
    from remote_runtime.packages.in_program import asked_by, without_installs
    from remote_runtime.packages.permission import split_allowed

    allowed, refused = split_allowed(asked_by(source.code, "python"), installable, given)
    if refused:
        raise ValueError(f"nothing was installed: {next(iter(refused.values()))}")
    return source._replace(code=without_installs(source.code)), allowed


def _wrong_type(name: str, value: object, expected: str) -> TypeError:
    return TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, (list, tuple)) and all(map(isinstance, value, repeat(str)))


def _as_patterns(choice: ReturnFiles) -> list[str] | None:
    if isinstance(choice, bool):
        return None if choice else []
    patterns = [choice] if isinstance(choice, str) else list(choice)
    if len(json.dumps(patterns)) > _PATTERNS_BYTES:
        raise ValueError(f"return_files is over {_PATTERNS_BYTES} bytes; use fewer, wider patterns")
    return patterns


def _encode_stdin(stdin: Stdin, max_bytes: int) -> bytes:
    if len(stdin) <= max_bytes:  # which spares copying one that is far too large
        data = well_formed(stdin).encode() if isinstance(stdin, str) else bytes(stdin)
        if len(data) <= max_bytes:
            return data
    raise OverLimitError(too_large("stdin is", "message_bytes", max_bytes))


def _encode_inputs(inputs: dict[str, object], limits: Limits, strict: bool) -> list[Piece]:
    limit = limits.message_bytes
    try:
        return encode_pieces(inputs, name="inputs", strict=strict, max_bytes=limit, envelope=1)
    except TooLargeError:
        raise OverLimitError(too_large("the inputs are", "message_bytes", limit)) from None
    except UnserializableError as error:
        raise ValueError(str(error)) from None


def _inputs_message(body: list[Piece], language: str) -> list[Piece]:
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
