"""The arguments of `run`, checked and encoded before anything remote happens."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from remote_runtime.abort import AbortSignal
from remote_runtime.bindings import Bindings, BindingTable
from remote_runtime.languages.source import LANGUAGES, unwrap
from remote_runtime.limits import Limits
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase
from remote_runtime.protocol.frames import pack_fields
from remote_runtime.protocol.messages import MessageKind, encode_message
from remote_runtime.protocol.values import TooLargeError, UncarryableError, encode_value
from remote_runtime.results import LogEntry

OnLog = Callable[[LogEntry], Awaitable[object] | object]


@dataclass(frozen=True, kw_only=True)
class Opening:
    """What starts a run: the START frame's payload, and the messages for its worker."""

    start: bytes
    messages: bytes


@dataclass(frozen=True, kw_only=True)
class Request:
    opening: Opening | Failure
    bindings: BindingTable
    limits: Limits
    signal: AbortSignal | None
    on_log: OnLog | None
    strict: bool
    tenant: str | None


def prepare(
    code: str,
    *,
    language: str,
    bindings: Bindings | None,
    inputs: Mapping[str, object] | None,
    limits: Limits,
    signal: AbortSignal | None,
    on_log: OnLog | None,
    strict: bool,
    tenant: str | None,
) -> Request:
    """Raise `TypeError` or `ValueError` for misuse. What is merely too large becomes an ending."""
    for name, value, fits, expected in (
        ("code", code, isinstance(code, str), "a str"),
        ("inputs", inputs, isinstance(inputs, Mapping | None), "a mapping"),
        ("signal", signal, isinstance(signal, AbortSignal | None), "an AbortSignal"),
        ("on_log", on_log, on_log is None or callable(on_log), "a function"),
        ("tenant", tenant, isinstance(tenant, str | None), "a str"),
    ):
        if not fits:
            raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
    if language not in LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(LANGUAGES)}, not {language!r}")
    table = BindingTable(bindings, inputs or ())
    return Request(
        opening=_open(code, table, dict(inputs or {}), limits, bool(strict)),
        bindings=table,
        limits=limits,
        signal=signal,
        on_log=on_log,
        strict=bool(strict),
        tenant=tenant,
    )


def _open(
    code: str, table: BindingTable, inputs: dict[str, object], limits: Limits, strict: bool
) -> Opening | Failure:
    source_bytes = (
        len(code) if len(code) > limits.code_bytes else len(code.encode(errors="replace"))
    )
    if source_bytes > limits.code_bytes:
        return _too_large("source is", "code_bytes", limits.code_bytes)
    messages = []
    if inputs:
        try:
            body = encode_value(
                inputs, name="inputs", strict=strict, max_bytes=limits.message_bytes, envelope=1
            )
        except TooLargeError:
            return _too_large("inputs are", "message_bytes", limits.message_bytes)
        except UncarryableError as error:
            raise ValueError(str(error)) from None
        messages.append(encode_message(MessageKind.INPUTS, body))
    figures = limits.model_dump()
    program = {
        "code": unwrap(code),
        "bindings": table.descriptions,
        "strict": strict,
        "limits": figures,
    }
    messages.append(encode_message(MessageKind.PROGRAM, encode_value(program)))
    return Opening(
        start=pack_fields(**figures, source_bytes=source_bytes), messages=b"".join(messages)
    )


def _too_large(subject: str, name: str, limit: int) -> Failure:
    message = f"the {subject} over the limit of {limit} bytes; send less, or raise {name}"
    return Failure(ErrorKind.INPUT_LIMIT, Phase.SETUP, message)
