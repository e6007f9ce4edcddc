"""An executor for smolagents' `CodeAgent`."""

import io
import keyword
import sys
from collections.abc import Callable
from typing import Any

from remote_runtime import (
    ErrorKind,
    Files,
    Limits,
    Mode,
    Phase,
    RunFailedError,
    RunResult,
    SyncRuntime,
    SyncSession,
)
from remote_runtime.integrations._base_classes import WritesFiles
from remote_runtime.integrations._catalog import STATE_IS_KEPT, describe_files
from remote_runtime.integrations._conversations import Caller, Choice
from remote_runtime.integrations._endings import is_for_the_model, is_infrastructure, with_advice
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._images import Image, images_of, left_out
from remote_runtime.integrations._runner import OnResult, Runner
from remote_runtime.integrations._smolagents_step import Step
from remote_runtime.integrations._typed_values import installation_if_missing
from remote_runtime.integrations._warm import Handle
from remote_runtime.limits import max_decoded_bytes

with needs_extra("smolagents"):
    import PIL.Image
    from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
    from smolagents.memory import ActionStep
    from smolagents.utils import truncate_content

__all__ = ["CodeExecutor"]

_TRIES_AT_VARIABLES = 3
_INSTRUCTIONS = {
    "function": "The value of the last expression of your code is its output.",
    "notebook": "Your code runs as a notebook cell: its last expression is displayed as its "
    "output, and `display` shows any other object.",
    "script": "Your code runs as a script: its last expression is ignored, so print what you want "
    "to see.",
}
_REFUSED_VALUE_KINDS = (ErrorKind.INVALID_OUTPUT, ErrorKind.OUTPUT_LIMIT)
_MOST_PIXELS = 25_000_000
_LONGEST_SIDE_PIXELS = 2048


