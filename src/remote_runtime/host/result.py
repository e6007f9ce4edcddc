"""Puts together what the host knows of a run that has ended, as the result that its caller gets."""

from remote_runtime.host.attempt import Attempt
from remote_runtime.host.feed import as_output
from remote_runtime.host.notices import Notice
from remote_runtime.host.request import Request, Uploads
from remote_runtime.host.sandbox import PooledSandbox
from remote_runtime.host.session import Loss
from remote_runtime.protocol.endings import ErrorKind, Failure, Phase
from remote_runtime.protocol.host_side import HostRun
from remote_runtime.protocol.skipped import merged
from remote_runtime.protocol.values import well_formed
from remote_runtime.results import LogEntry, RunError, RunResult, Usage
from remote_runtime.settings import Settings

_CHAT_FOLDER = "/mnt/data"  # where the best-known chat product keeps files, so models use it


def result_of(
    outcome: HostRun,
    attempt: Attempt | None,
    uploads: Uploads,
    *,
    source_notes: list[str],
    loss: Loss | None,
    state_notes: list[str],
    notice: Notice,
    saving_failure: Failure | None,
    usage: Usage,
) -> RunResult:
    ending, returned = outcome.ending, outcome.returned
    assert ending is not None
    notes = [*source_notes, *notice.notes, *uploads.notes, *outcome.notes.as_list()]
    if outcome.idle_note and outcome.did_nothing:
        notes.append(outcome.idle_note)
    failure = ending.failure
    if attempt is not None and attempt.cleanup_problem is not None:
        problem = f"the run's processes could not be confirmed stopped: {attempt.cleanup_problem}"
        failure = _followed_by(failure, Failure(ErrorKind.WORKER_EXIT, Phase.CLEANUP, problem))
    elif saving_failure is not None:
        failure = _followed_by(failure, saving_failure)
    return RunResult(
        value=ending.value,
        error=_error(failure, outcome.may_have_run),
        logs=[LogEntry(stream=stream, text=text) for stream, text in outcome.logs],
        exit_code=ending.exit_code,
        calls=attempt.call_records if attempt else [],
        connections=attempt.connection_records if attempt else [],
        files=returned.files,
        file_modes=returned.file_modes,
        links=returned.links,
        deleted_files=sorted(returned.deleted),
        images=returned.images,
        outputs=list(map(as_output, outcome.displays.all)),
        notes=notes,
        skipped_files=merged(uploads.skipped_files, returned.skipped.as_dict()),
        state_lost=notice.state_lost or loss is not None,
        files_lost=notice.files_lost or (loss is not None and loss.includes_files),
        state_note=well_formed(" ".join([*state_notes, *notice.state_notes])) or None,
        usage=usage,
    )


def usage_of(
    outcome: HostRun, attempt: Attempt | None, sandbox: PooledSandbox | None, provider: str
) -> Usage:
    return Usage(
        wall_seconds=attempt.wall_seconds if attempt else 0,
        cpu_seconds=outcome.end.cpu_seconds if outcome.end else None,
        peak_memory_bytes=outcome.end.peak_memory_bytes if outcome.end else None,
        provider=provider,
        sandbox_id=sandbox.id if sandbox else None,
        isolation=sandbox.isolation if sandbox else (),
    )


def notes_on_source(request: Request, outcome: HostRun, settings: Settings) -> list[str]:
    notes, failure = list(request.notes), outcome.ending and outcome.ending.failure
    if _CHAT_FOLDER in request.code and _CHAT_FOLDER not in settings.read_only:
        remedy = "Read and write files by relative names instead, such as `report.csv`."
        notes.append(f"{_CHAT_FOLDER} is not the working folder here. {remedy}")
    if failure and failure.kind is ErrorKind.EXCEPTION:
        from remote_runtime.packages.advice import advice_on_missing

        present = (request.packages | request.asked_packages).as_list()
        advice = advice_on_missing(failure.message, request.language, settings.installable, present)
        notes += [advice] if advice else []
    return notes


def _followed_by(first: Failure | None, then: Failure) -> Failure:
    if first is None:
        return then
    message = f"{first.message}. After that, {then.message}"
    return Failure(then.kind, then.phase, message, first.traceback)


def _error(failure: Failure | None, may_have_run: bool) -> RunError | None:
    if failure is None:
        return None
    return RunError(
        kind=failure.kind,
        phase=failure.phase,
        message=well_formed(failure.message),
        traceback=failure.traceback,
        may_have_run=may_have_run,
    )
