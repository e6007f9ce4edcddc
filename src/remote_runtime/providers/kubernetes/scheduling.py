"""Whether a pod that fits on no node has one coming."""

import json
from typing import Any, NamedTuple

from remote_runtime.providers._shared.client import parsing
from remote_runtime.providers.kubernetes.cluster import Kubectl

_SCALE_UP_REASONS = ("TriggeredScaleUp", "Nominated")
"""The reasons of the events by which the Cluster Autoscaler and Karpenter announce a node."""
_NO_SCALE_UP_REASONS = ("NotTriggerScaleUp",)
_WAIT_LONGER_ADVICE = (
    "If an autoscaler should add a node, raise REMOTE_RUNTIME_KUBERNETES_SCHEDULE_SECONDS: one "
    "can take 30 s to answer"
)


class NodeForecast(NamedTuple):
    is_node_coming: bool
    explanation: str
    """What announced the node, or else advice for the error message."""


async def forecast_node(kubectl: Kubectl, pod: Any) -> NodeForecast:
    with parsing("the pod's status"):
        if node := pod["status"].get("nominatedNodeName"):
            return NodeForecast(True, f"room is being made on the node {node}")
        selector = f"--field-selector=involvedObject.uid={pod['metadata']['uid']}"
    reply = await kubectl.call("get", "events", selector, "--output=json")
    if reply.status:
        # Listing events is optional. Without it, `schedule_seconds` is never extended.
        return NodeForecast(
            False,
            f"Its events, where an autoscaler would announce a node, could not be read "
            f"({reply.error_text}): apply deploy/kubernetes/role.yaml. {_WAIT_LONGER_ADVICE}",
        )
    with parsing("the pod's events"):
        messages = {
            event.get("reason"): f"{event.get('reason')}: {event.get('message', ''):.500}"
            for event in json.loads(reply.output)["items"]
        }
    if announcements := [messages[reason] for reason in _SCALE_UP_REASONS if reason in messages]:
        return NodeForecast(True, announcements[0])
    if refusals := [messages[reason] for reason in _NO_SCALE_UP_REASONS if reason in messages]:
        return NodeForecast(False, f"The autoscaler will add no node ({refusals[0]})")
    return NodeForecast(False, _WAIT_LONGER_ADVICE)
