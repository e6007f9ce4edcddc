"""No pod is left behind, and none is taken for gone without proof."""

import json
import shlex

import pytest

from remote_runtime.ownership import list_sandboxes
from remote_runtime.providers.kubernetes import KubernetesProvider
from remote_runtime.providers.kubernetes import cluster as clusters
from remote_runtime.providers.seam import ProviderError, UncertainCreateError
from tests.container.specs import new_spec
from tests.ownership.hosts import host, kill_with_its_guardian, reported
from tests.support.leaks import eventually, live_descendants


def test_the_guardian_removes_a_killed_hosts_pod(cluster):
    with host("kubernetes"):
        assert [record.name for record in list_sandboxes()] == cluster.pods() != []
    assert eventually(lambda: not (list_sandboxes() or live_descendants()))
    assert cluster.pods() == []


def test_an_orphaned_pod_ends_itself_and_gc_removes_it(cluster, monkeypatch):
    # The runner waits for its host for twelve heartbeats and for as long as it might reconnect.
    monkeypatch.setenv("REMOTE_RUNTIME_HEARTBEAT_SECONDS", "0.25")
    monkeypatch.setenv("REMOTE_RUNTIME_RECONNECT_SECONDS", "2")
    with host("kubernetes") as process:
        (name,) = cluster.pods()
        kill_with_its_guardian(process)
    cluster.admin("wait", f"pod/{name}", "--for=jsonpath={.status.phase}=Succeeded")
    monkeypatch.setenv("REMOTE_RUNTIME_KUBERNETES_NAMESPACE", "elsewhere")
    reported("gc", "--apply")
    assert list_sandboxes() == cluster.pods() == []


async def test_absence_counts_only_in_the_pinned_place(own_namespace):
    spec = new_spec()
    locator = await KubernetesProvider().prepare(spec)
    stored = json.dumps(locator.options)
    assert own_namespace.token not in stored
    assert not locator.secrets
    pin = json.loads(stored)["_pin"]

    config = own_namespace.kubeconfig
    config.write_text(json.dumps(json.loads(config.read_text()) | {"current-context": "other"}))
    await KubernetesProvider(_pin=pin).destroy(spec.name)
    for difference in ({"identity": "another"}, {"server": "https://127.0.0.1:1"}):
        with pytest.raises(ProviderError, match="may still exist"):
            await KubernetesProvider(_pin=pin | difference).destroy(spec.name)


async def test_in_cluster_credentials_serve_without_a_kubeconfig(cluster, tmp_path, monkeypatch):
    (place,) = json.loads(cluster.kubeconfig.read_text())["clusters"]
    (tmp_path / "ca.crt").symlink_to(place["cluster"]["certificate-authority"])
    (tmp_path / "token").write_text(cluster.token)
    (tmp_path / "namespace").write_text(cluster.name)
    # In a mount namespace of its own, kubectl finds these where a pod would have them.
    as_in_a_pod = (
        "mount -t tmpfs tmpfs /var/run; mkdir -p /var/run/secrets/kubernetes.io; "
        f"ln -s {shlex.quote(str(tmp_path))} /var/run/secrets/kubernetes.io/serviceaccount; "
        'exec "$0" --kubeconfig=/dev/null "$@"'
    )
    wired = shlex.join(["unshare", "--mount", "sh", "-ec", as_in_a_pod, cluster.command])
    (command := tmp_path / "kubectl").write_text(f'#!/bin/sh\nexec {wired} "$@"\n')
    command.chmod(0o755)
    monkeypatch.setattr(clusters, "_OWN_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")

    pin = (await KubernetesProvider(command=command).prepare(new_spec())).options["_pin"]
    assert (pin["kubectl"]["context"], pin["kubectl"]["namespace"]) == (None, cluster.name)
    await KubernetesProvider(_pin=pin).destroy(new_spec().name)


async def test_a_pod_that_stays_is_not_reported_gone(cluster, monkeypatch):
    monkeypatch.setattr(clusters, "_REMOVAL_SECONDS", 1)
    provider, spec = KubernetesProvider(node_selector="pool=none", schedule_seconds=0.1), new_spec()
    with pytest.raises(ProviderError, match="Unschedulable"):
        await provider.create(spec)
    finalize = ("patch", "pod", spec.name, "--type=merge", "--patch")
    cluster.admin(*finalize, '{"metadata": {"finalizers": ["test.invalid/hold"]}}')
    try:
        with pytest.raises(ProviderError, match="deleting the pod"):
            await provider.destroy(spec.name)
    finally:
        cluster.admin(*finalize, '{"metadata": {"finalizers": null}}')
    await provider.destroy(spec.name)


async def test_only_a_clear_refusal_is_certain(own_namespace, dead_end):
    with pytest.raises(ProviderError, match="refused the pod") as caught:
        await KubernetesProvider(node_selector={"no good": "x"}).create(new_spec())
    assert not isinstance(caught.value, UncertainCreateError)

    provider, spec = KubernetesProvider(), new_spec()
    await provider.prepare(spec)
    config = own_namespace.kubeconfig
    config.write_text(config.read_text().replace("https://127.0.0.1:6443", dead_end))
    with pytest.raises(UncertainCreateError):
        await provider.create(spec)
    with pytest.raises(ProviderError, match="deleting the pod"):
        await provider.destroy(spec.name)
