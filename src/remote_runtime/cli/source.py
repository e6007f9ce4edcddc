"""Source files, read as editors save them."""

import codecs
import io
import tokenize
from typing import NamedTuple

from remote_runtime.cli.inputs import read_at_most
from remote_runtime.cli.language import language_of
from remote_runtime.cli.status import MisuseError

# UTF-32 first: its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_WIDEST_CHARACTER_BYTES = 4
_HEAD_BYTES = 1024
_REMEDY = "save it as UTF-8"


class Program(NamedTuple):
    code: str
    language: str


def read_program(
    file: str | None, code: str | None, language: str | None, code_bytes: int
) -> Program:
    """From `-c`, a file, or stdin when the file is `-`."""
    if code is not None and file is None:
        try:
            code.encode()
        except UnicodeEncodeError:
            raise MisuseError("-c: the code is not valid text in this locale") from None
        return Program(code, language_of(language, None, code))
    if file is None or code is not None:
        raise MisuseError("give one program: a FILE, -c CODE, or - for stdin")
    name = "stdin" if file == "-" else file
    enough = (code_bytes + 2) * _WIDEST_CHARACTER_BYTES
    try:
        data = read_at_most(file, enough)
    except OSError as error:
        raise MisuseError(f"cannot read {name}: {error.strerror}") from None
    head = data[:_HEAD_BYTES].decode(_marked_encoding(data) or "utf-8", "replace")
    language = language_of(language, file, head)
    if len(data) >= enough:  # too long in any encoding, which the runtime will report
        return Program(data.decode("latin-1"), language)
    return Program(decode(data, name, language), language)


def decode(data: bytes, name: str, language: str = "python") -> str:
    """By its byte-order mark, else a Python coding line, else as UTF-8. Nothing is guessed."""
    encoding = _marked_encoding(data)
    try:
        if encoding is None and language == "python":
            encoding = _declared_encoding(data)
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise MisuseError(f"{name}: line {line} is not valid {error.encoding}; {_REMEDY}") from None
    except (SyntaxError, LookupError, UnicodeError):
        raise MisuseError(f"{name}: its coding line names no known encoding; {_REMEDY}") from None
    if "\0" in text:
        raise MisuseError(f"{name} is binary, or UTF-16 with no byte-order mark; {_REMEDY}")
    return text


def _marked_encoding(data: bytes) -> str | None:
    return next((encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark)), None)


def _declared_encoding(data: bytes) -> str:
    # `detect_encoding` refuses lines that are not UTF-8, and knows only LF as a line end.
    head = b"\n".join(data.splitlines()[:2]).decode("ascii", "replace").encode()
    return tokenize.detect_encoding(io.BytesIO(head).readline)[0]
