import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from inferfleet.decide.render.admission import check
from inferfleet.decide.render.pod import revision_of
from inferfleet.model.api.item import INTENT
from inferfleet.model.api.spec import REPLACE_FIELDS, Cost, Spec
from tests.unit.installation import AP, EU, US, item, settings

SETTINGS = settings()
QUEUE = "https://sqs.us-east-1.amazonaws.com/111122223333/jobs"
SGLANG = {"image": "lmsysorg/sglang:v0.5.19"}


def accepted(written, installation=SETTINGS):
    parsed, problems = check(written, installation)
    assert problems == []
    return parsed


def refusal(written, installation=SETTINGS):
    parsed, problems = check(written, installation)
    assert parsed is None
    return "\n".join(problems)


def revision(written):
    parsed = accepted(written)
    return revision_of(parsed.endpoint_name, parsed.namespace, parsed.spec).id


@pytest.mark.parametrize(
    "written",
    [
        item({"port": Decimal(8000), "replicas": 1, "gpu_count": "1", "health_check_path": "/health"}, labels={}),
        item({"port": Decimal("8000.0"), "framework": "vLLM", "accelerator": "NVIDIA "}, desired_state="RUNNING"),
        item(
            {"gpu_type": None, "env": None, "canary": None, "autoscaling": {}, "args": []},
            ingress_path="",
            placement={},
        ),
        item({"env": {"UNSET": None}, "autoscaling": {"enabled": False, "max_replicas": 3}}, namespace=None),
        item({"image": " vllm/vllm-openai:v0.26.0\n", "region_image_uris": {US: "example.com/vllm/vllm-openai:old"}}),
        item(lifecycle_id="a", region_generations={}, ticket=1, rollout_id=2, requestId=3, created_on=4, blob=b"\0"),
        item(
            {"replicas": "Auto", "region_overrides": {US: {"replicas": 2}}, "user_config": {"a": 1}, "drift": "report"}
        ),
        item({"replicas": 9, "max_constructor_retry_count": 1}, labels={"a": 1}, target_regions={US, EU}),
    ],
)
def test_ways_of_writing_the_same_pod_name_the_same_revision(written):
    assert revision(written) == revision(item())


def test_revision_names_are_the_same_in_every_release():
    assert revision(item()) == "e5159d62e9"
    assert revision(item({"env": {"A": 1, "B": {"secret": "s", "key": "k"}}, "gpu_count": 2})) == "2cb7306971"
    defaults = Spec(image="a").model_dump(mode="json", include=REPLACE_FIELDS)
    assert {name: value for name, value in defaults.items() if value and name not in ("resources", "weights")} == {
        "image": "a",
        "health_check_path": "/health",
        "accelerator": "nvidia",
        "gpu_count": 1,
        "startup_timeout_seconds": 1800,
        "health_check_period_s": 10,
        "health_check_timeout_s": 5,
        "graceful_shutdown_timeout_s": 120,
    }


def test_every_spec_field_declares_its_cost():
    assert all(isinstance(Spec.cost(name), Cost) for name in Spec.model_fields)


def test_loose_types_become_their_plain_text():
    env = {"A": Decimal(1), "B": Decimal("0.90"), "C": True, "D": Decimal("1E+3"), "E": "", "F": " x "}
    spec = accepted(item({"env": env, "args": ["--n", Decimal(4096)], "resources": {"requests": {"cpu": 0.5}}})).spec
    assert spec.env == {"A": "1", "B": "0.9", "C": "true", "D": "1000", "E": "", "F": " x "}
    assert (spec.args, spec.resources.requests) == (["--n", "4096"], {"cpu": "0.5"})


def test_regions_keep_their_order_and_a_set_is_alphabetical():
    assert accepted(item(target_regions=[US, "EU-west-1", US])).target_regions == [US, EU]
    assert accepted(item(target_regions={US, EU, AP})).target_regions == [AP, EU, US]


def patched(**pod):
    return item({"pod_patch": {"spec": pod}})


def server(**fields):
    return patched(containers=[{"name": "server", **fields}])


