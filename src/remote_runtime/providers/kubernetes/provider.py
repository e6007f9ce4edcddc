"""The Kubernetes provider: check, create, inspect, wait."""

import asyncio
import json
import logging
import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from remote_runtime.configuration import configure
from remote_runtime.providers._shared.client import Reply, parsing
from remote_runtime.providers._shared.creates import Creates
from remote_runtime.providers._shared.settings import ImageSettings
from remote_runtime.providers.kubernetes import manifest, network, status
from remote_runtime.providers.kubernetes.cluster import Cluster
from remote_runtime.providers.kubernetes.pod_limits import PodLimits
from remote_runtime.providers.kubernetes.sandbox import PodSandbox
from remote_runtime.providers.kubernetes.settings import KubernetesSettings
from remote_runtime.providers.seam import (
    Locator,
    Provider,
    ProviderError,
    Sandbox,
    SandboxSpec,
    UncertainCreateError,
)

_FROM_STDIN = "--filename=-"
_REFUSAL = re.compile(
    r"^Error from server \((Forbidden|Invalid|BadRequest|NotFound|TooManyRequests)\)"
    r'|^The (Pod|pods) ".*" is invalid|^error: You must be logged in'
    r'|admission webhook ".*" denied the request',
    re.MULTILINE,
)
_CONFLICT = re.compile(r"^Error from server \(Conflict\)", re.MULTILINE)
"""Another create changed the namespace's quota at the same moment, and nothing was made."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2
_REMEDIES = {
    "security context constraint": "Set REMOTE_RUNTIME_KUBERNETES_USER_ID=cluster",
    "usage per Container": "Set limits and requests within the namespace's LimitRange",
}
_SHARE_FOR_STARTING = 0.95
"""Not all of `setup_seconds`, so that the pod's state is reported before the host gives up."""

_logger = logging.getLogger("remote_runtime")


@dataclass(frozen=True)
class _Plan:
    spec: SandboxSpec
    cluster: Cluster
    policies: Sequence[Any]

    def check_network(self, labels: Mapping[str, str]) -> None:
        if not self.spec.network:
            network.check_cut_off(self.policies, labels, self.cluster.kubectl.namespace)


