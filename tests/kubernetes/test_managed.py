"""What managed clusters ask of a pod, and do to it."""

import asyncio
import json
import sys

import pytest

from remote_runtime import Runtime
from remote_runtime.configuration import ConfigurationError
from remote_runtime.providers.kubernetes import KubernetesProvider, manifest
from remote_runtime.providers.kubernetes.pod_limits import PodLimits, quantity
from remote_runtime.providers.kubernetes.settings import KubernetesSettings
from remote_runtime.providers.seam import ProviderError
from tests.container.specs import new_spec
from tests.kubernetes.test_failures import refusal
from tests.kubernetes.test_walls import policy
from tests.kubernetes.together import together
from tests.support.cluster import record
from tests.support.leaks import eventually

# The cluster has no webhooks, so this stands in for admission. All but `create` goes straight on.
ADMISSION = """
import json, pathlib, subprocess, sys

tries = pathlib.Path(sys.argv[0]).with_name("tries")
with tries.open("a") as file:
    file.write("x")
if len(tries.read_text()) <= {conflicts}:
    sys.exit(
        'Error from server (Conflict): error when creating "STDIN": Operation cannot be '
        'fulfilled on resourcequotas "pods": the object has been modified'
    )
pod = json.load(sys.stdin)
pod["spec"].update({spec})
pod["spec"]["containers"][0].update({container})
sys.exit(subprocess.run(sys.argv[1:], input=json.dumps(pod).encode()).returncode)
"""
WHO_AM_I = """
import getpass, os, pathlib, subprocess
pathlib.Path("mine").write_text("")
[os.getuid(), getpass.getuser(), pathlib.Path.home().is_dir(), subprocess.call(["ls", "mine"])]
"""


def admitting(namespace, folder, *, conflicts=0, spec=(), container=()):
    """A kubectl whose creates first meet `conflicts`, and then have these fields laid over them."""
    script, command = folder / "admission.py", folder / "kubectl"
    script.write_text(ADMISSION.format(conflicts=conflicts, spec=spec, container=container))
    command.write_text(
        "#!/bin/sh\n"
        f'[ "$1" != create ] || exec {sys.executable} {script} {namespace.command} "$@"\n'
        f'exec {namespace.command} "$@"\n'
    )
    command.chmod(0o755)
    return command


async def test_a_pod_that_the_cluster_has_its_way_with(cluster, tmp_path, monkeypatch, caplog):
    """As on OpenShift it is given a user, and as on Autopilot its limits are lowered."""
    lowered = {"memory": "256Mi", "cpu": "500m"}
    command = admitting(
        cluster,
        tmp_path,
        conflicts=2,
        spec={"securityContext": {"runAsUser": 1000680000, "fsGroup": 1000680000}},
        container={"resources": {"limits": lowered, "requests": {"cpu": "20m"}}},
    )
    for name, text in {
        "USER_ID": "cluster",
        "LABELS": "team=agents",
        "ANNOTATIONS": '{"example.com/owners": "a,b"}',
        "TOLERATIONS": "pool=sandboxes:NoSchedule",
        "PULL_SECRET": "first, second",
    }.items():
        monkeypatch.setenv(f"REMOTE_RUNTIME_KUBERNETES_{name}", text)
    async with Runtime(KubernetesProvider(command=command)) as runtime:
        result = (await runtime.run(WHO_AM_I)).raise_for_error()
        too_much = await runtime.run("import time\nheld = b'x' * (200 << 20)\ntime.sleep(20)")
        backstop = await runtime.run("import resource\nresource.getrlimit(resource.RLIMIT_DATA)[0]")
        pod = cluster.pod(result.usage.sandbox_id)
    assert (tmp_path / "tries").read_text() == "xxx"
    assert result.value == [1000680000, "sandbox", True, 0]
    # Its own limit is so near the pod's that either may be what ends it.
    assert (too_much.error.kind, backstop.value - 2**31) == ("memory-limit", 192 * 2**20)
    assert f"to {256 * 2**20}, and cpus from 4.0 to 0.5" in caplog.text
    assert pod["metadata"]["labels"].keys() == {"team", "remote-runtime", "remote-runtime/network"}
    assert pod["metadata"]["annotations"] == {"example.com/owners": "a,b"}
    assert pod["spec"]["imagePullSecrets"] == [{"name": "first"}, {"name": "second"}]
    toleration = {"key": "pool", "operator": "Equal", "value": "sandboxes", "effect": "NoSchedule"}
    assert toleration in pod["spec"]["tolerations"]


async def test_what_a_namespace_refuses_comes_with_its_remedy(own_namespace, tmp_path):
    async def check(words, **options):
        assert words in await refusal(**options)

    async def conflicts_without_end():
        provider = KubernetesProvider(command=admitting(own_namespace, tmp_path, conflicts=1000))
        with pytest.raises(ProviderError, match="as long as setup_seconds allowed"):
            await provider.create(new_spec(setup_seconds=5))

    ceiling = {"type": "Container", "max": {"memory": "8Gi"}}
    own_namespace.create(record("v1", "LimitRange", "most", spec={"limits": [ceiling]}))
    own_namespace.create(policy({"matchLabels": {"app": "web"}}, egress=[{}]))
    (role,) = json.loads(own_namespace.admin("get", "roles", "--output=json"))["items"]
    older = {"rules": [rule for rule in role["rules"] if rule["resources"] != ["events"]]}
    own_namespace.admin("patch", "role/remote-runtime", f"--patch={json.dumps(older)}")
    await together(
        {
            "root": check("USER_ID to a number", user_id="cluster"),
            "labels": check("extra allows egress", labels={"app": "web"}),
            "limit range": check("namespace's LimitRange", memory_bytes="9GiB"),
            "older role": check("role.yaml", node_selector="pool=none", schedule_seconds=0.1),
            "conflicts": conflicts_without_end(),
        }
    )


