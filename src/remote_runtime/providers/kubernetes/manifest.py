"""A pod's manifest, and the check that admission did not weaken it."""

import math
from typing import Any

from remote_runtime.providers._shared import scripts, sizing
from remote_runtime.providers._shared.names import LABEL, SCRATCH
from remote_runtime.providers.kubernetes.settings import KubernetesSettings
from remote_runtime.providers.seam import SandboxSpec

CONTAINER = "sandbox"

_GRACE_SECONDS = 3

_INIT = """
import _thread, os, signal, time

def stop_when_told():
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid:
        pass  # sent from inside the pod
    try:
        if os.getpid() == 1:
            os.kill(-1, signal.SIGKILL)
            time.sleep(60)  # the pod stays for its grace period, so the host can read why it ended
    finally:
        os._exit(0)

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
_thread.start_new_thread(stop_when_told, ())
"""
"""A pod has no init, so the watchdog also reaps orphans, and ends all runs when told to stop."""


def folder(spec: SandboxSpec) -> str:
    return f"{SCRATCH}/{spec.name}"


def labels(spec: SandboxSpec, settings: KubernetesSettings) -> dict[str, str]:
    network = "granted" if spec.network else "denied"
    return {**settings.labels, LABEL: "sandbox", f"{LABEL}/network": network}


def pod(spec: SandboxSpec, settings: KubernetesSettings, image: str) -> dict[str, Any]:
    main = scripts.arguments(_INIT + scripts.WATCHDOG, folder(spec), str(spec.setup_seconds))
    # Whoever chooses the user, `runAsNonRoot` has the node refuse root.
    user_fields = () if settings.user_id == "cluster" else ("runAsUser", "runAsGroup")
    container = {
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": settings.pull_policy,
        "command": [settings.python, *main],
        "workingDir": "/",
        "resources": _resources(spec, settings),
        "volumeMounts": [{"name": "scratch", "mountPath": SCRATCH}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": True,
            **dict.fromkeys(user_fields, settings.user_id),
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    scratch = {"medium": "Memory", "sizeLimit": str(sizing.scratch_bytes(spec))}
    optional = {
        "runtimeClassName": settings.runtime_class,
        "nodeSelector": settings.node_selector,
        "imagePullSecrets": [{"name": name} for name in settings.pull_secret],
        "tolerations": [
            each.model_dump(by_alias=True, exclude_none=True) for each in settings.tolerations
        ],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": spec.name,
            "labels": labels(spec, settings),
            "annotations": settings.annotations,
        },
        "spec": {
            "containers": [container],
            "volumes": [{"name": "scratch", "emptyDir": scratch}],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": math.ceil(settings.lifetime_seconds),
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            **{name: value for name, value in optional.items() if value},
        },
    }


def _resources(spec: SandboxSpec, settings: KubernetesSettings) -> dict[str, Any]:
    memory = settings.memory_bytes or sizing.memory_bytes(spec)
    cpus = settings.cpus or sizing.CPUS
    return {
        "limits": {"memory": str(memory), "cpu": f"{round(1000 * cpus)}m"},
        "requests": {
            "memory": str(min(settings.memory_request_bytes, memory)),
            "cpu": f"{round(1000 * min(settings.cpu_request, cpus))}m",
        },
    }


def mismatches(asked: Any, admitted: Any) -> list[str]:
    """What the cluster's admission added or took away that would weaken the walls."""
    wanted, found = asked["spec"], admitted["spec"]
    own, (container, *sidecars) = wanted["containers"][0], found["containers"]
    security = container.get("securityContext") or {}
    user = security.get("runAsUser", (found.get("securityContext") or {}).get("runAsUser"))
    shared = ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")
    faults = {
        "it has other containers": sidecars or found.get("initContainers"),
        "it has other volumes": [set(v) for v in found["volumes"]] != [{"name", "emptyDir"}],
        "it is given secrets": container.get("envFrom")
        or any("secretKeyRef" in entry.get("valueFrom", ()) for entry in container.get("env", ())),
        "it shares namespaces": any(map(found.get, shared)),
        "its security context differs": security.get("privileged")
        or any(security.get(name) != value for name, value in own["securityContext"].items()),
        "its user is root": user == 0 and "runAsUser" not in own["securityContext"],
        "its runtime class differs": "runtimeClassName" in wanted
        and found.get("runtimeClassName") != wanted["runtimeClassName"],
        "it has no deadline": not found.get("activeDeadlineSeconds"),
        "it has lost its label": LABEL not in admitted["metadata"].get("labels", ()),
    }
    return [fault for fault, is_present in faults.items() if is_present]
