"""The notes of one run. Most come from the sandbox, so their number and length are bounded."""

from remote_runtime.protocol.messages import NOTE_BYTES
from remote_runtime.protocol.pieces import Body

_MAX_NOTES = 50


class Notes:
    def __init__(self) -> None:
        self._texts: dict[str, None] = {}
        self._has_more = False

    def add(self, text: str) -> None:
        """A note that is there already is not repeated."""
        if len(self._texts) < _MAX_NOTES:
            self._texts[text] = None
        elif text not in self._texts:
            self._has_more = True

    def receive(self, body: Body | None) -> None:
        if text := as_sentence(body):
            self.add(text)

    def as_list(self) -> list[str]:
        more = [f"There were more notes than these {_MAX_NOTES}."] * self._has_more
        return [*self._texts, *more]


def as_sentence(body: Body | None) -> str:
    """The text of a message from the sandbox, on one line."""
    return " ".join(bytes(body or b"")[:NOTE_BYTES].decode(errors="replace").split())
