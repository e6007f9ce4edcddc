"""Following a pod, and reading the cluster's reasons from it."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from remote_runtime.providers._shared.client import parsing
from remote_runtime.providers.kubernetes.cluster import Kubectl
from remote_runtime.providers.kubernetes.scheduling import forecast_node
from remote_runtime.providers.seam import ProviderError, SandboxGoneError

_STARTING_REASONS = ("ContainerCreating", "PodInitializing")
_SIGKILL_STATUS = 137
_EXPLAIN_CUT_SECONDS, _EXPLAIN_KILL_SECONDS = 3, 12


async def wait_until_running(
    kubectl: Kubectl, name: str, *, deadline: float, schedule_seconds: float
) -> None:
    """Fail once the cluster says that it cannot start, or at `deadline` on the loop's clock.

    It may be unschedulable for `schedule_seconds`, and for longer only if a node is then coming.
    """
    starting = _StartingPod(kubectl, name)
    try:
        async with asyncio.timeout_at(deadline):
            if await starting.follow(schedule_seconds):
                return
            forecast = await forecast_node(kubectl, starting.pod)
            if not forecast.is_node_coming:
                raise ProviderError(
                    f"the pod {name} was not scheduled within {schedule_seconds:g} s "
                    f"(schedule_seconds): {starting.unscheduled} {forecast.explanation}"
                )
            starting.node_announcement = forecast.explanation
            await starting.follow(None)
    except TimeoutError:
        raise ProviderError(
            f"at the end of setup_seconds, the pod {name} {starting.progress()}. To wait longer, "
            "raise REMOTE_RUNTIME_SETUP_SECONDS"
        ) from None


class _StartingPod:
    """A pod on its way to running, as it was last seen."""

    def __init__(self, kubectl: Kubectl, name: str) -> None:
        self._kubectl, self._name = kubectl, name
        self.pod: Any = None
        self.unscheduled: str | None = None
        """The scheduler's explanation, for as long as no node fits."""
        self.node_announcement: str | None = None

    async def follow(self, schedule_seconds: float | None) -> bool:
        """Return true once it runs, or false once it has been unschedulable for that long."""
        loop = asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(None) as limit,
                aclosing(_watch_pod(self._kubectl, self._name)) as states,
            ):
                async for pod in states:
                    with parsing("the pod's status"):
                        if why := _why_ended(pod) or _why_stuck(pod):
                            raise ProviderError(f"the pod {self._name} did not start: {why}")
                        if pod["status"]["phase"] == "Running":
                            return True
                        self.pod, self.unscheduled = pod, _condition(pod, "PodScheduled", "False")
                    if not self.unscheduled:
                        limit.reschedule(None)
                    elif limit.when() is None and schedule_seconds is not None:
                        limit.reschedule(loop.time() + schedule_seconds)
        return False

    def progress(self) -> str:
        if self.unscheduled and self.node_announcement:
            return f"was still waiting for its node ({self.node_announcement})"
        if self.unscheduled:
            return f"was not yet scheduled ({self.unscheduled})"
        return (
            "was still starting, perhaps pulling its image: see `kubectl events "
            f"--namespace={self._kubectl.namespace} --for=pod/{self._name}`"
        )


async def explain_loss(kubectl: Kubectl, name: str, exec_status: int) -> SandboxGoneError | None:
    """Why the pod has ended, if it has, given the status of an `exec` that failed."""
    if exec_status < 0:  # `kubectl` itself was killed, which says nothing of the pod
        return None
    # A node that ends a pod says why only after the grace period. For a cut, one look is enough.
    was_killed = exec_status == _SIGKILL_STATUS
    seconds = _EXPLAIN_KILL_SECONDS if was_killed else _EXPLAIN_CUT_SECONDS
    try:
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(seconds),
                aclosing(_watch_pod(kubectl, name)) as pods,
            ):
                async for pod in pods:
                    with parsing("the pod's status"):
                        if why := _why_ended(pod):
                            return SandboxGoneError(f"the pod {name} has ended: {why}")
                    if not was_killed:
                        break
    except SandboxGoneError as error:
        return error
    except ProviderError:
        pass
    return None


async def _watch_pod(kubectl: Kubectl, name: str) -> AsyncGenerator[Any]:
    """Yield the pod as it is and at each change. It ends only by raising."""
    # By a selector, a watch that begins after the deletion would wait for ever.
    watch = ("get", f"pod/{name}", "--watch", "--output-watch-events", "--output=json")
    while True:
        process, rest = kubectl.start(*watch), b""
        try:
            while data := await process.read():
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    with parsing("the pod's status"):
                        event = json.loads(line)
                        kind, pod = event["type"], event["object"]
                    if kind != "ERROR":
                        yield pod
                    if kind == "DELETED":
                        raise SandboxGoneError(f"the pod {name} was deleted")
            status = await process.wait()
        finally:
            await process.kill()
        if "(NotFound)" in process.stderr_tail:
            raise SandboxGoneError(f"the pod {name} was deleted")
        if status:
            raise ProviderError(f"watching the pod {name} failed: {process.stderr_tail.strip()}")
        await asyncio.sleep(0.2)  # a server may close a watch at any time


def _why_ended(pod: Any) -> str | None:
    status = pod["status"]
    if status.get("reason") and status["phase"] == "Failed":
        return _reason_and_message(status)
    if disruption := _condition(pod, "DisruptionTarget", "True"):
        return disruption
    if pod["metadata"].get("deletionTimestamp"):
        return "it was deleted"
    if ended := _container_state(pod).get("terminated"):
        return f"{_reason_and_message(ended)} (status {ended['exitCode']})"
    return status["phase"] if status["phase"] in ("Failed", "Succeeded") else None


def _why_stuck(pod: Any) -> str | None:
    waiting = _container_state(pod).get("waiting") or {}
    if waiting.get("reason") in (None, *_STARTING_REASONS):
        return None
    why = _reason_and_message(waiting)
    if "runAsNonRoot" in why:
        why += ". The cluster chose no user: set REMOTE_RUNTIME_KUBERNETES_USER_ID to a number"
    return why


def _container_state(pod: Any) -> Any:
    containers = pod["status"].get("containerStatuses")
    return containers[0]["state"] if containers else {}


def _condition(pod: Any, kind: str, state: str) -> str | None:
    for condition in pod["status"].get("conditions") or ():
        if (condition["type"], condition["status"]) == (kind, state):
            return _reason_and_message(condition) or kind
    return None


def _reason_and_message(record: Any) -> str:
    return ": ".join(filter(None, map(record.get, ("reason", "message")))).strip()[:1000]