def announcing(namespace, folder, reason):
    """A kubectl that plays an autoscaler: the pod has its event by the time it is looked for."""
    folder.mkdir()
    event = record("v1", "Event", folder.name, reason=reason, message="0->1")
    event["involvedObject"] = {"kind": "Pod", "namespace": namespace.name, "uid": "UID"}
    (folder / "event").write_text(json.dumps(event))
    (command := folder / "kubectl").write_text(
        f"""#!/bin/sh
for word; do case $word in --field-selector=involvedObject.uid=*)
    sed "s/UID/${{word##*=}}/" {folder}/event | {namespace.admin_command} create --filename=- >&2
    touch {folder}/announced
esac; done
exec {namespace.command} "$@"
"""
    )
    command.chmod(0o755)
    return command


async def test_a_pod_is_waited_for_while_a_node_is_coming(own_namespace, tmp_path):
    def provider(name, reason, schedule_seconds=0.1):
        return KubernetesProvider(
            command=announcing(own_namespace, tmp_path / name, reason),
            labels={"case": name},
            node_selector="pool=none",
            schedule_seconds=schedule_seconds,
        )

    async def message_of(provider, setup_seconds):
        spec = new_spec(setup_seconds=setup_seconds)
        try:
            with pytest.raises(ProviderError) as raised:
                await provider.create(spec)
        finally:
            await provider.destroy(spec.name)
        return str(raised.value)

    async def the_wait_outlasts_schedule_seconds():
        running = asyncio.create_task(message_of(provider("comes", "Nominated"), 1000))
        assert await asyncio.to_thread(eventually, (tmp_path / "comes/announced").exists)
        # The node is shared, so it cannot be labelled. Once the pod is put there, its kubelet
        # answers, and only a host that was still waiting can report that answer.
        pod = own_namespace.admin("get", "pods", "-l", "case=comes", "-o=name").strip()[4:]
        node = own_namespace.admin("get", "nodes", "-o=jsonpath={.items[0].metadata.name}")
        own_namespace.create(record("v1", "Binding", pod, target={"kind": "Node", "name": node}))
        assert "did not start: NodeAffinity" in await running

    async def the_node_is_too_late():
        message = await message_of(provider("late", "TriggeredScaleUp"), 8)
        assert "end of setup_seconds" in message
        assert "waiting for its node (TriggeredScaleUp: 0->1)" in message

    async def set_up_has_the_earlier_deadline():
        message = await message_of(provider("patient", "None", schedule_seconds=1000), 8)
        assert "end of setup_seconds" in message
        assert "schedule_seconds" not in message.lower()

    async def no_node_will_come():
        message = await message_of(provider("never", "NotTriggerScaleUp"), 1000)
        assert "within 0.1 s (schedule_seconds)" in message
        assert "will add no node" in message

    checks = (
        *(the_wait_outlasts_schedule_seconds, the_node_is_too_late),
        *(set_up_has_the_earlier_deadline, no_node_will_come),
    )
    await together({check.__name__: check() for check in checks})


def test_a_cluster_that_chooses_root_is_noticed():
    asked = manifest.pod(new_spec(), KubernetesSettings(user_id="cluster"), "image")
    admitted = {**asked, "spec": {**asked["spec"], "securityContext": {"runAsUser": 0}}}
    assert manifest.mismatches(asked, admitted) == ["its user is root"]


def test_a_shortened_life_is_noticed_and_a_limit_that_was_taken_away_is_not_lower():
    wanted = PodLimits(memory_bytes=2**30, cpus=2, lifetime_seconds=600)
    given = wanted.after_admission({"spec": {"containers": [{}], "activeDeadlineSeconds": 60}})
    assert given.shortfalls(wanted) == ["lifetime_seconds from 600 to 60"]


@pytest.mark.parametrize(
    ("text", "number"),
    [("1536Mi", 1536 * 2**20), ("1G", 10**9), ("1e9", 10**9), ("1E", 10**18), ("2500m", 2.5)],
)
def test_quantities_are_read_as_the_server_writes_them(text, number):
    assert quantity(text) == number


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("spot", {"key": "spot", "operator": "Exists"}),
        (["a/b:NoExecute"], {"key": "a/b", "operator": "Exists", "effect": "NoExecute"}),
        ('[{"operator": "Exists"}]', {"operator": "Exists"}),
        ([{"key": "a", "tolerationSeconds": 5}], {"key": "a", "tolerationSeconds": 5}),
    ],
)
def test_tolerations_are_taken_in_each_spelling(given, expected):
    pod = manifest.pod(new_spec(), KubernetesSettings(tolerations=given), "image")
    assert pod["spec"]["tolerations"] == [expected]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("LABELS", "remote-runtime/network=granted", "the provider's own"),
        ("LABELS", "remote-runtime=other", "the provider's own"),
        ("USER_ID", "0", "other than root"),
        ("TOLERATIONS", "pool=a:Never", "NoSchedule"),
        ("TOLERATIONS", "a=b=c", "expected taints"),
        ("PULL_SECRET", "one,Two", "pattern"),
    ],
)
def test_a_bad_setting_is_refused_with_the_reason(monkeypatch, name, text, words):
    monkeypatch.setenv(variable := f"REMOTE_RUNTIME_KUBERNETES_{name}", text)
    with pytest.raises(ConfigurationError, match=f"{variable}: .*{words}"):
        KubernetesProvider()