class CodeExecutor(WritesFiles, PythonExecutor):
    """Runs an agent's steps in one session, while its tools and managed agents stay on the host.

    Each `agent.run` starts a new session, unless `keep_state` or `conversation` is set. Give the
    agent `instructions`, so that its model knows the mode, and `show_images` as a step callback.
    `conversation` and `tenant` may be functions of the run's `additional_args`.

    A value that can be converted to plain data is converted, so a data frame becomes a list of
    records. With `keep_types` it crosses as itself, as images and series always do.
    """

    def __init__(
        self,
        *,
        runtime: SyncRuntime | None = None,
        limits: Limits | None = None,
        tenant: Choice[dict[str, Any]] = None,
        keep_state: bool = False,
        mode: Mode = "function",
        files: Files | None = None,
        on_result: OnResult | None = None,
        keep_types: bool = False,
        conversation: Choice[dict[str, Any]] = None,
    ) -> None:
        self._runner = Runner(
            runtime,
            limits,
            tenant,
            "python",
            mode,
            files,
            on_result,
            conversation,
            keep_figures=True,
        )
        self._runner.lifetime.hold()  # never released, so that only `cleanup` ends its sessions
        self._caller: Caller | None = None
        self._keep_types = bool(keep_types)
        self._mode = mode
        self._runner.lifetime.sync_runtime()  # which refuses a `Runtime`
        self._keep_state = keep_state
        self._session: SyncSession | None = None
        self._tools: dict[str, Callable[..., Any]] = {}
        self._variables: dict[str, Any] = {}
        self._agents_variables: dict[str, Any] = {}
        """The agent's own dict, of which `_variables` is a copy."""
        self._are_variables_sent = False
        self._logs = ""
        self._images: tuple[list[Image], str] = [], ""
        self._failure: Exception | None = None

    @property
    def instructions(self) -> str:
        """What a model should know of its sandbox, for `CodeAgent(instructions=...)`."""
        on_state = f" {STATE_IS_KEPT}" * self._runner.callers.has_conversations
        files = describe_files(self._runner.options["files"])
        return _INSTRUCTIONS[self._mode] + on_state + files + self._runner.grants

    @property
    def state(self) -> dict[str, Any]:
        """Where the agent looks for the logs of a step that failed."""
        # The agent shows the model whatever a step raises. But it reads this in its handler first,
        # so this is the one place from which an ordinary exception reaches the developer.
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        return {"_print_outputs": self._logs}

    def send_variables(self, variables: dict[str, Any]) -> None:
        """The agent calls this at the start of each of its runs."""
        callers, last_caller, self._caller = self._runner.callers, self._caller, None
        self._variables, self._are_variables_sent = dict(variables), False
        self._agents_variables = variables
        if callers.needs_context or callers.has_conversations:
            # The agent would give them to its later runs too, which may be someone else's. And in
            # the same conversation, they would overwrite what its programs have made of them.
            variables.clear()
        self._caller = callers.find(dict(self._variables))
        if not self._keep_state or self._caller != last_caller:
            self._close_session()

    def send_tools(self, tools: dict[str, Any]) -> None:
        for name in tools:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise ValueError(f"the tool name {name!r} is not an identifier")
        self._tools = dict(tools)

    def __call__(self, code_action: str) -> CodeOutput:
        self._logs, self._images, self._failure = "", ([], ""), None
        try:
            step = Step(self._tools, self._keep_types, max_decoded_bytes(self._runner.limits))
            caller = self._caller = self._caller or self._runner.callers.find({})
            run = self._run_in_conversation if caller.conversation else self._run_in_session
            preparation, result = run(caller, step, code_action)
            self._runner.report(caller, _with_losses_of(preparation, result))
            self._runner.check_result(code_action, result, step.monitor)
        except Exception as error:
            self._failure = error
            raise
        self._images, note = images_of(result), preparation.state_note
        output, shown = result.value, [each for each in result.outputs if each.is_result]
        # The stock executor takes any last expression, such as NaN, and the model reads only text.
        is_only_shown = bool(
            shown and result.error and result.error.kind == ErrorKind.INVALID_OUTPUT
        )
        if is_only_shown or (result.ok and output is None and shown and self._mode == "notebook"):
            output = RunResult(outputs=shown).to_text(sys.maxsize)
        elif not (result.error and result.error.kind in _REFUSED_VALUE_KINDS):
            shown = []  # it belongs among the logs
        logs = truncate_content(_transcript(result, skips_result=bool(shown)))
        self._logs = f"{note}\n{logs}" if note else logs
        if not (result.ok or is_only_shown or step.answers):
            ending = result.model_copy(update={"logs": [], "outputs": shown})
            raise InterpreterError(ending.to_text())
        self._add_lines([f"Note: {text}" for text in result.notes])
        if step.answers:
            return CodeOutput(output=step.answers[0], logs=self._logs, is_final_answer=True)
        if result.state_note:
            self._logs += f"{result.state_note}\n"
        return CodeOutput(output=output, logs=self._logs, is_final_answer=False)

    def show_images(self, step: ActionStep) -> None:
        """A step callback that shows the model the step's images, which an executor cannot do."""
        (images, omissions), self._images = self._images, ([], "")
        pictures = [picture for picture in map(_decode, images) if picture is not None]
        if pictures:
            step.observations_images = [*(step.observations_images or ()), *pictures]
        if omissions := omissions + left_out(len(images) - len(pictures), "damaged or too large"):
            step.observations = (step.observations or "") + omissions

    def cleanup(self) -> None:
        """End the session, and close the runtime if this executor made it."""
        self._close_session()
        self._runner.lifetime.close()

    def _add_lines(self, lines: list[str]) -> None:
        if lines and self._logs and not self._logs.endswith("\n"):
            self._logs += "\n"
        self._logs += "".join(f"{line}\n" for line in lines)

    def _run_in_conversation(
        self, caller: Caller, step: Step, code: str
    ) -> tuple[RunResult, RunResult]:
        """The session may be restored before any step, so each defines the tools for itself."""
        prelude = installation_if_missing() + step.tool_definitions()
        with self._runner.turn(caller) as handle:
            preparation = self._store_variables(step, handle) if self._variables else RunResult()
            result = handle.record(step.run(handle.session, code, prelude=prelude))
        notes = [*preparation.notes, *result.notes]
        return preparation, with_advice(result.model_copy(update={"notes": notes}))

    def _store_variables(self, step: Step, handle: Handle) -> RunResult:
        """Define the run's variables. That calls no tool, so it is tried again after a conflict."""
        variables, self._variables = self._variables, {}
        for _ in range(_TRIES_AT_VARIABLES):
            result = handle.record(step.define(handle.session, variables))
            if result.error is None:
                return result
            if result.error.kind == ErrorKind.CONFLICT:
                continue
            if result.error.phase == Phase.SAVE and is_for_the_model(result):
                return result  # Only the model's next program can make the state smaller.
            break
        raise RunFailedError(result)

    def _run_in_session(self, caller: Caller, step: Step, code: str) -> tuple[RunResult, RunResult]:
        session, preparation = self._prepare(caller, step)
        result = step.run(session, code)
        if result.state_lost:
            self._are_variables_sent = False
        return preparation, result

    def _prepare(self, caller: Caller, step: Step) -> tuple[SyncSession, RunResult]:
        """Define the tools and variables in a run of their own, so that line numbers hold."""
        if self._session is None:
            runtime, options = self._runner.lifetime.sync_runtime(), self._runner.options
            self._session = runtime.session(**options, tenant=caller.tenant, keep_figures=True)
            self._are_variables_sent = False
        session = self._session
        if self._are_variables_sent:
            first = step.monitor.check_result(step.prepare(session, step.tool_definitions()))
            if not first.state_lost:
                if not first.ok:  # no fault of the step that is about to run
                    self._close_session()
                return session, first.raise_for_error()
            self._are_variables_sent = False
            self._send_variables(step, session)
        else:
            first = self._send_variables(step, session)
        self._are_variables_sent = True
        return session, first

    def _send_variables(self, step: Step, session: SyncSession) -> RunResult:
        try:
            return step.define(session, self._variables).raise_for_error()
        except (TypeError, ValueError, RunFailedError) as error:
            if is_infrastructure(error) or not self._can_define(step, session, {}):
                self._close_session()
                raise
            # The agent keeps every run's `additional_args`, so one that is left there would fail
            # all its later runs. If none fails alone, they are too large together.
            pairs = self._variables.items()
            bad = [name for name, one in pairs if not self._can_define(step, session, {name: one})]
            for name in bad or list(self._variables):
                del self._variables[name]
                self._agents_variables.pop(name, None)
            raise

    def _can_define(self, step: Step, session: SyncSession, variables: dict[str, Any]) -> bool:
        try:
            step.define(session, variables).raise_for_error()
        except (TypeError, ValueError, RunFailedError) as error:
            if is_infrastructure(error):
                raise
            return False
        return True

    def _close_session(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()


def _with_losses_of(preparation: RunResult, result: RunResult) -> RunResult:
    """Add what the preparing run found lost or skipped, since the application never sees it."""
    losses = {
        "skipped_files": preparation.skipped_files | result.skipped_files,
        "state_lost": preparation.state_lost or result.state_lost,
        "files_lost": preparation.files_lost or result.files_lost,
        "state_note": result.state_note or preparation.state_note,
    }
    return result.model_copy(update=losses)


def _transcript(result: RunResult, *, skips_result: bool) -> str:
    """The logs, with the text of each display in its place."""
    outputs = [each for each in result.outputs if not (skips_result and each.is_result)]
    if not outputs:
        return "".join(entry.text for entry in result.logs)
    return RunResult(logs=result.logs, outputs=outputs).to_text(sys.maxsize) + "\n"


def _decode(image: Image) -> PIL.Image.Image | None:
    """The agent takes only decoded images, and keeps them all, so their size is bounded."""
    only_format = [image.mime_type.removeprefix("image/").upper()]
    try:
        with PIL.Image.open(io.BytesIO(image.data), formats=only_format) as opened:
            if opened.width * opened.height > _MOST_PIXELS:
                return None
            # The agent saves it as a PNG, which not every colour mode allows.
            picture = opened.convert("RGB" if opened.mode == "RGB" else "RGBA")
    except Exception:  # Pillow has many kinds for a damaged file
        return None
    picture.thumbnail((_LONGEST_SIDE_PIXELS, _LONGEST_SIDE_PIXELS))
    return picture
