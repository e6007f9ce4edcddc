"""Whether a namespace's network policies cut a pod off."""

from collections.abc import Mapping, Sequence
from typing import Any

from remote_runtime.providers._shared.client import parsing
from remote_runtime.providers.seam import ProviderError


def check_cut_off(policies: Sequence[Any], labels: Mapping[str, str], namespace: object) -> None:
    """Policies add up: one must cover each direction, and none may allow anything."""
    with parsing("a network policy"):
        ours = [policy for policy in policies if _selects(policy["spec"]["podSelector"], labels)]
        for direction in ("Egress", "Ingress"):
            covering = [policy for policy in ours if direction in policy["spec"]["policyTypes"]]
            if opening := [
                p["metadata"]["name"] for p in covering if p["spec"].get(direction.lower())
            ]:
                raise ProviderError(
                    f"isolation is not available: in the namespace {namespace}, the NetworkPolicy "
                    f"{', '.join(opening)} allows {direction.lower()} for sandboxes. Narrow its "
                    "podSelector, use another namespace, or grant the network with network=True"
                )
            if not covering:
                raise ProviderError(
                    f"isolation is not available: no NetworkPolicy in the namespace {namespace} "
                    f"denies {direction.lower()} for sandboxes. Apply deploy/kubernetes/"
                    "network-policy.yaml there, or grant the network with network=True"
                )


def _selects(selector: Any, labels: Mapping[str, str]) -> bool:
    wanted = selector.get("matchLabels") or {}
    return wanted.items() <= labels.items() and all(
        _holds(term, labels) for term in selector.get("matchExpressions") or ()
    )


def _holds(term: Any, labels: Mapping[str, str]) -> bool:
    exists = term["key"] in labels
    among = exists and labels[term["key"]] in (term.get("values") or ())
    outcomes = {"In": among, "NotIn": not among, "Exists": exists, "DoesNotExist": not exists}
    return outcomes[term["operator"]]
