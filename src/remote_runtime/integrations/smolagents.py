"""An executor for smolagents' `CodeAgent`."""

import keyword
from collections.abc import Callable, Mapping
from typing import Any

from remote_runtime import Limits, RunFailedError, RunResult, SyncRuntime, SyncSession
from remote_runtime.integrations._endings import CallError, Watch, is_infrastructure
from remote_runtime.integrations._extras import needs_extra
from remote_runtime.integrations._runner import Runner

with needs_extra("smolagents"):
    from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor
    from smolagents.utils import truncate_content

__all__ = ["CodeExecutor"]

_HOST = "_agent_tools"
# `SystemExit` passes `except Exception`, and with status 0 it is a success.
_FINAL_ANSWER = f"""
def final_answer(*args, **kwargs):
    {_HOST}["final_answer"](*args, **kwargs)
    raise SystemExit(0)
"""


class CodeExecutor(PythonExecutor):
    """Runs an agent's steps in one session, while its tools and managed agents stay on the host.

    Each `agent.run` starts a new session, unless `keep_state` is set.
    """

    def __init__(
        self,
        *,
        runtime: SyncRuntime | None = None,
        limits: Limits | None = None,
        tenant: str | None = None,
        keep_state: bool = False,
    ) -> None:
        self._runner = Runner(runtime, limits, tenant)
        self._runner.sync_runtime()  # which refuses a `Runtime`
        self._keep_state = keep_state
        self._session: SyncSession | None = None
        self._tools: dict[str, Callable[..., Any]] = {}
        self._variables: dict[str, Any] = {}
        self._are_variables_sent = False
        self._logs = ""
        self._failure: Exception | None = None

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
        self._logs, self._failure = "", None
        step = _Step(self._tools)
        try:
            session, note = self._prepare(step)
            result = step.run(session, code_action)
        except Exception as error:
            self._failure = error
            raise
        if result.state_lost:
            self._are_variables_sent = False
        logs = truncate_content("".join(entry.text for entry in result.logs))
        self._logs = f"{note}\n{logs}" if note else logs
        if step.answers:
            return CodeOutput(output=step.answers[0], logs=self._logs, is_final_answer=True)
        if not result.ok:
            raise InterpreterError(result.model_copy(update={"logs": []}).to_text())
        if result.state_note:
            self._logs += f"{result.state_note}\n"
        return CodeOutput(output=result.value, logs=self._logs, is_final_answer=False)

    def cleanup(self) -> None:
        """End the session, and close the runtime if this executor made it."""
        self._close_session()
        self._runner.close()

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
