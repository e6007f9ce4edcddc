"""One step of a smolagents agent: its tools on the host, and what its program needs defined."""

from collections.abc import Callable, Mapping
from typing import Any

from remote_runtime import Limits, RunResult, SyncSession
from remote_runtime.integrations._endings import CallError, ToolMonitor, is_infrastructure
from remote_runtime.integrations._typed_values import PROGRAM, installation
from remote_runtime.integrations._typed_values.packing import pack
from remote_runtime.integrations._typed_values.unpacking import unpack_each

_HOST = "_agent_tools"
# The application's limit on code is meant for the model's programs.
_PREPARATION_LIMITS = Limits(code_bytes=2**20)


class Step:
    def __init__(
        self, tools: Mapping[str, Callable[..., Any]], keep_types: bool, decoded_bytes: int
    ) -> None:
        self.answers: list[Any] = []
        """Kept on the host, so that not even a bare `except` can take an answer back."""
        self.monitor = ToolMonitor()
        self._keep_types = keep_types
        self._decoded_bytes = decoded_bytes
        self._functions = {name: self._function(name, tool) for name, tool in tools.items()}

    def run(self, session: SyncSession, code: str, **options: Any) -> RunResult:
        bindings = {_HOST: self._functions}
        return session.run(code, bindings=bindings, signal=self.monitor.signal, **options)

    def prepare(
        self, session: SyncSession, code: str, inputs: Mapping[str, Any] | None = None
    ) -> RunResult:
        return self.run(session, code, inputs=inputs, limits=_PREPARATION_LIMITS)

    def define(self, session: SyncSession, variables: Mapping[str, Any]) -> RunResult:
        """Set up all that a new interpreter needs: the package, the tools and these variables."""
        inputs = {}
        for name, value in variables.items():
            try:
                inputs[name] = pack(value, self._keep_types)
            except Exception as error:
                raise ValueError(f"the variable {name!r} cannot be serialized: {error}") from error
        packed = [name for name, value in variables.items() if inputs[name] is not value]
        code = f"{installation()}{PROGRAM}.restore({packed!r})\n{self.tool_definitions()}"
        return self.prepare(session, code, inputs)

    def tool_definitions(self) -> str:
        """The prompt has the tools' own names, and a binding cannot have some (`delete`)."""
        lines = []
        for name in self._functions:
            wrapper = "final_answer" if name == "final_answer" else "tool"
            lines.append(f"{name} = {PROGRAM}.{wrapper}({_HOST}[{name!r}], {self._keep_types})\n")
        return "".join(lines)

    def _unpack(self, arguments: list[Any]) -> list[Any]:
        try:
            return unpack_each(arguments, self._decoded_bytes)
        except ValueError as error:
            raise CallError(f"an argument cannot be serialized: {error}") from error

    def _function(self, name: str, tool: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.monitor.tool_call():
                if self.answers:
                    raise CallError("the final answer has been given")
                values = self._unpack([*args, *kwargs.values()])
                named = dict(zip(kwargs, values[len(args) :], strict=True))
                try:
                    value = tool(*values[: len(args)], **named)
                    if name != "final_answer":
                        return pack(value, self._keep_types)
                except Exception as error:
                    if is_infrastructure(error):
                        raise
                    raise CallError(f"{type(error).__name__}: {error}") from error
                self.answers.append(value)
                return None

        return call
