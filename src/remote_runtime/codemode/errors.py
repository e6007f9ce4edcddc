"""Errors that a model can act on."""

from collections.abc import Sequence

from remote_runtime import CallError

PROBLEMS_SHOWN = 5
"""How many mistakes in a call's arguments one error describes."""
MISSING_EXTRA = "code mode needs: pip install 'remote-runtime[codemode]'"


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
        self._reason = message  # without the hints, for quoting in another error