@pytest.mark.parametrize(
    ("written", "says"),
    [
        (item({"replica": 3}), "spec.replica: unknown field; did you mean replicas?"),
        (item({"gpuCount": 3}), "did you mean gpu_count?"),
        (item(rollout={"steps": [{"wieght": 3}]}), "rollout.steps[0].wieght: unknown field; did you mean weight?"),
        (item(desired_sate="stopped"), "desired_sate: unknown attribute; did you mean desired_state?"),
        (item(lables={}), "did you mean labels?"),
        (item(desired_state="runing"), "desired_state: must be 'deploying', 'running', 'stopped' or 'deleted'"),
        (item({"image": None}), "spec.image: is required"),
        (item({"image": "https://example.com/Model"}), "spec.image: must be an image reference"),
        (item(endpoint_name="My.Model"), "endpoint_name: may contain only lowercase letters"),
        (item(endpoint_name="a--0123456789"), "endpoint_name: must not end in"),
        (item(target_regions=[US, "sa-east-1"]), f"no cluster in sa-east-1; there are clusters in {US}, {EU}, {AP}"),
        (
            item(namespace="kube-system"),
            "namespace: kube-system is not allowed; the allowed ones are gco-inference, team-b",
        ),
        (item({"replicas": Decimal("1.5")}), "spec.replicas: must be a whole number"),
        (item({"replicas": True}), "spec.replicas: must be a number"),
        (item({"replicas": 1001}), "spec.replicas: must be less than or equal to 1000"),
        (item({"args": {"--a", "--b"}}), "spec.args: must be a list: a set has no order"),
        (item({"args": "--a 1"}), "spec.args: must be a list"),
        (item({"env": {f"V{n}": "" for n in range(501)}}), "spec.env: "),
        (item({"env": {"A": "x" * 70_000}}), "the limit is 64 KB"),
        (item({"env": {"A": {"secret": "s"}}}), "spec.env.A.key: is required"),
        (item({"resources": {"limits": {"memory": "4GB"}}}), "spec.resources.limits.memory: must be a quantity"),
        (item({"resources": {"limits": {"nvidia.com/gpu": 2}}}), "differs from gpu_count"),
        (item({"rolling_update_percentage": 25}), "spec.rolling_update_percentage: must be less than or equal to 1"),
        (item({"extra_ports": [{"name": "grpc", "port": 8000}]}), "spec.extra_ports[0]"),
        (item({"volumes": [{"mount_path": "/a"}]}), "spec.volumes[0]: give exactly one"),
        (item({"model_path": "../etc"}), "spec.model_path"),
        (item({"model_path": "a"}, target_regions=[EU]), f"the cluster in {EU} has no model_claim"),
        (
            item({"framework": "tgi", "model_source": "s3://bucket/a", "weights": {"mode": "disabled"}}),
            "tgi cannot load from S3",
        ),
        (item(labels={"inferfleet.io/revision": "x"}), "labels: inferfleet.io/revision is set by inferfleet"),
        (item(ingress_path="/inference/"), "ingress_path: would shadow"),
        (item(ingress_path="/a/../b"), "ingress_path: must be"),
        (item(rollout={"waves": [[EU]]}), f"waves names {EU}, which is not in target_regions"),
        (item(rollout={"command": {"id": 1, "action": "approve", "revision": "a"}}), "approve needs the step"),
        (item(SGLANG | {"node_selector": {"eks.amazonaws.com/instance-family": "g4dn"}}), "such as g5, g6"),
        (item(SGLANG | {"node_selector": {"karpenter.k8s.aws/instance-gpu-name": "v100"}}), "Ampere"),
        (item(SGLANG | {"node_selector": {"node.kubernetes.io/instance-type": "g5g.xlarge"}}), "Ampere"),
        (item(SGLANG | {"gpu_type": "p3.2xlarge"}), "spec.gpu_type: p3.2xlarge is too old"),
        (item(placement={"regions": 1}), "placement: give it or target_regions, not both"),
        (item(target_regions=[], placement={"region": 2}), "placement.region: unknown field; did you mean regions?"),
        (item({"autoscaling": {"metrics": [{"type": "gpu"}]}}), "metrics[0].type: unknown metric"),
        (item({"autoscaling": {"min_replicas": 0}}), "nothing else could wake it"),
        (item({"autoscaling": {"metrics": [{"type": "sqs_queue_length", "queue_url": QUEUE}]}}), "allowed_queues"),
        (item({"replicas": "auto", "autoscaling": {"enabled": False}}), "spec.replicas: is auto"),
        (item({"max_queued_requests": 5}), "spec.max_queued_requests: this release of vllm has no such limit"),
        (item({"max_ongoing_requests": 5, "command": ["x"]}), "with command no flag is passed"),
        (item({"framework": "tgi", "gang": {"size": 2}}), "tgi has no multi-node preset"),
        (item({"region_overrides": {"sa-east-1": {"replicas": 1}}}), "spec.region_overrides.sa-east-1"),
        (item({"service_account": "admin"}), "admin is not allowed; the allowed ones are default, model-reader"),
        (patched(serviceAccount="admin"), "admin is not allowed"),
        (patched(hostNetwork=True), "hostNetwork needs `host_namespaces`"),
        (patched(volumes=[{"name": "root", "hostPath": {"path": "/"}}]), "needs `host_path`"),
        (patched(initContainers=[{"name": "a", "securityContext": {"privileged": True}}]), "needs `privileged`"),
        (server(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}}), "needs `privileged`"),
        (server(ports=[{"containerPort": 1, "hostPort": 1}]), "needs `host_namespaces`"),
        (patched(containers=[{"image": "a"}]), "the serving one is server"),
        (item({"pod_patch": {"metadata": {"labels": {"app.kubernetes.io/instance": "b"}}}}), "inferfleet's labels"),
        (item({"pod_patch": {"metadata": {"labels": None}}}), "inferfleet's labels"),
        (patched(containers=[{"image": "a"}, {"name": "server"}]), "the serving one is server"),
        (item({"service_account": "admin", "pod_patch": {"spec": {"serviceAccountName": None}}}), "admin is not"),
        (
            item({"gang": {"size": 2}, "pod_patch": {"metadata": {"labels": {"inferfleet.io/serves": "true"}}}}),
            "inferfleet's labels",
        ),
        (item(SGLANG | {"args": ["bash", "-c", "run it"], "max_ongoing_requests": 5}), "no flag is passed"),
        (item({"model_source": "a/b", "weights": {"mode": "disabled", "files": ["*.bin"]}}), "spec.weights.files"),
        (item(target_regions=[], placement={"regions": 1}, rollout={"waves": [["sa-east-1"]]}), "cannot choose"),
        (item({"weights": {"refresh": "1"}}), "there is no model_source"),
        (item({"args": ["--model", "a/b"], "canary": {"model_source": "a/c"}}), "args name the model already"),
        (item({"env": {"A": "\ud83d"}}), "spec: has half of a surrogate pair"),
        (item({"pod_patch": {"containers": []}}), "must be shaped like a pod template"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(written, says):
    assert says in refusal(written)


def test_all_errors_come_at_once():
    written = item({"service_account": "admin"}, namespace="x", target_regions=["sa-east-1"], desired_state="up")
    assert len(refusal(written).splitlines()) == 4


def test_an_installation_can_allow_one_privilege_without_the_others():
    allowing = settings(allowed_pod_privileges=["host_path"])
    accepted(patched(volumes=[{"name": "nvme", "hostPath": {"path": "/mnt"}}]), allowing)
    assert "privileged" in refusal(server(securityContext={"privileged": True}), allowing)


@pytest.mark.parametrize(
    "written",
    [
        item({"image": "vllm-evil/vllm:1"}),
        item({"canary": {"image": "example.com/a:1"}}),
        item({"region_image_uris": {US: "example.com/vllm/vllm-openai:v0.26.0"}}),
        patched(initContainers=[{"name": "a", "image": "busybox"}]),
        server(image="docker.io.example.com/vllm/a"),
    ],
)
def test_the_registry_list_holds_for_every_image_in_the_pod(written):
    restricted = settings(allowed_registries=["docker.io/vllm"])
    accepted(item(), restricted)
    assert "not from an allowed registry" in refusal(written, restricted)


VALUES = st.recursive(
    st.none() | st.booleans() | st.decimals(-(10**30), 10**30) | st.text(max_size=8) | st.binary(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.sets(st.text(max_size=3), min_size=1, max_size=2)
        | st.dictionaries(st.sampled_from(["name", "spec", "metadata", "containers", "labels", "nodeSelector"]), inner)
    ),
    max_leaves=8,
)


@hypothesis_settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.sampled_from([*INTENT, *(f"spec.{name}" for name in Spec.model_fields)]), VALUES)
def test_any_value_in_any_field_is_accepted_or_refused_by_that_field(field, value):
    written = item({field[5:]: value}) if field.startswith("spec.") else item() | {field: value}
    parsed, problems = check(written, SETTINGS)
    if parsed:
        stored = revision_of("llm", "ns", parsed.spec)
        assert revision_of("llm", "ns", Spec.model_validate(json.loads(json.dumps(stored.spec)))) == stored
    else:
        assert problems
        assert all(problem.startswith("spec" if field.startswith("spec") else field) for problem in problems)


