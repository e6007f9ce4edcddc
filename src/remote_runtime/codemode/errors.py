"""Errors that a model can act on, and keeping the host's secrets out of them."""

import re
from collections.abc import Iterable, Sequence

from remote_runtime import CallError
from remote_runtime.codemode.known_secrets import start_without

_SHOWN_CHARS = 2000
_SENSITIVE = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"-----BEGIN [A-Z ]{0,40}KEY-----[\s\S]*", "[secret]"),
        (r"\b[a-z][a-z0-9+.-]{0,20}://[^\s'\"<>]+", "[url]"),
        (r"\b(bearer|basic)\s+[\w.~+/=-]{8,}", r"\1 [secret]"),
        (
            r"(key|token|secret|passw(?:or)?d|pwd|credentials?|authorization|cookie)"
            r"(['\"]?\s{0,3}[=:]\s{0,3})(?!bearer |basic )"
            r"(\"[^\"]*\"?|'[^']*'?|[^\s,;&]+)",  # the closing quote may have been cut off
            r"\1\2[secret]",
        ),
        (r"[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63})*", "[address]"),
        (r"\b\d{1,3}(\.\d{1,3}){3}(:\d+)?", "[address]"),
        (r"(?<![\w:])(?=[\da-f:]{0,39}::|([\da-f]{1,4}:){7})[\da-f:]{3,39}(?![\w:])", "[address]"),
        (r"\b(localhost|[a-z][\w-]{0,62}(\.[\w-]{1,63}){1,8}):\d{2,5}\b", "[address]"),
        (r"\b([\w-]{1,63}\.){1,8}(com|net|org|io|dev|internal|local|lan|corp)\b", "[address]"),
        (r"(?<![\w.\]])(~?/[\w.@+~-]+){2,}/?|\b[a-z]:\\[^\s'\"]+", "[path]"),
        (r"\b(sk|pk|ghp|gho|xox[a-z]|glpat|e2b)[-_][\w-]{8,}|\bAKIA\w{12,}", "[secret]"),
        (r"(?<![\w+/-])(?=[\w+/-]{0,200}\d)[\w+/-]{32,}(\.[\w-]{8,}){0,2}={0,2}", "[secret]"),
    )
]


class ToolError(CallError):
    """A failure that the program can catch. Raise it from a tool to choose its code.

    `retryable` says whether the same call may succeed later.
    """

    def __init__(
        self,
        message: str,
        /,
        *,
        code: str = "tool-failed",
        retryable: bool = False,
        nearest: Sequence[str] = (),
        signature: str | None = None,
    ) -> None:
        # A model that does not catch it sees only the text, so all that helps goes there too.
        text = message + (f". Did you mean {' or '.join(nearest)}?" if nearest else "")
        text += f"\nSignature: {signature}" if signature else ""
        text += "\nTrying again may help." if retryable else ""
        super().__init__(
            text, code=code, retryable=retryable, nearest=list(nearest), signature=signature
        )
        self.code, self.retryable = code, retryable
        self.nearest, self.signature = list(nearest), signature
        self._reason = message


def redact(text: str, secrets: Iterable[str]) -> str:
    """Remove these secrets, and whatever looks like a credential, an address or a host's path."""
    text = start_without(text, secrets)
    for pattern, replacement in _SENSITIVE:
        text = pattern.sub(replacement, text)
    return text[:_SHOWN_CHARS]