class KubernetesProvider(Provider):
    """A pod for each sandbox, in whichever cluster `kubectl` reaches."""

    name = "kubernetes"

    def __init__(
        self,
        *,
        image: str | None = None,
        command: str | os.PathLike[str] | None = None,
        context: str | None = None,
        namespace: str | None = None,
        pull_policy: str | None = None,
        pull_secret: Sequence[str] | str | None = None,
        python: str | None = None,
        runtime_class: str | None = None,
        user_id: int | str | None = None,
        node_selector: Mapping[str, str] | str | None = None,
        tolerations: Sequence[Mapping[str, object] | str] | str | None = None,
        labels: Mapping[str, str] | str | None = None,
        annotations: Mapping[str, str] | str | None = None,
        memory_bytes: int | str | None = None,
        cpus: float | str | None = None,
        memory_request_bytes: int | str | None = None,
        cpu_request: float | str | None = None,
        schedule_seconds: float | str | None = None,
        lifetime_seconds: float | str | None = None,
        _pin: Mapping[str, Any] | None = None,
    ) -> None:
        """Nothing is started or looked up yet.

        Args:
            image: It needs Python 3.9 or later, and Node for TypeScript.
            command: The name or path of `kubectl`.
            context, namespace: By default the kubeconfig's, or those of the pod that this runs in.
            pull_policy, pull_secret: The pod's `imagePullPolicy`, and registries' Secrets by name.
            python: The name or path of Python in the image.
            runtime_class: A RuntimeClass of the cluster's, such as gVisor's or Kata's.
            user_id: The pod's user and group, or `"cluster"` to leave them open, as on OpenShift.
            node_selector: Labels that the pod's node must have.
            tolerations: Each as in a manifest, or a taint such as `"pool=sandboxes:NoSchedule"`.
            labels, annotations: Added to the pod's own.
            memory_bytes, cpus: Ceilings for a whole pod, which many runs share.
            memory_request_bytes, cpu_request: What the scheduler reserves for a pod.
            schedule_seconds: How long a pod may stay unschedulable with no sign of a new node.
            lifetime_seconds: The cluster ends a pod at this age, whatever it is doing.
            _pin: From a `Locator`, to reach the cluster that another process used.
        """
        self._image = configure(ImageSettings, {"image": image}).image
        arguments = {
            "command": command,
            "context": context,
            "namespace": namespace,
            "pull_policy": pull_policy,
            "pull_secret": pull_secret,
            "python": python,
            "runtime_class": runtime_class,
            "user_id": user_id,
            "node_selector": node_selector,
            "tolerations": tolerations,
            "labels": labels,
            "annotations": annotations,
            "memory_bytes": memory_bytes,
            "cpus": cpus,
            "memory_request_bytes": memory_request_bytes,
            "cpu_request": cpu_request,
            "schedule_seconds": schedule_seconds,
            "lifetime_seconds": lifetime_seconds,
        }
        self._settings = configure(KubernetesSettings, arguments, group=self.name)
        self._pinned_cluster = Cluster.from_pin(_pin) if _pin else None
        self._plans: dict[str, _Plan] = {}
        self._creates = Creates()
        self._logged_shortfalls: Sequence[str] = ()

    async def prepare(self, spec: SandboxSpec) -> Locator:
        return (await self._plan(spec)).cluster.locator()

    async def create(self, spec: SandboxSpec) -> Sandbox:
        deadline = asyncio.get_running_loop().time() + _SHARE_FOR_STARTING * spec.setup_seconds
        plan = self._plans.get(spec.name)
        if plan is None or plan.spec != spec:
            plan = await self._plan(spec)
        asked = manifest.pod(spec, self._settings, self._image)
        asked_at = time.monotonic()
        answer = await self._create_pod(plan, asked, deadline)
        with parsing("the description of the pod"):
            admitted = json.loads(answer)
            if broken := manifest.mismatches(asked, admitted):
                raise ProviderError(
                    f"isolation is not available: the cluster changed the pod: {'; '.join(broken)}."
                    " Exempt the namespace from the admission webhook that does this"
                )
            plan.check_network(admitted["metadata"]["labels"])  # admission may have added some
            limits = self._admitted_limits(asked, admitted)
        kubectl = plan.cluster.kubectl
        await status.wait_until_running(
            kubectl, spec.name, deadline=deadline, schedule_seconds=self._settings.schedule_seconds
        )
        sandbox = PodSandbox(kubectl, spec, self._settings, limits, asked_at)
        await sandbox.survey()
        return sandbox

    async def wait_out_create(self, name: str, seconds: float) -> bool:
        # The cluster may carry on with a create whose client was killed here.
        return await self._creates.wait_out(name, seconds, _FROM_STDIN)

    async def list(self) -> Sequence[str]:
        return await (await self._cluster()).names()

    async def destroy(self, name: str) -> None:
        plan = self._plans.get(name)
        await (plan.cluster if plan else await self._cluster()).remove(name)
        self._plans.pop(name, None)

    async def _cluster(self) -> Cluster:
        return self._pinned_cluster or await Cluster.from_environment(self._settings)

    async def _plan(self, spec: SandboxSpec) -> _Plan:
        if spec.read_only:
            raise ProviderError(
                "a pod cannot be granted this machine's folders: leave `read_only` empty, and put "
                "the data in the image or pass it through `files`"
            )
        cluster = await self._cluster()
        plan = _Plan(spec, cluster, [] if spec.network else await cluster.network_policies())
        plan.check_network(manifest.labels(spec, self._settings))
        self._plans[spec.name] = plan
        return plan

    def _admitted_limits(self, asked: Any, admitted: Any) -> PodLimits:
        wanted = PodLimits.of(asked)
        given = wanted.after_admission(admitted)
        if (shortfalls := given.shortfalls(wanted)) and shortfalls != self._logged_shortfalls:
            self._logged_shortfalls = shortfalls
            _logger.warning(
                "The cluster lowered the pod's %s. If it sets limits to requests, as GKE Autopilot "
                "may, raise the provider's memory_request_bytes and cpu_request.",
                ", and ".join(shortfalls),
            )
        return given

    async def _create_pod(self, plan: _Plan, pod: Mapping[str, Any], deadline: float) -> str:
        pause_seconds = _FIRST_PAUSE_SECONDS
        reply = await self._ask_for_pod(plan, pod)
        while reply.status > 0 and _CONFLICT.search(reply.errors):
            # A try that the deadline cut short would leave it unknown whether the pod was made.
            if asyncio.get_running_loop().time() + 2 * _LONGEST_PAUSE_SECONDS > deadline:
                raise ProviderError(
                    f"the cluster refused the pod for as long as setup_seconds allowed: "
                    f"{reply.error_text}. Create fewer pods at once in this namespace"
                )
            # At random, so that creates which met each other do not meet again.
            await asyncio.sleep(random.uniform(0, pause_seconds))
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
            reply = await self._ask_for_pod(plan, pod)
        if reply.status > 0 and _REFUSAL.search(reply.errors):
            remedy = "".join(
                f". {text}" for sign, text in _REMEDIES.items() if sign in reply.errors
            )
            raise ProviderError(f"the cluster refused the pod: {reply.error_text}{remedy}")
        if reply.status:
            raise UncertainCreateError(f"the cluster did not confirm the pod: {reply.error_text}")
        return reply.output

    async def _ask_for_pod(self, plan: _Plan, pod: Mapping[str, Any]) -> Reply:
        with self._creates.client_for(plan.spec.name, plan.cluster.kubectl) as kubectl:
            return await kubectl.call(
                "create",
                _FROM_STDIN,
                "--validate=false",  # the server validates; the client would first fetch a schema
                "--output=json",
                data=json.dumps(pod).encode(),
                end_input=True,
                seconds=plan.spec.setup_seconds,
            )
