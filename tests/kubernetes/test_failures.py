"""What the cluster does to a pod comes back as a typed result, with the cluster's reason."""

import asyncio
import json

import pytest

from remote_runtime import Runtime
from remote_runtime.providers.kubernetes import KubernetesProvider
from tests.support.cluster import record
from tests.support.leaks import eventually


async def refusal(**options):
    # Far beyond the test's own timeout, so that waiting it out cannot pass.
    async with Runtime(KubernetesProvider(**options), setup_seconds=1000) as runtime:
        error = (await runtime.run("1")).error
    assert (error.kind, error.phase, error.may_have_run) == ("worker-exit", "setup", False)
    return error.message


async def interrupted(runtime, disturb):
    going = asyncio.Event()
    program = "import time\nprint('going')\ntime.sleep(200)"
    running = asyncio.create_task(runtime.run(program, on_log=lambda _: going.set()))
    await going.wait()
    await asyncio.to_thread(disturb)
    result = await running
    assert (result.error.kind, result.error.phase) == ("worker-exit", "stream")
    assert result.error.may_have_run
    assert result.stdout == "going\n"
    return result


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"image": "localhost/absent:1"}, "ErrImageNeverPull"),
        ({"image": "127.0.0.1:1/absent:1", "pull_policy": "always"}, "connection refused"),
        ({"node_selector": "pool=none", "schedule_seconds": 0.1}, "Unschedulable: 0/1 nodes"),
        ({"runtime_class": "absent"}, 'RuntimeClass "absent" not found'),
        ({"python": "no-python"}, "executable file not found"),
    ],
    ids=["image-absent", "pull-failed", "unschedulable", "runtime-class", "python"],
)
async def test_a_pod_that_cannot_start(cluster, options, words):
    assert words in await refusal(**options)


async def test_a_refused_quota(own_namespace):
    own_namespace.create(record("v1", "ResourceQuota", "none", spec={"hard": {"pods": "0"}}))
    assert eventually(
        lambda: own_namespace.admin("get", "quota/none", "-o=jsonpath={.status.used}")
    )
    assert "refused the pod" in (message := await refusal())
    assert "exceeded quota: none" in message


async def test_runs_go_on_after_a_deletion_an_eviction_and_a_deadline(cluster):
    def delete():
        cluster.admin("delete", "pod", *cluster.pods(), "--wait=false")

    def evict():
        (name,) = cluster.pods()
        path = f"/api/v1/namespaces/{cluster.name}/pods/{name}/eviction"
        eviction = json.dumps(record("policy/v1", "Eviction", name))
        cluster.admin("create", "--raw", path, "--filename=-", data=eviction)

    def bring_the_deadline_forward():
        cluster.admin("patch", "pod", *cluster.pods(), '-p={"spec":{"activeDeadlineSeconds":1}}')

    reasons = {
        delete: "was deleted",
        evict: "EvictionByEvictionAPI",
        bring_the_deadline_forward: "DeadlineExceeded",
    }
    async with Runtime("kubernetes") as runtime:
        for disturb, words in reasons.items():
            assert words in (await interrupted(runtime, disturb)).error.message
            assert await asyncio.to_thread(eventually, lambda: not cluster.pods())
        assert (await runtime.run("6 * 7")).value == 42
