"""Takes a session's state out of its sandbox, and checks all that the sandbox sends."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace

from remote_runtime.host.saving.transfer import ChoreResult, StateTransfer
from remote_runtime.protocol.archive import FILES, Record, digest_of
from remote_runtime.protocol.endings import ErrorKind, FailureError, Phase
from remote_runtime.snapshots.state import Part

_MAX_PIECES = 200_000

Keep = Callable[[str, bytes], Awaitable[None]]


class Save:
    """One save: `stage` the variables, and then `collect` them along with the files."""

    def __init__(self, transfer: StateTransfer) -> None:
        self.staged: dict[str, dict[str, str]] = {}
        """By language, the variables that were left out."""
        self.printed = ""
        """What the interpreters wrote meanwhile."""
        self.sizes: dict[str, int] = {}
        """Those of the pieces that were collected, or were known already."""
        self._transfer = transfer

    async def stage(self, languages: Iterable[str]) -> None:
        for language in languages:
            chore = await self._run(language, "save")
            self.staged[language] = self._transfer.names_in(chore.value)
            self.printed += chore.printed

    async def has_work_going(self) -> bool:
        """Whether anything in the background could change the state before the next step."""
        session = self._transfer.session
        for language in session.languages if session.first.background else ():
            chore = await self._run(language, "report")
            if chore.value or chore.end.has_jobs:
                return True
        return False

    async def collect(
        self, known: Mapping[str, int], keep: Keep, disk_bytes: int | None = None
    ) -> list[Part]:
        """`keep` is given each piece that is not `known`. This empties the staging folder."""
        transfer, kinds = self._transfer, [FILES, *self.staged]
        parts: list[Part] = []
        digests: dict[int, dict[str, None]] = {Record.LISTING: {}, Record.CONTENT: {}}
        size_bytes = 0

        async def on_piece(record: int, digest: str, piece: bytes) -> None:
            nonlocal size_bytes
            is_valid = (
                digest_of(piece) == digest if piece else digest in known or digest in self.sizes
            )
            if record not in digests or not is_valid:
                raise transfer.error("the sandbox sent a piece that does not match its checksum")
            digests[record][digest] = None
            if digest not in self.sizes:
                self.sizes[digest] = len(piece) or known[digest]
                size_bytes += self.sizes[digest]
                if size_bytes > transfer.max_bytes or len(self.sizes) > _MAX_PIECES:
                    raise too_large(transfer)
                if digest not in known:
                    await keep(digest, piece)

        def on_part(left_out: dict[str, str]) -> None:
            if len(parts) == len(kinds):
                raise transfer.error("the sandbox sent more than it was asked for")
            kind = kinds[len(parts)]
            fields = {
                "kind": kind,
                "skipped": {**left_out, **self.staged.get(kind, {})},
                "listings": list(digests[Record.LISTING]),
                "contents": list(digests[Record.CONTENT]),
            }
            parts.append(Part.model_validate(fields))
            for each in digests.values():
                each.clear()

        order = {"parts": kinds, "known": list(known), "max_bytes": transfer.max_bytes}
        await transfer.ask("save", order | {"disk_bytes": disk_bytes}, None, on_piece, on_part)
        if len(parts) < len(kinds):
            raise transfer.error("the sandbox sent less than it was asked for")
        return parts

    async def _run(self, language: str, chore: str) -> ChoreResult:
        outcome = await self._transfer.run(language, chore)
        self._transfer.session.settle_chore(language, outcome.end)
        if (failure := outcome.failure) is None:
            return outcome
        if outcome.end.limit == "disk_bytes":
            raise too_large(self._transfer)
        message = f"saving its {language} variables failed: {failure.message}"
        raise FailureError(replace(failure, phase=Phase.SAVE, message=message))


def too_large(transfer: StateTransfer) -> FailureError:
    return transfer.error(
        f"it is over {transfer.max_bytes} bytes (max_snapshot_bytes); "
        "delete large variables or files, or raise that limit",
        ErrorKind.OUTPUT_LIMIT,
    )