@pytest.mark.parametrize("value", [["hunter2"], {"secret": "hunter2!", "key": "k"}, b"hunter2"])
def test_a_refusal_never_quotes_an_env_value(value):
    assert "hunter2" not in refusal(item({"env": {"TOKEN": value, "9": "hunter2"}}))


@pytest.mark.parametrize("value", ["", None])
def test_a_variable_written_with_an_equals_sign_is_refused_without_its_value(value):
    said = refusal(item({"env": {"TOKEN=hunter2": value}}))
    assert "spec.env.TOKEN=***: a variable's name" in said
    assert "hunter2" not in said


def patching(resources, name="server", kind="containers"):
    return {"pod_patch": {"spec": {kind: [{"name": name, "image": "a:1", "resources": resources}]}}}


EFA, IN_SERVER = "vpc.amazonaws.com/efa", "spec.pod_patch.spec.containers[server].resources.requests"
TOO_MUCH = {"requests": {"memory": "2Gi"}, "limits": {"memory": "2G"}}


@pytest.mark.parametrize("installation", [None, SETTINGS])
@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"resources": TOO_MUCH}, "spec.resources.requests.memory: is 2Gi, which is above its limit, 2G"),
        ({"resources": {"requests": {EFA: 1}}}, f"spec.resources.requests.{EFA}: needs a limit of the same amount"),
        (
            {"resources": {"requests": {"hugepages-2Mi": "2Mi"}, "limits": {"hugepages-2Mi": "4Mi"}}},
            "spec.resources.requests.hugepages-2Mi: is 2Mi, but must equal its limit, 4Mi",
        ),
        (patching({"limits": {"cpu": "500m"}}), f"{IN_SERVER}.cpu: is 1, which is above its limit, 500m"),
        (patching({"limits": {"nvidia.com/gpu": 2}}), f"{IN_SERVER}.nvidia.com/gpu: is 1, but must equal its limit, 2"),
        (
            patching({"limits": {"cpu": "two"}}),
            f"{IN_SERVER}.cpu: must be a quantity, and so must its limit: 2, 500m or 16Gi",
        ),
        (
            patching(TOO_MUCH, "setup", "initContainers"),
            "spec.pod_patch.spec.initContainers[setup].resources.requests.memory: is 2Gi, which is above its limit, 2G",
        ),
        ({"resources": {"requests": {"cpu": "1000m", EFA: 1}, "limits": {"cpu": 1, "memory": "1Gi", EFA: "1"}}}, None),
        ({"resources": TOO_MUCH} | patching({"limits": {"memory": None}}), None),
    ],
)
def test_requests_must_fit_their_limits_in_the_patched_pod(spec, problem, installation):
    assert check(item(spec), installation)[1] == ([problem] if problem else [])
