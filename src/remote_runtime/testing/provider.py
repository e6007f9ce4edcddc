"""A provider whose sandboxes are scripts, and start no process."""

from collections import deque
from collections.abc import Sequence

from remote_runtime.providers.seam import (
    Enclosure,
    Provider,
    ProviderError,
    Sandbox,
    SandboxGoneError,
    SandboxSpec,
)
from remote_runtime.testing.faults import Faults, Hold, Step
from remote_runtime.testing.process import FakeProcess
from remote_runtime.testing.program import FakeProgram, Script


class FakeSandbox(Sandbox):
    def __init__(self, provider: "FakeProvider", spec: SandboxSpec) -> None:
        self.id = f"fake-{len(provider.sandboxes) + 1}"
        self.folder = f"/{spec.name}"
        self.python = "python"
        self.enclosure = Enclosure(walls=("fake",))
        self.spec = spec
        self.files: dict[str, bytes] = {}
        self.processes: list[FakeProcess] = []
        self.destroyed = False
        self._provider = provider

    async def write_file(self, name: str, data: bytes) -> None:
        await self._take("upload")
        self.files[name] = data

    async def spawn(self, argv: Sequence[str]) -> FakeProcess:
        await self._take("spawn")
        provider = self._provider
        self.processes.append(
            FakeProcess(argv, provider._faults, provider._script_for, provider.memory_bytes)
        )
        return self.processes[-1]

    async def keep_alive(self) -> float | None:
        await self._take("renew")
        return self._provider.renew_seconds

    async def _take(self, step: Step) -> None:
        await self._provider._faults.take(step)
        if self.destroyed:
            raise SandboxGoneError(f"sandbox {self.id} was destroyed")


class FakeProvider(Provider):
    """Plays one script for each run, in order, and then `default` for the rest."""

    name = "fake"

    def __init__(
        self,
        *scripts: Script,
        default: Script | None = None,
        renew_seconds: float | None = None,
        memory_bytes: int | None = None,
    ) -> None:
        self.programs: list[FakeProgram] = []
        self.sandboxes: list[FakeSandbox] = []
        self.renew_seconds = renew_seconds
        """How often each sandbox asks to be kept alive. `None`: it never expires."""
        self.memory_bytes = memory_bytes
        """What each sandbox says that it has, which decides how many runs it is given."""
        self._scripts: deque[Script] = deque()
        self._default = default or _no_script
        self._faults = Faults()
        self.script(*scripts)

    @property
    def steps(self) -> Sequence[Step]:
        """Every step begun so far, in order."""
        return self._faults.steps

    def script(self, *scripts: Script) -> None:
        """Add scripts for later runs."""
        if not all(map(callable, scripts)):
            raise TypeError(
                "a script is an async function; for a plain value, use `returns(value)`"
            )
        self._scripts.extend(scripts)

    def fail(self, step: Step, error: Exception | str = "a scripted failure") -> None:
        """Make this step fail, the next time that it is taken."""
        self._faults.plan(step, ProviderError(error) if isinstance(error, str) else error)

    def hold(self, step: Step) -> Hold:
        """Make this step wait, the next time that it is taken, until it is released."""
        hold = Hold()
        self._faults.plan(step, hold)
        return hold

    async def create(self, spec: SandboxSpec) -> FakeSandbox:
        await self._faults.take("create")
        self.sandboxes.append(FakeSandbox(self, spec))
        return self.sandboxes[-1]

    async def list(self) -> Sequence[str]:
        return [sandbox.spec.name for sandbox in self.sandboxes if not sandbox.destroyed]

    async def destroy(self, name: str) -> None:
        await self._faults.take("destroy")
        for sandbox in self.sandboxes:
            if sandbox.spec.name == name:
                sandbox.destroyed = True
                for process in sandbox.processes:
                    await process._stop()

    def _script_for(self, program: FakeProgram) -> Script:
        self.programs.append(program)
        return self._scripts.popleft() if self._scripts else self._default


async def _no_script(_: FakeProgram) -> None:
    raise LookupError("the fake provider has no script left for this run; add one, or a default")
