"""Runtimes that the cases of one module share, since most cases are quicker than a sandbox's start.

A module opts in with `pytestmark = pytest.mark.shares_runtimes`. Its async cases that ask for
`runtime` or `local` then run on one event loop, and get a runtime whose sandbox is ready.

A case is still held to leaving nothing behind. If the process holds more after the case than
before, the shared runtimes are closed, and whatever outlasts them is that case's leak. What an open
runtime may keep (spare workers and idle threads) is checked when the module ends.
"""

import asyncio
import inspect
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from remote_runtime import Runtime
from remote_runtime.providers import Provider
from remote_runtime.providers.e2b import E2BProvider
from remote_runtime.providers.local import LocalProvider, UnconfinedProvider
from tests.support import leaks
from tests.support.e2b_standin import StandIn

PROVIDERS = {
    "local": LocalProvider,
    "bubblewrap": lambda: LocalProvider(bubblewrap=True),
    "no-bubblewrap": lambda: LocalProvider(bubblewrap=False),
    "unconfined": UnconfinedProvider,
    "e2b": E2BProvider,
}

# The runtime's threads for host functions, and the event loop's for `to_thread`.
_POOLED_THREADS = ("thread remote-runtime", "thread asyncio_")
# A case that asks for one of these sets up a runtime or a stand-in of its own.
_PRIVATE_FIXTURES = {"faked", "e2b_standin"}
_SETTLING_PAUSES_SECONDS = (0, 0.002, 0.01, 0.05)


def provider_to_share(item):
    """The name of the provider whose shared runtime this case gets, or `None`."""
    if (
        not item.get_closest_marker("shares_runtimes")
        or item.get_closest_marker("own_runtime")
        or not inspect.iscoroutinefunction(item.function)
        or _PRIVATE_FIXTURES.intersection(item.fixturenames)
    ):
        return None
    match sorted({"local", "runtime"}.intersection(item.fixturenames)):
        case ["local"]:
            return "local"
        case ["runtime"]:
            return item.callspec.params["provider"]
    return None


@dataclass(frozen=True)
class SharedRuntime:
    provider: Provider
    runtime: Runtime
    variables: dict[str, str]
    """What must be in the environment while it is in use."""


class SharedRuntimes:
    """One runtime for each provider that a module's cases ask for. Use it between cases."""

    def __init__(self, loop, temporary_folder):
        self._loop = loop
        self._folder = temporary_folder
        self._open = {}
        self._cleanups = ExitStack()

    @contextmanager
    def lend(self, name):
        """Give one case the runtime on this provider, and fail the case if it leaks."""
        if name not in self._open:
            self._open[name] = self._start(name)
        shared = self._open[name]
        inventory = leaks.Inventory(self._folder)
        # Tasks are counted, not listed, since a provider may use a new one for each read.
        task_count = len(asyncio.all_tasks(self._loop))
        with _environment(shared.variables):
            yield shared
            if self._loop.run_until_complete(self._is_as_it_was(shared, inventory, task_count)):
                return
        try:
            self.close()
        finally:
            leaked = inventory.leaks(ignoring="thread asyncio_")
        assert not leaked

    def close(self):
        """Close every runtime. The next case to ask for one gets a new one."""
        self._open.clear()
        self._cleanups.close()
        if left := asyncio.all_tasks(self._loop):
            names = sorted(map(repr, left))
            for task in left:  # so that they fail no later case
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(left))
            pytest.fail(f"these tasks outlived the runtime: {names}")

    def _start(self, name):
        variables = {}
        if name == "e2b":
            standin = StandIn()
            self._cleanups.callback(_close_standin, standin)
            variables = standin.variables
        with _environment(variables):
            provider = PROVIDERS[name]()
            shared = SharedRuntime(provider, Runtime(provider), variables)
            self._cleanups.callback(self._close_runtime, shared)
            # The sandbox starts now, so that it is in the first case's inventory too.
            self._loop.run_until_complete(shared.runtime.run("")).raise_for_error()
        return shared

    def _close_runtime(self, shared):
        with _environment(shared.variables):
            self._loop.run_until_complete(shared.runtime.aclose())

    async def _is_as_it_was(self, shared, inventory, task_count):
        # A request to the stand-in may still be winding up. If it takes longer than these pauses,
        # the only cost is a new sandbox.
        for seconds in _SETTLING_PAUSES_SECONDS:
            await asyncio.sleep(seconds)
            stats = shared.runtime.stats()
            if (
                (stats.running, stats.queued, stats.sandboxes) == (0, 0, 1)
                and len(asyncio.all_tasks() - {asyncio.current_task()}) <= task_count
                and not inventory.gains(ignoring=_POOLED_THREADS, grandchildren=False)
            ):
                return True
        return False


@contextmanager
def _environment(variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, text in variables.items():
            patch.setenv(name, text)
        yield


def _close_standin(standin):
    if problems := standin.close():
        pytest.fail("\n".join(problems), pytrace=False)
