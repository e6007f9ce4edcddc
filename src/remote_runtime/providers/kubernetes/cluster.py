"""One namespace of one cluster: reaching it again from anywhere, and removing pods from it."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from remote_runtime.providers._shared.client import Client, ClientProcess, Listener, parsing
from remote_runtime.providers._shared.names import LABEL
from remote_runtime.providers.kubernetes.settings import KubernetesSettings
from remote_runtime.providers.seam import Locator, ProviderError
from remote_runtime.system.processes import find_program

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_IN_CLUSTER_VARIABLES = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")
_PASSWORD = re.compile(r"(?<=://)[^/]*@")
_REMOVAL_SECONDS = 25  # a kubelet that fails to end a pod rests 10 s or more before it tries again


@dataclass(frozen=True)
class Kubectl(Client):
    context: str | None = None
    """`None` stands for the credentials of the pod that the host itself runs in."""
    namespace: str | None = None

    def start(self, *arguments: str, on_stderr: Listener | None = None) -> ClientProcess:
        verb, *rest = arguments
        # No other global option may be added: most make kubectl give up in-cluster credentials.
        place = {"context": self.context, "namespace": self.namespace}
        options = [f"--{name}={text}" for name, text in place.items() if text]
        return super().start(verb, *options, *rest, on_stderr=on_stderr)


@dataclass(frozen=True)
class Cluster:
    kubectl: Kubectl
    server: str
    identity: str
    """The namespace's UID, which no other cluster has."""

    @classmethod
    async def from_environment(cls, settings: KubernetesSettings) -> Self:
        """The cluster that the settings and this process's environment lead to."""
        kubectl = Kubectl(
            _find(settings.command), _variables(), settings.context, settings.namespace
        )
        return await cls._reached_by(kubectl)

    @classmethod
    def from_pin(cls, pin: Mapping[str, Any]) -> Self:
        """The cluster that `locator` recorded, perhaps in another process."""
        with parsing("the record of the cluster"):
            return cls(Kubectl(**pin["kubectl"]), pin["server"], pin["identity"])

    @classmethod
    async def _reached_by(cls, kubectl: Kubectl) -> Self:
        kubectl, server = await _resolve(kubectl)
        reply = await kubectl.call(
            "get", f"namespace/{kubectl.namespace}", "--output=jsonpath={.metadata.uid}"
        )
        if reply.status or not reply.output:
            raise ProviderError(
                f"could not read the namespace {kubectl.namespace} at {server}: "
                f"{reply.error_text}. See that it exists, and that this user has the Role in "
                "deploy/kubernetes there"
            )
        return cls(kubectl, server, reply.output)

    def locator(self) -> Locator:
        return Locator(options={"_pin": asdict(self)})

    async def names(self) -> list[str]:
        reply = await self.kubectl.call(
            "get", "pods", f"--selector={LABEL}", "--output=jsonpath={.items[*].metadata.name}"
        )
        return reply.checked("listing pods").output.split()

    async def network_policies(self) -> list[Any]:
        reply = await self.kubectl.call("get", "networkpolicies.networking.k8s.io", "--output=json")
        with parsing("the list of network policies"):
            return list(json.loads(reply.checked("listing network policies").output)["items"])

    async def remove(self, name: str) -> None:
        # Never forced: the pod must stay listed until its node has seen its processes end.
        reply = await self.kubectl.call(
            "delete",
            f"pod/{name}",
            "--grace-period=1",
            "--wait",
            f"--timeout={_REMOVAL_SECONDS}s",
            "--ignore-not-found",
            "--output=name",
        )
        if not reply.checked(f"deleting the pod {name}").output.strip():
            await self._check_is_same_cluster(name)
            return
        # `--wait` succeeds at once for a user who may not watch.
        reply = await self.kubectl.call("get", f"pod/{name}", "--ignore-not-found", "--output=name")
        if reply.checked(f"looking for the pod {name}").output.strip():
            raise ProviderError(f"the pod {name} was deleted, but is still listed")

    async def _check_is_same_cluster(self, name: str) -> None:
        """A pod that is not found is gone only if this is the cluster that it was made in."""
        found = await self._reached_by(self.kubectl)
        if found != self:
            raise ProviderError(
                f"{name} belongs to {self}, but kubectl now reaches {found}, so it may still "
                "exist: point the context at the first again"
            )

    def __str__(self) -> str:
        return f"the namespace {self.kubectl.namespace} (UID {self.identity}) at {self.server}"


def _find(command: str) -> str:
    path = find_program(os.path.expanduser(command))
    if path is None:
        raise ProviderError(
            f"the command {command!r} was not found: install kubectl, or set "
            "REMOTE_RUNTIME_KUBERNETES_COMMAND"
        )
    return os.path.abspath(path)


def _variables() -> dict[str, str | None]:
    # PATH finds credential plug-ins. KUBERC is off, since a kuberc file adds options of its own.
    variables = {name: os.environ.get(name) for name in ("PATH", "HOME", *_IN_CLUSTER_VARIABLES)}
    files = filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))
    kubeconfig = os.pathsep.join(map(os.path.abspath, files))
    return {**variables, "KUBECONFIG": kubeconfig or None, "KUBERC": "off"}


async def _resolve(kubectl: Kubectl) -> tuple[Kubectl, str]:
    """Name the context and namespace that were left to defaults, and find the server."""
    reply = await Client(kubectl.command, kubectl.variables).call("config", "view", "--output=json")
    with parsing("the kubeconfig"):
        config = json.loads(reply.checked("reading the kubeconfig").output)
        name = kubectl.context or config.get("current-context")
        if not name:
            return _resolve_in_cluster(kubectl)
        context = _entry(config, "context", name)
        server = _PASSWORD.sub("", _entry(config, "cluster", context["cluster"])["server"])
        namespace = kubectl.namespace or context.get("namespace") or "default"
        return replace(kubectl, context=name, namespace=namespace), server


def _entry(config: Any, kind: str, name: str) -> Any:
    for entry in config.get(f"{kind}s") or ():
        if entry["name"] == name:
            return entry[kind]
    raise ProviderError(f"the kubeconfig has no {kind} {name!r}")


def _resolve_in_cluster(kubectl: Kubectl) -> tuple[Kubectl, str]:
    host, port = map(kubectl.variables.get, _IN_CLUSTER_VARIABLES)
    if not (host and port and _OWN_NAMESPACE.exists()):
        raise ProviderError(
            "the kubeconfig has no current context, and this is not a pod with a service account: "
            "set KUBECONFIG or REMOTE_RUNTIME_KUBERNETES_CONTEXT"
        )
    try:
        namespace = kubectl.namespace or _OWN_NAMESPACE.read_text().strip()
    except OSError as error:
        raise ProviderError(f"could not read this pod's namespace: {error}") from None
    return replace(kubectl, namespace=namespace), f"https://{host}:{port}"
