"""The commands in the docs that need an engine, a cluster or a bucket work on a real one."""

import json
import os
import re
import shlex

import pytest

from remote_runtime import Runtime
from tests.store.conftest import s3, s3_variables  # noqa: F401
from tests.support.cluster import cluster, record, shared_namespace  # noqa: F401
from tests.support.docs import ROOT, holding, path_with_our_command, runs, shell, write_files
from tests.support.engines import engine  # noqa: F401


def kubectl_in(folder, command):
    """Makes `command` the `kubectl` of `folder`."""
    write_files(folder, {"kubectl": f'#!/bin/sh\nexec {command} "$@"\n'})
    (folder / "kubectl").chmod(0o755)
    return folder / "kubectl"


@runs(holding("REMOTE_RUNTIME_PROVIDER=docker", "sh"))
@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_running_in_docker(tmp_path, engine, block):  # noqa: F811
    write_files(tmp_path, {"program.py": "import os; [os.getuid(), os.listdir('/usr/bin')]"})

    user, programs = json.loads(shell(block.text, tmp_path))

    # The test image has a few programs, and this machine has `docker` among many.
    assert (user, "python3" in programs, "docker" in programs) == (65534, True, False)


@runs(holding("kubectl create namespace", "sh"))
def test_setting_up_a_namespace(tmp_path, cluster, block):  # noqa: F811
    """An administrator sets it up, and the account that was given the Role runs the program."""
    namespace = f"test-{os.urandom(6).hex()}"  # since the cluster may outlast this test
    admin = shlex.quote(shlex.split(cluster.admin_command)[0])
    [account] = re.findall(r"--serviceaccount (\S+)", block.text)
    service = kubectl_in(tmp_path / "service", f"{admin} --as=system:serviceaccount:{account}")
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    write_files(tmp_path, {"program.py": "import socket; print(socket.gethostname())"})

    try:
        printed = shell(
            block.text.replace("sandboxes", namespace),
            tmp_path,
            PATH=path_with_our_command(kubectl_in(tmp_path / "admin", admin).parent),
            REMOTE_RUNTIME_KUBERNETES_COMMAND=str(service),
        )
        made = json.loads(cluster.admin("get", "namespace", namespace, "--output=json"))
    finally:
        cluster.admin("delete", "namespace", namespace, "--wait=false", "--ignore-not-found")

    assert printed.splitlines()[-1].startswith("remote-runtime-"), "the name of a pod"
    assert made["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"


def pod_like(model, name, labels, command, **spec):
    pod = record("v1", "Pod", name, spec=model["spec"] | spec)
    pod["metadata"]["labels"] = labels
    pod["spec"]["containers"] = [
        model["spec"]["containers"][0] | {"command": [command], "args": []}
    ]
    return pod


@runs(holding("kubectl delete pods", "sh"))
async def test_clearing_ended_pods_spares_the_others(tmp_path, cluster, block):  # noqa: F811
    async with Runtime("kubernetes") as runtime:
        running = (await runtime.run("1")).raise_for_error().usage.sandbox_id
        model = cluster.pod(running)
        ours = model["metadata"]["labels"]
        pods = [
            pod_like(model, "ended", ours, "true"),
            pod_like(model, "not-ours", {}, "true"),
            pod_like(model, "pending", ours, "true", nodeName="", nodeSelector={"no": "node"}),
        ]
        try:
            cluster.create({"apiVersion": "v1", "kind": "List", "items": pods})
            has_ended = "--for=jsonpath={.status.phase}=Succeeded"
            cluster.admin("wait", has_ended, "--timeout=90s", "pod/ended", "pod/not-ours")

            shell(
                block.text, tmp_path, PATH=path_with_our_command(os.path.dirname(cluster.command))
            )

            assert cluster.pods() == ["not-ours", "pending", running]
        finally:
            cluster.admin("delete", "pods", "--ignore-not-found", "ended", "not-ours", "pending")


@runs(holding("REMOTE_RUNTIME_SESSION_STORE=s3://", "sh"))
def test_keeping_sessions_in_a_bucket(tmp_path, s3, block):  # noqa: F811
    """The extra is installed already, and the test bed's bucket stands for the reader's."""
    script = re.sub(r"(?m)^pip install .*\n", "", block.text).replace("s3://my-bucket", s3)
    assert s3 in script
    shell(f"{script}remote-runtime run --session sums -c 'n = 1'", tmp_path)

    listed = shell(f"remote-runtime sessions --json --session-store {s3}/sessions", tmp_path)

    assert [session["name"] for session in json.loads(listed)] == ["sums"]
