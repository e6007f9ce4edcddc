"""An executor for smolagents' `CodeAgent`."""

import io
import keyword
import sys
from collections.abc import Callable, Mapping
from typing import Any

from remote_runtime import (
    ErrorKind,
    Limits,
    Mode,
    RunFailedError,
    RunResult,
    SyncRuntime,
    SyncSession,
)
from remote_runtime.integrations._endings import CallError, Watch, is_infrastructure
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._images import Image, images_of, left_out
from remote_runtime.integrations._runner import Runner

with needs_extra("smolagents"):
    import PIL.Image
    from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
    from smolagents.memory import ActionStep
    from smolagents.utils import truncate_content

__all__ = ["CodeExecutor"]

_HOST = "_agent_tools"
# `SystemExit` passes `except Exception`, and with status 0 it is a success.
_FINAL_ANSWER = f"""
def final_answer(*args, **kwargs):
    {_HOST}["final_answer"](*args, **kwargs)
    raise SystemExit(0)
"""
_INSTRUCTIONS = {
    "function": "The value of the last expression of your code is its output.",
    "notebook": "Your code runs as a notebook cell: its last expression is displayed as its "
    "output, and `display` shows any other object.",
    "script": "Your code runs as a script: its last expression is ignored, so print what you want "
    "to see.",
}
_REFUSALS = (ErrorKind.INVALID_OUTPUT, ErrorKind.OUTPUT_LIMIT)
_MOST_PIXELS = 25_000_000
_LONGEST_SIDE_PIXELS = 2048


class CodeExecutor(PythonExecutor):
    """Runs an agent's steps in one session, while its tools and managed agents stay on the host.

    Each `agent.run` starts a new session, unless `keep_state` is set. Give the agent
    `instructions`, so that its model knows the mode, and `show_images` as a step callback.
    """

    def __init__(
        self,
        *,
        runtime: SyncRuntime | None = None,
        limits: Limits | None = None,
        tenant: str | None = None,
        keep_state: bool = False,
        mode: Mode = "function",
    ) -> None:
        self._runner = Runner(runtime, limits, tenant, mode=mode)
        self._mode = mode
        self._runner.sync_runtime()  # which refuses a `Runtime`
        self._keep_state = keep_state
        self._session: SyncSession | None = None
        self._tools: dict[str, Callable[..., Any]] = {}
        self._variables: dict[str, Any] = {}
        self._are_variables_sent = False
        self._logs = ""
        self._images: tuple[list[Image], str] = [], ""
        self._failure: Exception | None = None

    @property
    def instructions(self) -> str:
        """What becomes of the last expression in this mode, for `CodeAgent(instructions=...)`."""
        return _INSTRUCTIONS[self._mode]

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
        if not self._keep_state:
            self._close_session()
        self._variables, self._are_variables_sent = dict(variables), False

    def send_tools(self, tools: dict[str, Any]) -> None:
        for name in tools:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise ValueError(f"the tool name {name!r} is not an identifier")
        self._tools = dict(tools)

    def __call__(self, code_action: str) -> CodeOutput:
        self._logs, self._images, self._failure = "", ([], ""), None
        step = _Step(self._tools)
        try:
            session, note = self._prepare(step)
            result = step.run(session, code_action)
        except Exception as error:
            self._failure = error
            raise
        if result.state_lost:
            self._are_variables_sent = False
        self._images = images_of(result)
        output, shown = result.value, [each for each in result.outputs if each.is_result]
        if result.ok and output is None and shown and self._mode == "notebook":
            output = RunResult(outputs=shown).to_text(sys.maxsize)
        elif not (result.error and result.error.kind in _REFUSALS):
            shown = []  # it belongs among the logs
        logs = truncate_content(_transcript(result, skips_result=bool(shown)))
        self._logs = f"{note}\n{logs}" if note else logs
        if not (result.ok or step.answers):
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
        self._runner.close()

    def _add_lines(self, lines: list[str]) -> None:
        if lines and self._logs and not self._logs.endswith("\n"):
            self._logs += "\n"
        self._logs += "".join(f"{line}\n" for line in lines)

    def _prepare(self, step: "_Step") -> tuple[SyncSession, str | None]:
        """Define the tools and variables in a run of their own, so that line numbers hold.

        The agent's prompt has the tools' own names, and a binding cannot have some (`delete`).
        """
        if self._session is None:
            self._session = self._runner.sync_runtime().session(**self._runner.options)
            self._are_variables_sent = False
        code = "".join(f"{name} = {_HOST}[{name!r}]\n" for name in self._tools)
        code += _FINAL_ANSWER * ("final_answer" in self._tools)
        inputs = None if self._are_variables_sent else self._variables
        first = result = step.run(self._session, code, inputs)
        if first.state_lost:
            result = step.run(self._session, code, self._variables)
        if not result.ok:  # no fault of the step that is about to run
            self._close_session()
            raise RunFailedError(result)
        self._are_variables_sent = True
        return self._session, first.state_note

    def _close_session(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()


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


class _Step:
    def __init__(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        self.answers: list[Any] = []
        """Kept on the host, so that not even a bare `except` can take an answer back."""
        self._watch = Watch()
        self._functions = {name: self._function(name, tool) for name, tool in tools.items()}

    def run(
        self, session: SyncSession, code: str, inputs: Mapping[str, Any] | None = None
    ) -> RunResult:
        bindings, signal = {_HOST: self._functions}, self._watch.signal
        result = session.run(code, bindings=bindings, inputs=inputs, signal=signal)
        return self._watch.settle(result)

    def _function(self, name: str, tool: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._watch.call():
                if self.answers:
                    raise CallError("the final answer has been given")
                try:
                    value = tool(*args, **kwargs)
                except Exception as error:
                    if is_infrastructure(error):
                        raise
                    raise CallError(f"{type(error).__name__}: {error}") from error
                if name != "final_answer":
                    return value
                self.answers.append(value)
                return None

        return call
